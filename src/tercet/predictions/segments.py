"""From scores to actions with a start and an end, and those as CSV and WebVTT."""

import html
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from tercet.tables import csv_text

RELEASE = 0.6
"""An action begins at its threshold, and lasts while its score stays above this share of it."""
BRIDGE_S = 2.0
SHORTEST_S = 2.0


@dataclass(frozen=True)
class Segment:
    """Includes its start and not its end, in seconds. `confidence` is the mean score within it."""

    video: str
    action: str
    start: float
    end: float
    confidence: float
    clip: str | None = None
    """The file that `find` cut it out to."""


def runs(mask: np.ndarray, joined: np.ndarray) -> np.ndarray:
    """[runs, 2] the first row of each run of true rows, and the row after it. `joined[n]`: n follows on from n - 1."""
    continues = np.append(False, mask[1:] & mask[:-1] & joined[1:])
    return np.stack([np.flatnonzero(mask & ~continues), np.flatnonzero(mask & ~np.append(continues[1:], False)) + 1], 1)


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
    lit = np.count_nonzero(scores, axis=1) > 0
    joined = follows_on(frames) & lit & np.append(False, lit[:-1])
    stretch = np.cumsum(~joined)
    active = np.zeros(scores.shape, bool)
    for column in np.flatnonzero((scores >= np.asarray(thresholds)).any(axis=0)).tolist():
        values, threshold, ended = scores[:, column], thresholds[column], 0
        for first, after in runs(lit & (values >= RELEASE * threshold), joined).tolist():
            if values[first:after].max() >= threshold:
                bridged = ended and stretch[first] == stretch[ended - 1] and (first - ended) / fps <= BRIDGE_S
                active[ended if bridged else first : after, column], ended = True, after
    return settled_segments(video, frames, active, fps, classes, scores)


def settled_segments(
    video: str, frames: np.ndarray, active: np.ndarray, fps: float, classes: Sequence[str], scores: np.ndarray
) -> list[Segment]:
    """Each run of true rows, but for those that flicker: they are short, and not for want of frames on both sides."""
    present = set(frames.tolist())
    return [
        each
        for each in exact_segments(video, frames, active, fps, classes, scores)
        for first, after in [(round(each.start * fps), round(each.end * fps))]
        if (after - first) / fps >= SHORTEST_S or present.isdisjoint((first - 1, after))
    ]


def active_frames(segments: Iterable[Segment], frames: np.ndarray, fps: float, classes: Sequence[str]) -> np.ndarray:
    """[frames, classes] whether a segment of that class covers the frame."""
    active, columns = np.zeros((len(frames), len(classes)), bool), {name: n for n, name in enumerate(classes)}
    for each in segments:
        if each.action in columns:
            rows = np.searchsorted(frames, [round(each.start * fps), round(each.end * fps)])
            active[slice(*rows), columns[each.action]] = True
    return active


def exact_segments(
    video: str,
    frames: np.ndarray,
    active: np.ndarray,
    fps: float,
    classes: Sequence[str],
    scores: np.ndarray | None = None,
) -> list[Segment]:
    """Each run of true rows as it is, for true labels and for what is already decoded."""
    joined, scores = follows_on(frames), active if scores is None else scores
    segments = []
    for column in np.flatnonzero(active.any(axis=0)).tolist():
        for first, after in runs(active[:, column], joined):
            start, end = float(frames[first] / fps), float((frames[after - 1] + 1) / fps)
            segments.append(Segment(video, classes[column], start, end, float(scores[first:after, column].mean())))
    return sorted(segments, key=lambda each: (each.start, each.action))


def segments_csv(segments: Sequence[Segment]) -> str:
    clips = any(each.clip for each in segments)
    rows: list[list[object]] = [
        [s.video, s.action, round(s.start, 3), round(s.end, 3), round(s.confidence, 3), s.clip] for s in segments
    ]
    header: list[object] = ["video", "action", "start", "end", "confidence", "clip"]
    return csv_text(row[: 5 + clips] for row in [header, *rows])


def segments_vtt(segments: Sequence[Segment]) -> str:
    """A cue for each stretch with one set of actions, since many players show overlapping cues badly."""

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
