"""Converting timed actions to labelled frames, for interval tables and for labelling tools' timelines."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tercet.data.actions import PART_HEADINGS, Action, mixed_names, parts_of
from tercet.data.dataset import NO_PHASE, Dataset, Pattern, Video
from tercet.data.library import Library, left_out
from tercet.data.names import clean, is_unknown, near_duplicates
from tercet.data.official import cholec_id
from tercet.data.operations import table_file
from tercet.data.problems import Problem, summarised
from tercet.data.settings import DatasetSettings, lines_to_add
from tercet.data.spans import SPAN_COLUMNS, Span, fitted_spans
from tercet.data.timeline import Timeline, timelines_of
from tercet.errors import TercetError, listing, suggestion
from tercet.tables import Columns, read_table
from tercet.vocabulary import CHOLEC, NO_ACTIONS, PARTS, Spelling, Vocabulary, class_key, null_name

MAX_LABEL_CELLS = 4 * 10**9
"""The limit on a dataset's labelled frames × classes."""


def _triplet(given: dict[str, str], parts: Sequence[str]) -> tuple[str, ...]:
    return tuple(given.get(part) or null_name(part) for part in parts)


def _pattern(given: dict[str, str], parts: Sequence[str]) -> Pattern:
    return tuple(None if is_unknown(name) else name for name in _triplet(given, parts))


def _vocabulary(root: Path, actions: Sequence[Action], settings: DatasetSettings) -> tuple[Vocabulary, list[Action]]:
    """Return the vocabulary, and the actions with each name spelled as it is there.

    The classes are the vocabulary file's in its order, or else the actions' own in alphabetical order. A part that no
    row names is left out of the classes.
    """
    used = [part for part in PARTS if any(not is_unknown(action.parts.get(part, "?")) for action in actions)]
    if not used:
        return NO_ACTIONS, [replace(action, parts={}) for action in actions]
    spelled, path = Spelling([_triplet({}, used)]), table_file(root, "vocabulary")
    rows = read_table(path, Columns(used, {part: PART_HEADINGS[part] for part in used})) if path else None
    listed = None if rows is None else [spelled(_triplet(parts_of(row, settings), used)) for _, row in rows]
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


def timed_dataset(
    root: Path,
    layout: str,
    actions: list[Action],
    problems: list[Problem],
    library: Library,
    settings: DatasetSettings,
    fps: float,
) -> Dataset:
    if not actions:
        lines = [problem.message for problem in summarised(problems)]
        raise TercetError("\n".join([f"{root}: its labels hold no usable action.", *lines]))
    problems += mixed_names(actions)
    vocabulary, actions = _vocabulary(root, actions, settings)
    phases = {class_key(action.phase): action.phase for action in reversed(actions) if action.has_phase}
    phases = dict(sorted(phases.items()))
    labelled: list[Span] = []
    if path := table_file(root, "spans"):
        given = {name: heading for name, heading in settings.columns.items() if name in SPAN_COLUMNS.required}
        rows = read_table(path, replace(SPAN_COLUMNS, given=given), strict=True)
        labelled = [span for span, _ in fitted_spans(path, rows, problems, library, settings)]
    timelines = timelines_of(actions, labelled, library, fps, problems)
    problems += left_out(library, (each.source for each in timelines), "no row in the labels")
    problems += _spellings(actions)
    videos: list[Video] = []
    columns, cells_left = {triplet: n for n, triplet in enumerate(vocabulary.triplets)}, MAX_LABEL_CELLS
    for each in timelines:
        frames = each.labelled_frames(fps, problems)
        if (cells_left := cells_left - len(frames) * len(vocabulary)) < 0:
            raise TercetError(
                f"{root}: has over {MAX_LABEL_CELLS:,} frames × classes. Use a lower fps or fewer classes."
            )
        if len(frames):
            labels, partial = _labels(each, frames, vocabulary, columns, fps, problems)
            video = Video(each.name, frames, labels, each.source, partial=partial)
            video.official_id = cholec_id(each.name) if set(vocabulary.keys) == set(CHOLEC.keys) else None
            video.patient, video.origin = _patient(each, problems), each.first.row
            video.phases = _phases(each, frames, list(phases), fps) if phases else None
            video.about = _constant(each.actions)
            video.drafted = any(clean(action.about.get("began_as", "")) == "model" for action in each.actions)
            videos.append(video)
    return Dataset(root, layout, vocabulary, fps, videos, tuple(phases.values()), problems)


def _labels(
    timeline: Timeline,
    frames: np.ndarray,
    vocabulary: Vocabulary,
    columns: dict[tuple[str, ...], int],
    fps: float,
    problems: list[Problem],
) -> tuple[np.ndarray, dict[Pattern, np.ndarray]]:
    """Return a video's `labels` array and its `partial` labels."""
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
            problems.append(
                Problem(
                    "error",
                    f"{action.span.where}: {name} is not in the vocabulary file. {hint}",
                    kind="rows with other classes than the vocabulary's",
                )
            )
        if first == after:
            unused.append(action.span)
    if unused:
        why = f"too short for {fps:g} fps" + (", or outside spans.csv" if timeline.labelled else "")
        problems.append(
            Problem(
                "warning",
                f"{unused[0].file}, {listing(s.row for s in unused)}: no frame ({why}).",
                kind="videos with rows that have no frame",
            )
        )
    return labels, partial


def _phases(timeline: Timeline, frames: np.ndarray, keys: list[str], fps: float) -> np.ndarray:
    """Return each frame's phase from the rows that cover it, or NO_PHASE if there are none or they disagree."""
    lowest, highest = np.full(len(frames), len(keys)), np.full(len(frames), NO_PHASE)
    for action in (action for action in timeline.actions if action.has_phase):
        rows, phase = slice(*np.searchsorted(frames, action.span.frames(fps))), keys.index(class_key(action.phase))
        lowest[rows], highest[rows] = np.minimum(lowest[rows], phase), np.maximum(highest[rows], phase)
    return np.where(lowest == highest, highest, NO_PHASE)


def _constant(actions: Sequence[Action]) -> dict[str, str]:
    """Return the further columns that have one value for the whole video."""
    cells = {cell for action in actions for cell in action.about.items()}
    counts = Counter(column for column, _ in cells)
    return {column: value for column, value in cells if counts[column] == 1}


def _patient(timeline: Timeline, problems: list[Problem]) -> str | None:
    named = {clean(action.patient): action.span for action in reversed(timeline.actions) if action.patient}
    if len(named) > 1:
        rows = listing(f"'{patient}' in {span.row}" for patient, span in named.items())
        problems.append(Problem("error", f"{timeline.first.file}: {timeline.name} has several patients: {rows}."))
    return next(iter(named), None)


def _spellings(actions: Sequence[Action]) -> Iterable[Problem]:
    for part in PARTS:
        first = {action.parts[part]: action.span for action in reversed(actions) if part in action.parts}
        counts = Counter(action.parts.get(part) for action in actions)
        for one, other in near_duplicates(first):
            rare, usual = sorted((one, other), key=counts.__getitem__)
            yield Problem(
                "warning",
                f"{first[one].file}: the {part}s '{one}' ({first[one].row}) and '{other}' ({first[other].row}) look "
                f"alike, and are two classes. If they are one, {lines_to_add(synonyms={usual: [rare]})}",
                kind="names that look alike",
            )
