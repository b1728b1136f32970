"""95% intervals from resampling whole videos. Frames of one operation are far from independent."""

import numpy as np
from scipy.special import stdtrit

from tercet.errors import TercetError

MIN_VIDEOS = 5
RESAMPLES = 1000
MAX_RESAMPLES = 100_000
Interval = tuple[float, float]


def too_few(videos: int) -> list[str]:
    """Return a note that there are too few videos for intervals, or an empty list if there are enough."""
    return [f"No intervals: they take {MIN_VIDEOS} or more videos, and there are {videos}."] * (videos < MIN_VIDEOS)


def resample(videos: int, resamples: int) -> np.ndarray:
    """Return [resamples, videos] counts of how often each video is drawn. A fixed seed makes intervals repeatable."""
    if not 100 <= resamples <= MAX_RESAMPLES:
        raise TercetError(f"Expected 100 to {MAX_RESAMPLES:,} resamples; found {resamples}.")
    return np.random.default_rng(0).multinomial(videos, np.full(videos, 1 / videos), resamples).astype(float)


def video_variance(resampled: np.ndarray, videos: int) -> tuple[float, int]:
    """Return a figure's mean squared error, from how far the resamples move it, and its degrees of freedom."""
    return float(np.nanmean(np.square(resampled))) * videos / (videos - 1), videos - 1


def interval(estimate: float, variances: list[tuple[float, int]]) -> Interval:
    """Return Student's 95% interval for independent sources of variance, with Welch's degrees of freedom.

    Percentiles of the resamples would be too narrow for the ten or so videos of a usual test set.
    """
    total = sum(variance for variance, _ in variances)
    if total < 1e-18:
        return estimate, estimate
    freedom = total**2 / sum(variance**2 / degrees for variance, degrees in variances)
    reach = float(stdtrit(freedom, 0.975)) * total**0.5
    return estimate - reach, estimate + reach
