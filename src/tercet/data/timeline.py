"""From timed actions to labelled frames. The interval table and Label Studio both come through here."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from tercet.console import clock
from tercet.data.dataset import NO_PHASE, Dataset, Pattern, Problem, Video
from tercet.data.names import by_key, clean, is_unknown, likely_slips, near_duplicates, video_key
from tercet.data.official import cholec_id
from tercet.data.spans import Span, read_spans
from tercet.errors import TercetError, listing, suggestion
from tercet.files import child, children
from tercet.media.sources import Source, sources_in
from tercet.tables import read_table
from tercet.vocabulary import CHOLEC, NO_ACTIONS, PARTS, Spelling, Vocabulary, class_key, null_name

MAX_SILENCE_S = 300
MAX_LABEL_CELLS = 4 * 10**9
"""Frames × classes."""
_PAST_THE_END_S = 1.0
"""People round a video's end up to the next second."""


@dataclass(frozen=True)
class Action:
    span: Span
    parts: dict[str, str]
    """Empty for a row that gives only a phase."""
    patient: str = ""
    phase: str = ""

    @property
    def has_phase(self) -> bool:
        return bool(self.phase) and not is_unknown(self.phase)


def table_file(root: Path, name: str) -> Path | None:
    """The one table of this name, as CSV, TSV or Excel."""
    found = [path for path in children(root) if path.name.lower() in (f"{name}.csv", f"{name}.tsv", f"{name}.xlsx")]
    if len(found) > 1:
        raise TercetError(f"{root}: has both {listing(path.name for path in found)}. Keep the one that is current.")
    return found[0] if found else None


def parts_of(cells: dict[str, str]) -> dict[str, str]:
    return {part: clean(cells[part]) for part in PARTS if cells.get(part)}


def _triplet(given: dict[str, str], parts: Sequence[str]) -> tuple[str, ...]:
    return tuple(given.get(part) or null_name(part) for part in parts)


def _pattern(given: dict[str, str], parts: Sequence[str]) -> Pattern:
    return tuple(None if is_unknown(name) else name for name in _triplet(given, parts))


def _vocabulary(root: Path, actions: Sequence[Action]) -> tuple[Vocabulary, list[Action]]:
    """The vocabulary file's classes in its order, or else the table's own in alphabetical order.

    Also the actions, with each name spelled as it is there. A part that no row names is no part of the classes.
    """
    used = [part for part in PARTS if any(not is_unknown(action.parts.get(part, "?")) for action in actions)]
    if not used:
        return NO_ACTIONS, [replace(action, parts={}) for action in actions]
    spelled, path = Spelling([_triplet({}, used)]), table_file(root, "vocabulary")
    listed = [spelled(_triplet(parts_of(row), used)) for _, row in read_table(path, used)] if path else None
    written = [_triplet(action.parts, used) if action.parts else () for action in actions]
    triplets = {triplet: spelled(triplet) for triplet in dict.fromkeys(written)}
    actions = [
        action
        if triplets[triplet] == triplet
        else replace(action, parts=dict(zip(used, triplets[triplet], strict=True)))
        for action, triplet in zip(actions, written, strict=True)
    ]
    whole = sorted({triplet for triplet in triplets.values() if triplet and not any(map(is_unknown, triplet))})
    if not whole and not listed:
        raise TercetError(f"{root}: no row names all of {listing(used)}. List the classes in vocabulary.csv.")
    return Vocabulary.of(whole if listed is None else dict.fromkeys(listed), used), actions


@dataclass
class _Timeline:
    """Everything that the tables say about one video."""

    name: str
    source: Source | None
    actions: list[Action] = field(default_factory=list)
    labelled: list[Span] = field(default_factory=list)


