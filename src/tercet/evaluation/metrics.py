"""Average precision and top-K on arrays of [frames, classes]."""

import numpy as np


def average_precision(labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Step-wise AP per class, with tied scores as one threshold. NaN for a class with no positive frame."""
    result = np.full(labels.shape[1], np.nan)
    for column in np.flatnonzero(labels.any(axis=0)):
        everything = np.sort(scores[:, column])
        positives = np.sort(scores[labels[:, column], column])
        # AP is the mean, over positives, of the precision among frames that score at least as high.
        hits = len(positives) - np.searchsorted(positives, positives)
        result[column] = np.mean(hits / (len(everything) - np.searchsorted(everything, positives)))
    return result


def mean_present(values: np.ndarray, axis: int = -1) -> np.ndarray:
    """The mean of what is not NaN, or NaN where that is nothing."""
    present = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return np.where(present, values, 0).sum(axis=axis) / present.sum(axis=axis)


def top_k_hits(labels: np.ndarray, scores: np.ndarray, k: int) -> float:
    """How many true triplets are among their frame's k best. Ties at the cut share the places that are left."""
    k = min(k, scores.shape[1])
    cut = np.partition(scores, -k, axis=1)[:, -k, None]
    above, tied = scores > cut, scores == cut
    share = (k - above.sum(axis=1)) / tied.sum(axis=1)
    return float((labels & above).sum() + ((labels & tied).sum(axis=1) * share).sum())
