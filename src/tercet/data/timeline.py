"""Grouping timed labels by operation, on the operation's clock, and finding which frames they cover."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tercet.console import clock
from tercet.data.actions import Action
from tercet.data.library import MEDIA_FOLDERS, Library
from tercet.data.names import folders_of, likely_slips, video_key
from tercet.data.problems import Problem
from tercet.data.spans import Span
from tercet.errors import TercetError, listing
from tercet.media.sources import Source
from tercet.media.times import merged, sample_count, without

MAX_SILENCE_S = 300


@dataclass
class Timeline:
    """Everything that the labels say about one operation."""

    name: str
    source: Source | None
    actions: list[Action] = field(default_factory=list)
    labelled: list[Span] = field(default_factory=list)
    """The spans that `spans.csv` lists as labelled."""
    extents: set[tuple[float, float]] = field(default_factory=set)
    """The start and end in seconds of each video that the rows name: the whole operation, or some of its files."""

    @property
    def first(self) -> Span:
        return self.actions[0].span if self.actions else self.labelled[0]

    def labelled_frames(self, fps: float, problems: list[Problem]) -> np.ndarray:
        """Return the ids of the labelled frames: those within the spans, or else all of each named video."""
        spans = [action.span for action in self.actions] + self.labelled
        present = self.source.frame_ids(fps) if self.source else np.arange(max(span.frames(fps)[1] for span in spans))
        covered = merged(self.extents or [(0.0, max(span.end for span in spans))])
        bounds = [span.frames(fps) for span in self.labelled]
        if not self.labelled:
            problems += self._silences(covered)
            bounds = [(sample_count(start, fps), sample_count(end, fps)) for start, end in covered]
        inside = np.zeros(len(present), bool)
        for first, after in np.searchsorted(present, np.array(bounds).reshape(-1, 2)).tolist():
            inside[first:after] = True
        if not inside.any():
            problems.append(Problem("warning", f"{self.name}: its spans hold no frame at {fps:g} fps, so left out."))
        return present[inside]

    def _silences(self, covered: list[tuple[float, float]]) -> Iterator[Problem]:
        """Report long stretches with no row. Only the user knows whether nothing happened or nobody labelled them."""
        spans = sorted((action.span for action in self.actions if action.parts), key=lambda span: span.start)
        for start, end in without(covered, [(span.start, span.end) for span in spans]) if spans else []:
            if end - start > MAX_SILENCE_S:
                near = next((span for span in spans if span.start >= end), spans[-1])
                message = (
                    f"{near.where}: {self.name} has no row from {clock(start)} to {clock(end)}. "
                    "List the parts that were labelled in spans.csv (video, start, end)."
                )
                yield Problem("obstacle", message, self.name, "long stretches with no row")


def timelines_of(
    actions: Sequence[Action], labelled: Sequence[Span], library: Library, fps: float, problems: list[Problem]
) -> list[Timeline]:
    """Group the rows into a timeline for each operation, in name order.

    A row that names one file of an operation counts its times from that file's start.
    """
    timelines: dict[str, Timeline] = {}
    rows: dict[str, list[Action | Span]] = {}
    everything: list[Action | Span] = [*actions, *labelled]
    for row in everything:
        rows.setdefault(_span(row).video, []).append(row)
    folders: dict[object, dict[str, str]] = {}  # The names that stand for each video, by their folders.
    for name, own in rows.items():
        meant, where = library.find(name), _span(own[0]).where
        if library.sources and meant is None:
            problems.append(Problem("obstacle", f"{where}: {library.why_not(name)}", kind="names with no video"))
            continue
        try:
            start, end = meant.extent(fps) if meant else (0.0, np.inf)
        except TercetError as error:
            problems.append(Problem("error", str(error), kind="videos that cannot be read"))
            continue
        new = Timeline(meant.source.name, meant.source) if meant else Timeline(name, None)
        timeline = timelines.setdefault(video_key(new.name), new)
        timeline.extents |= {(start, end)} if meant else set()
        if within := [each for each in folders_of(name) if each not in MEDIA_FOLDERS]:
            folders.setdefault(meant or video_key(name), {}).setdefault(within[-1], name)
        for row in own:
            if (span := _span(row)).runs_past(end - start):
                message = f"{span.where}: runs to {span.end:g} s, past the end of {name} at {end - start:g} s."
                problems.append(Problem("error", message, kind="rows past their video's end"))
            moved = replace(span, start=min(start + span.start, end), end=min(start + span.end, end))
            if isinstance(row, Span):
                timeline.labelled.append(moved)
            else:
                timeline.actions.append(replace(row, span=moved))
    problems += _merged_folders(folders)
    problems += [] if library.sources else _misspelt_videos(list(timelines.values()))
    return sorted(timelines.values(), key=lambda each: each.name)


def _span(row: Action | Span) -> Span:
    return row if isinstance(row, Span) else row.span


def _merged_folders(folders: dict[object, dict[str, str]]) -> Iterator[Problem]:
    for names in folders.values():
        if len(names) > 1:
            message = f"The labels have {listing(names.values())}, which would be one video. Give each its own name."
            yield Problem("error", message, kind="names that several videos have")


def _misspelt_videos(timelines: Sequence[Timeline]) -> Iterator[Problem]:
    """Report video names that look like typos, for a dataset with no videos to check names against.

    A typo would make a video of its own, and its rows would go unscored.
    """
    slips = likely_slips({timeline.name: len(timeline.actions) for timeline in timelines})
    for timeline in timelines:
        if timeline.name in slips and not timeline.labelled:
            message = (
                f"{timeline.first.where}: '{timeline.name}' looks like a slip for '{slips[timeline.name]}'. "
                "Spell them the same or, if it is a video of its own, list it in spans.csv."
            )
            yield Problem("obstacle", message, slips[timeline.name], "names that look like slips")
