"""Turning scores into actions with a start and an end, and writing those as CSV and WebVTT."""

import html
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from tercet.errors import counted
from tercet.results import Tabular, timeline
from tercet.tables import csv_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes


RELEASE = 0.6
"""An action begins at its threshold, and lasts while its score stays above this share of it."""
BRIDGE_S = 2.0
SHORTEST_S = 2.0
Runs = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Runs of consecutive rows, as three arrays: each run's class, its first row, and the row after it."""


@dataclass(frozen=True)
class Segment:
    """One occurrence of an action, from `start` up to but not including `end`, in seconds.

    `confidence` is the mean score within it.
    """

    video: str
    action: str
    start: float
    end: float
    confidence: float
    clip: str | None = None
    """The clip file that `find` wrote for this segment, if any."""


class Segments(list[Segment], Tabular):
    """The list of segments that `find` returns."""

    def __repr__(self) -> str:
        return f"<{counted(len(self), 'segment')} in {counted(len({each.video for each in self}), 'video')}>"

    def records(self) -> dict[str, Any]:
        return {field.name: [getattr(each, field.name) for each in self] for field in fields(Segment)}

    def plot(self, axes: "Axes | None" = None) -> "Axes":
        """Plot a timeline, with a row for each video and action."""
        spans: dict[str, list[tuple[float, float]]] = {}
        for each in self:
            spans.setdefault(f"{each.video}: {each.action}", []).append((each.start, each.end))
        return timeline(dict(sorted(spans.items())), axes)


def runs(mask: np.ndarray, joined: np.ndarray) -> np.ndarray:
    """Return the first row of each run of true rows, and the row after it, as [runs, 2].

    `joined[n]` says whether row n follows on from row n - 1.
    """
    return np.stack(_all_runs(mask[None], joined)[1:], axis=1)


def _all_runs(masks: np.ndarray, joined: np.ndarray) -> Runs:
    """Return the runs of true values in [classes, frames] masks, in order of class."""
    masks = np.ascontiguousarray(masks)
    continues, begins, ends = masks[:, 1:] & masks[:, :-1] & joined[1:], masks.copy(), masks.copy()
    begins[:, 1:] &= ~continues
    ends[:, :-1] &= ~continues
    columns, firsts = np.divmod(np.flatnonzero(begins), max(len(joined), 1))
    return columns, firsts, np.flatnonzero(ends) - columns * len(joined) + 1


def follows_on(frames: np.ndarray) -> np.ndarray:
    return np.append(False, np.diff(frames) == 1)


def segment(
    video: str, frames: np.ndarray, scores: np.ndarray, fps: float, classes: Sequence[str], thresholds: Sequence[float]
) -> list[Segment]:
    """Find each class's actions, in order of their starts.

    Against flicker: hysteresis, then dips of up to 2 s are bridged, then what lasts under 2 s is dropped. No action
    crosses a missing frame or a black one (all its scores are 0). An action that is short only because frames are
    missing on both sides of it stays.
    """
    lit = np.asarray(scores.any(axis=1))
    joined, limits = follows_on(frames) & lit & np.append(False, lit[:-1]), np.asarray(thresholds)
    used = np.flatnonzero(scores.max(axis=0, initial=0) >= limits)
    values, stretch = np.ascontiguousarray(scores.T[used]), np.cumsum(~joined)
    columns, firsts, afters = _all_runs(lit & (values >= RELEASE * limits[used, None]), joined)
    reached = _sums(values >= limits[used, None], columns, firsts, afters) > 0
    columns, firsts, afters = columns[reached], firsts[reached], afters[reached]
    bridged = (columns[1:] == columns[:-1]) & (stretch[firsts[1:]] == stretch[afters[:-1] - 1])
    bridged &= (firsts[1:] - afters[:-1]) / fps <= BRIDGE_S
    begins, ends = np.append(True, ~bridged)[: len(firsts)], np.append(~bridged, True)[: len(firsts)]
    found = _settled(frames, fps, columns[begins], firsts[begins], afters[ends])
    return _segments(video, frames, fps, [classes[column] for column in used.tolist()], values, *found)


