"""Sets of time spans. Each span is in seconds, and includes its start and not its end."""

import bisect
import math
from collections.abc import Iterable, Sequence

import numpy as np

from tercet.console import clock
from tercet.errors import listing

Spans = Sequence[tuple[float, float]]
TIME_SLACK_S = 1e-3
"""Containers round timestamps to as coarse as a millisecond."""


def overlaps(start: float, end: float, spans: Spans) -> bool:
    return any(start < after and first < end for first, after in spans)


def merged(spans: Iterable[tuple[float, float]]) -> list[tuple[float, float]]:
    """Return the spans in order, with those that touch or overlap joined."""
    result: list[tuple[float, float]] = []
    for start, end in sorted(spans):
        if result and start <= result[-1][1]:
            result[-1] = result[-1][0], max(result[-1][1], end)
        elif start < end:
            result.append((start, end))
    return result


def spans_of(frames: np.ndarray, fps: float) -> list[tuple[float, float]]:
    """Return the spans during which these frames are shown."""
    return merged((frame / fps, (frame + 1) / fps) for frame in frames.tolist())


def without(spans: Spans, removed: Spans) -> list[tuple[float, float]]:
    """Return the time that is in `spans` and not in `removed`."""
    edges = [-math.inf, *(edge for span in merged(removed) for edge in span), math.inf]
    firsts, afters = edges[::2], edges[1::2]  # Of the time between the removed spans.
    return merged(
        (max(start, firsts[gap]), min(end, afters[gap]))
        for start, end in spans
        for gap in range(bisect.bisect_right(afters, start), bisect.bisect_left(firsts, end))
    )


def touched(starts: np.ndarray, ends: np.ndarray, spans: Spans) -> np.ndarray:
    """Return whether each stretch from `starts` to `ends` overlaps any of the spans."""
    firsts, afters = np.array(merged(spans), float).reshape(-1, 2).T
    return np.searchsorted(firsts, ends, "left") > np.searchsorted(afters, starts, "right")


def sample_count(seconds: float, fps: float) -> int:
    """Count the sample times 0, 1/fps, 2/fps... that come before `seconds`."""
    return max(math.ceil((seconds - TIME_SLACK_S) * fps), 0)


def in_words(spans: Spans) -> str:
    return listing(f"{clock(start)} to {clock(math.ceil(end))}" for start, end in spans)


def damage_note(name: str, spans: Spans) -> str:
    return f"{name}: is damaged from {in_words(spans)}. Those frames are left out, and the others keep their times."