def timed_dataset(root: Path, layout: str, actions: list[Action], problems: list[Problem], fps: float) -> Dataset:
    if not actions:
        raise TercetError(
            "\n".join([f"{root}: its labels hold no usable action.", *(p.message for p in problems[:20])])
        )
    vocabulary, actions = _vocabulary(root, actions)
    phases = {class_key(action.phase): action.phase for action in reversed(actions) if action.has_phase}
    phases = dict(sorted(phases.items()))
    media = child(root, "videos")
    sources = by_key(sources_in(media) if media else [])
    timelines: dict[str, _Timeline] = {}
    known: dict[str, _Timeline] = {}

    def timeline(span: Span) -> _Timeline:
        if span.video not in known:
            source = sources.get(key := video_key(span.video))
            known[span.video] = timelines.setdefault(key, _Timeline(source.name if source else span.video, source))
        return known[span.video]

    for action in actions:
        timeline(action.span).actions.append(action)
    if spans := table_file(root, "spans"):
        for span, _ in read_spans(spans, problems):
            timeline(span).labelled.append(span)
    if unlabelled := [source.name for key, source in sources.items() if key not in timelines]:
        problems.append(Problem("warning", f"{listing(unlabelled)}: no row in the labels, so left out."))
    problems += _spellings(actions)
    problems += [] if sources else _misspelt_videos(list(timelines.values()))
    videos: list[Video] = []
    columns, cells_left = {triplet: n for n, triplet in enumerate(vocabulary.triplets)}, MAX_LABEL_CELLS
    for each in sorted(timelines.values(), key=lambda each: each.name):
        frames = _labelled_frames(each, fps, problems, [source.name for source in sources.values()])
        if (cells_left := cells_left - len(frames) * len(vocabulary)) < 0:
            raise TercetError(
                f"{root}: has over {MAX_LABEL_CELLS:,} frames × classes. Use a lower fps or fewer classes."
            )
        if len(frames):
            labels, partial = _labels(each, frames, vocabulary, columns, fps, problems)
            video = Video(each.name, frames, labels, each.source, partial=partial)
            video.official_id = cholec_id(each.name) if set(vocabulary.keys) == set(CHOLEC.keys) else None
            video.patient, video.origin = _patient(each, problems), _first(each).row
            video.phases = _phases(each, frames, list(phases), fps) if phases else None
            videos.append(video)
    return Dataset(root, layout, vocabulary, fps, videos, tuple(phases.values()), problems)


def _first(timeline: _Timeline) -> Span:
    return timeline.actions[0].span if timeline.actions else timeline.labelled[0]


def _labelled_frames(timeline: _Timeline, fps: float, problems: list[Problem], videos: list[str]) -> np.ndarray:
    """The ids of the frames that someone looked at: those within the spans, or else the whole video."""
    spans, source = [action.span for action in timeline.actions] + timeline.labelled, timeline.source
    length = max(span.end for span in spans)
    present = np.arange(max(span.frames(fps)[1] for span in spans))
    if source is not None:
        try:
            present = source.frame_ids(fps)
        except TercetError as error:
            problems.append(Problem("error", str(error)))
            return present[:0]
        length = source.pictured(fps)[-1][1]
        for span in spans:
            if span.end > length + _PAST_THE_END_S or (span.start >= length and span.end > span.start):
                message = f"{span.where}: runs to {span.end:g} s, past the end of {timeline.name} at {length:g} s."
                problems.append(Problem("error", message))
    elif videos:
        message = f"{_first(timeline).where}: videos/ has no '{timeline.name}'. {suggestion(timeline.name, videos)}"
        problems.append(Problem("obstacle", message))
        return present[:0]
    if not timeline.labelled:
        problems += _silences(timeline, length)
        return present
    inside = np.zeros(len(present), bool)
    for span in timeline.labelled:
        inside[slice(*np.searchsorted(present, span.frames(fps)))] = True
    if not inside.any():
        problems.append(Problem("warning", f"{timeline.name}: its spans hold no frame at {fps:g} fps, so left out."))
    return present[inside]


def _silences(timeline: _Timeline, length: float) -> Iterable[Problem]:
    """Long stretches with no row: nothing happened, or nobody labelled them. Only the user knows which."""
    reached, last = 0.0, _first(timeline)
    spans = sorted((action.span for action in timeline.actions if action.parts), key=lambda span: span.start)
    for span in [*spans, None] if spans else []:
        start, last = (span.start, span) if span else (length, last)
        if start - reached > MAX_SILENCE_S:
            yield Problem(
                "obstacle",
                f"{last.where}: {timeline.name} has no row from {clock(reached)} to {clock(start)}. "
                "List the parts that were labelled in spans.csv (video, start, end).",
                timeline.name,
            )
        reached = max(reached, last.end)


