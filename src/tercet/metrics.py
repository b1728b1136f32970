"""Average precision and top-K on arrays of [frames, classes], and the AP of boxes."""

from collections.abc import Iterable

import numpy as np


def average_precision(labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return each class's step-wise AP, with tied scores as one threshold, or NaN if it has no positive frame."""
    result = np.full(labels.shape[1], np.nan)
    for column in np.flatnonzero(labels.any(axis=0)):
        everything = np.sort(scores[:, column])
        positives = np.sort(scores[labels[:, column], column])
        # AP is the mean, over positives, of the precision among frames that score at least as high.
        hits = len(positives) - np.searchsorted(positives, positives)
        result[column] = np.mean(hits / (len(everything) - np.searchsorted(everything, positives)))
    return result


def mean_present(values: np.ndarray, axis: int = -1) -> np.ndarray:
    """Return the mean along an axis, ignoring NaNs. It is NaN where every value is NaN."""
    present = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return np.where(present, values, 0).sum(axis=axis) / present.sum(axis=axis)


def top_k_hits(labels: np.ndarray, scores: np.ndarray, k: int) -> float:
    """Count the true triplets that are among their frame's top k. Ties at the cut share the places that are left."""
    k = min(k, scores.shape[1])
    cut = np.partition(scores, -k, axis=1)[:, -k, None]
    above, tied = scores > cut, scores == cut
    share = (k - above.sum(axis=1)) / tied.sum(axis=1)
    return float((labels & above).sum() + ((labels & tied).sum(axis=1) * share).sum())


def iou(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Return the intersection over union of [..., 4] boxes, which are x, y, w, h. Their shapes broadcast."""
    (corner, size), (other_corner, other_size) = np.split(one, 2, axis=-1), np.split(other, 2, axis=-1)
    sides = np.minimum(corner + size, other_corner + other_size) - np.maximum(corner, other_corner)
    shared = sides.clip(min=0).prod(axis=-1)
    return shared / np.maximum(size.prod(axis=-1) + other_size.prod(axis=-1) - shared, 1e-12)


def detection_ap(
    true_frames: np.ndarray, true_boxes: np.ndarray, frames: np.ndarray, boxes: np.ndarray, scores: np.ndarray
) -> float:
    """Return COCO's AP at an IoU of 0.5, for one class's true and predicted boxes. `true_frames` must be sorted.

    From the highest score down, a box takes the free true box of its frame that it overlaps most. The AP is the mean,
    over 101 recalls, of the best precision at that recall or above.
    """
    free, hits = np.ones(len(true_boxes), bool), np.zeros(len(boxes), bool)
    order = np.argsort(-scores, kind="stable")
    firsts, afters = (np.searchsorted(true_frames, frames[order], side) for side in ("left", "right"))
    # Every pair of a box and a true box of its frame, by the box's rank and then by falling overlap.
    ranks = np.repeat(np.arange(len(boxes)), afters - firsts)
    truths = firsts[ranks] + np.arange(len(ranks)) - np.searchsorted(ranks, ranks)
    overlaps = iou(boxes[order[ranks]], true_boxes[truths])
    pairs = np.lexsort((-overlaps, ranks))
    pairs = pairs[overlaps[pairs] >= 0.5]
    for rank, truth in zip(ranks[pairs].tolist(), truths[pairs].tolist(), strict=True):
        if free[truth] and not hits[rank]:
            hits[rank], free[truth] = True, False
    found = hits.cumsum()
    best = np.append(np.maximum.accumulate((found / np.arange(1, len(found) + 1))[::-1])[::-1], 0)
    return float(best[np.searchsorted(found / len(true_boxes), np.linspace(0, 1, 101))].mean())


def partial_ap(videos: Iterable[tuple[np.ndarray, np.ndarray]]) -> float | None:
    """Return the mean AP over videos and then classes, from each video's targets (NaN if unknown) and scores."""
    # An unknown frame is ranked last, where it changes no precision.
    aps = [average_precision(targets == 1, np.where(np.isnan(targets), -np.inf, scores)) for targets, scores in videos]
    ap = float(mean_present(mean_present(np.array(aps), axis=0)))
    return None if np.isnan(ap) else ap
