"""Sets of time spans. Each span is in seconds, and includes its start and not its end."""

from collections.abc import Iterable, Sequence

import numpy as np

Spans = Sequence[tuple[float, float]]


def overlaps(start: float, end: float, spans: Spans) -> bool:
    return any(start < after and first < end for first, after in spans)


def merged(spans: Iterable[tuple[float, float]]) -> list[tuple[float, float]]:
    """The same time as spans that are apart and in order."""
    result: list[tuple[float, float]] = []
    for start, end in sorted(spans):
        if result and start <= result[-1][1]:
            result[-1] = result[-1][0], max(result[-1][1], end)
        elif start < end:
            result.append((start, end))
    return result


def spans_of(frames: np.ndarray, fps: float) -> list[tuple[float, float]]:
    """The time that these frames are shown for."""
    return merged((frame / fps, (frame + 1) / fps) for frame in frames.tolist())


def without(spans: Spans, removed: Spans) -> list[tuple[float, float]]:
    """The time that is in `spans` and not in `removed`."""
    left = merged(spans)
    for first, after in removed:
        left = merged(piece for start, end in left for piece in ((start, min(end, first)), (max(start, after), end)))
    return left


def touched(starts: np.ndarray, ends: np.ndarray, spans: Spans) -> np.ndarray:
    """`overlaps` for many stretches at once."""
    firsts, afters = np.array(merged(spans), float).reshape(-1, 2).T
    return np.searchsorted(firsts, ends, "left") > np.searchsorted(afters, starts, "right")