def _labels(
    timeline: _Timeline,
    frames: np.ndarray,
    vocabulary: Vocabulary,
    columns: dict[tuple[str, ...], int],
    fps: float,
    problems: list[Problem],
) -> tuple[np.ndarray, dict[Pattern, np.ndarray]]:
    """A video's `labels` and its `partial` ones."""
    labels = np.zeros((len(frames), len(vocabulary)), bool)
    partial: dict[Pattern, np.ndarray] = {}
    if not timeline.labelled and not any(action.parts for action in timeline.actions):  # Only its phases are labelled.
        partial[(None,) * len(vocabulary.parts)] = np.ones(len(frames), bool)
    bounds = np.searchsorted(frames, np.array([a.span.frames(fps) for a in timeline.actions]).reshape(-1, 2)).tolist()
    unused = []
    for action, (first, after) in zip(timeline.actions, bounds, strict=True):
        triplet = _triplet(action.parts, vocabulary.parts)
        if not action.parts:
            pass
        elif triplet in columns:
            labels[first:after, columns[triplet]] = True
        elif None in (pattern := _pattern(action.parts, vocabulary.parts)):
            partial.setdefault(pattern, np.zeros(len(frames), bool))[first:after] = True
        else:
            name = "/".join(triplet)
            hint = suggestion(name, vocabulary.names) if len(problems) < 100 else ""
            problems.append(Problem("error", f"{action.span.where}: {name} is not in the vocabulary file. {hint}"))
        if first == after:
            unused.append(action.span)
    if unused:
        why = f"too short for {fps:g} fps" + (", or outside spans.csv" if timeline.labelled else "")
        problems.append(Problem("warning", f"{unused[0].file}, {listing(s.row for s in unused)}: no frame ({why})."))
    return labels, partial


def _phases(timeline: _Timeline, frames: np.ndarray, keys: list[str], fps: float) -> np.ndarray:
    """A frame has the phase of the rows that cover it, unless they disagree."""
    lowest, highest = np.full(len(frames), len(keys)), np.full(len(frames), NO_PHASE)
    for action in (action for action in timeline.actions if action.has_phase):
        rows, phase = slice(*np.searchsorted(frames, action.span.frames(fps))), keys.index(class_key(action.phase))
        lowest[rows], highest[rows] = np.minimum(lowest[rows], phase), np.maximum(highest[rows], phase)
    return np.where(lowest == highest, highest, NO_PHASE)


def _misspelt_videos(timelines: Sequence[_Timeline]) -> Iterable[Problem]:
    """With no videos to hold names against, a slip would make a video of its own, and its rows would go unscored."""
    rows = {timeline.name: len(timeline.actions) for timeline in timelines}
    slips = likely_slips(rows)
    for timeline in timelines:
        if timeline.name in slips and not timeline.labelled:
            yield Problem(
                "obstacle",
                f"{_first(timeline).where}: '{timeline.name}' looks like a slip for '{slips[timeline.name]}'. "
                "Spell them the same or, if it is a video of its own, list it in spans.csv.",
                slips[timeline.name],
            )


def _patient(timeline: _Timeline, problems: list[Problem]) -> str | None:
    named = {clean(action.patient): action.span for action in reversed(timeline.actions) if action.patient}
    if len(named) > 1:
        rows = listing(f"'{patient}' in {span.row}" for patient, span in named.items())
        problems.append(Problem("error", f"{_first(timeline).file}: {timeline.name} has several patients: {rows}."))
    return next(iter(named), None)


def _spellings(actions: Sequence[Action]) -> Iterable[Problem]:
    for part in PARTS:
        first = {action.parts[part]: action.span for action in reversed(actions) if part in action.parts}
        for one, other in near_duplicates(first):
            yield Problem(
                "warning",
                f"{first[one].file}: the {part}s '{one}' ({first[one].row}) and '{other}' ({first[other].row}) look "
                "alike, and are two classes. If they are one, spell them the same.",
            )