def settled_segments(
    video: str, frames: np.ndarray, active: np.ndarray, fps: float, classes: Sequence[str], scores: np.ndarray
) -> list[Segment]:
    """Return a segment for each run of true rows, except those so short that they are flicker."""
    found = _settled(frames, fps, *_all_runs(active.T, follows_on(frames)))
    return _segments(video, frames, fps, classes, scores.T, *found)


def _settled(frames: np.ndarray, fps: float, columns: np.ndarray, firsts: np.ndarray, afters: np.ndarray) -> Runs:
    """Drop the short runs, except those that are short only because frames are missing on both sides."""
    joined = np.append(follows_on(frames), False)
    kept = ((afters - firsts) / fps >= SHORTEST_S) | ~(joined[firsts] | joined[afters])
    return columns[kept], firsts[kept], afters[kept]


def _sums(values: np.ndarray, columns: np.ndarray, firsts: np.ndarray, afters: np.ndarray) -> np.ndarray:
    """Sum [classes, frames] values within each run."""
    lengths = afters - firsts
    places = np.cumsum(lengths) - lengths
    rows = np.arange(lengths.sum()) + np.repeat(firsts - places, lengths)
    return np.add.reduceat(values[np.repeat(columns, lengths), rows].astype(float), places) if len(rows) else rows


def _segments(
    video: str, frames: np.ndarray, fps: float, classes: Sequence[str], values: np.ndarray, *found: np.ndarray
) -> list[Segment]:
    columns, firsts, afters = found
    figures = frames[firsts] / fps, (frames[afters - 1] + 1) / fps, _sums(values, *found) / (afters - firsts)
    rows = zip(columns.tolist(), *(each.tolist() for each in figures), strict=True)
    return sorted((Segment(video, classes[column], *rest) for column, *rest in rows), key=attrgetter("start", "action"))


def active_frames(segments: Iterable[Segment], frames: np.ndarray, fps: float, classes: Sequence[str]) -> np.ndarray:
    """Return a [frames, classes] mask of whether a segment of each class covers each frame."""
    active, columns = np.zeros((len(frames), len(classes)), bool), {name: n for n, name in enumerate(classes)}
    own = [each for each in segments if each.action in columns]
    bounds = np.searchsorted(frames, np.rint(fps * np.array([(each.start, each.end) for each in own])))
    for each, (first, after) in zip(own, bounds.tolist(), strict=True):
        active[first:after, columns[each.action]] = True
    return active


def exact_segments(
    video: str,
    frames: np.ndarray,
    active: np.ndarray,
    fps: float,
    classes: Sequence[str],
    scores: np.ndarray | None = None,
) -> list[Segment]:
    """Return a segment for each run of true rows, unsmoothed, as suits true labels and already decoded outputs."""
    values = (active if scores is None else scores).T
    return _segments(video, frames, fps, classes, values, *_all_runs(active.T, follows_on(frames)))


def segments_csv(segments: Sequence[Segment]) -> str:
    clips = any(each.clip for each in segments)
    rows: list[list[object]] = [
        [s.video, s.action, round(s.start, 3), round(s.end, 3), round(s.confidence, 3), s.clip] for s in segments
    ]
    header: list[object] = ["video", "action", "start", "end", "confidence", "clip"]
    return csv_text(row[: 5 + clips] for row in [header, *rows])


def segments_vtt(segments: Sequence[Segment]) -> str:
    """Return WebVTT with a cue per stretch with one set of actions, since many players show overlapping cues badly."""

    def stamp(seconds: float) -> str:
        ms = round(seconds * 1000)
        return f"{ms // 3_600_000:02}:{ms // 60_000 % 60:02}:{ms // 1000 % 60:02}.{ms % 1000:03}"

    events = sorted([(s.start, True, s.action) for s in segments] + [(s.end, False, s.action) for s in segments])
    cues, active = ["WEBVTT\n"], set[str]()
    for (time, begins, action), (following, _, _) in itertools.pairwise(events):
        (active.add if begins else active.discard)(action)
        if active and following > time:
            lines = [html.escape(" ".join(name.split()), quote=False) for name in sorted(active)]
            cues.append("\n".join([f"{stamp(time)} --> {stamp(following)}", *lines, ""]))
    return "\n".join(cues)
