"""Where a model goes wrong: on which classes, how its confidence misleads, and in which part of a triplet."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from tercet.evaluation.align import Aligned
from tercet.evaluation.protocols import ComponentAP
from tercet.metrics import mean_present
from tercet.vocabulary import HEAD_SHARE, class_key

_BINS = 10


@dataclass(frozen=True)
class Group:
    ap: float | None
    classes: int


def training_shares(aligned: Aligned, names: tuple[str, ...]) -> np.ndarray | None:
    """Return each class's share of the training frames of each video's model, as [videos, classes], if known."""
    shares = []
    for card in (pair.card for pair in aligned.pairs):
        if not card or not card.class_frames or not card.training_frames:
            return None
        counts = dict(zip(card.vocabulary.keys, card.class_frames, strict=True))
        shares.append([counts.get(class_key(name), 0) / card.training_frames for name in names])
    return np.array(shares)


def by_frequency(aligned: Aligned, triplets: ComponentAP) -> dict[str, Group] | None:
    """Return the AP of head, tail and unseen classes. With a model per fold, a video's own model sets the groups."""
    if (each := training_shares(aligned, triplets.names)) is None:
        return None
    shares = each.mean(axis=0, keepdims=True) if triplets.pooled else each
    aps = triplets.per_class[None] if triplets.pooled else triplets.per_video
    masks = {"head": shares > HEAD_SHARE, "tail": (shares > 0) & (shares <= HEAD_SHARE), "unseen": shares == 0}
    groups = {}
    for name, mask in masks.items():
        per_class = mean_present(np.where(mask, aps, np.nan), axis=0)
        count = int(np.isfinite(per_class).sum())
        groups[name] = Group(100 * float(mean_present(per_class)) if count else None, count)
    return groups


@dataclass(frozen=True)
class Bin:
    """A bin of the (frame, class) pairs scored from `low` to `high`, with their mean score and share of positives."""

    low: float
    high: float
    count: int
    predicted: float
    observed: float


@dataclass(frozen=True)
class Calibration:
    error: float
    """The expected calibration error: the mean gap between predicted and observed, over all (frame, class) pairs."""
    error_above_tenth: float | None
    """The calibration error of scores from 0.1 up. Nearly all pairs are easy zeros, which flatter `error`."""
    brier: float
    bins: list[Bin]


def calibration(triplets: ComponentAP) -> Calibration | None:
    """Measure how well the triplet scores are calibrated. Return None if they are not probabilities."""
    counts, predicted, observed, squared = np.zeros(_BINS), np.zeros(_BINS), np.zeros(_BINS), 0.0
    for labels, scores in zip(triplets.labels, triplets.scores, strict=True):
        if scores.min() < 0 or scores.max() > 1:
            return None
        index = np.minimum((scores * _BINS).astype(np.intp), _BINS - 1)
        counts += np.bincount(index.ravel(), minlength=_BINS)
        predicted += np.bincount(index.ravel(), scores.ravel(), _BINS)
        observed += np.bincount(index[labels], minlength=_BINS)
        squared += float(np.square(scores - labels).sum())
    gaps = np.abs(predicted - observed)
    bins = [
        Bin(n / _BINS, (n + 1) / _BINS, int(counts[n]), predicted[n] / counts[n], observed[n] / counts[n])
        for n in np.flatnonzero(counts).tolist()
    ]
    above = float(gaps[1:].sum() / counts[1:].sum()) if counts[1:].any() else None
    return Calibration(float(gaps.sum() / counts.sum()), above, squared / counts.sum(), bins)


def wrong_parts(aligned: Aligned, scored: np.ndarray) -> dict[str, int]:
    """Count each true triplet as `found`, or by the parts in which the nearest false guess differs from it.

    A frame with n true triplets has n guesses: its n best scores. Scores that tie with the next are no guess.
    """
    vocabulary = aligned.vocabulary
    parts = np.array([vocabulary.part(part).of_triplet[scored] for part in vocabulary.parts]).T
    counts: Counter[str] = Counter(found=0)
    for pair in aligned.pairs:
        labels, scores = pair.labels[:, scored], pair.scores[:, scored]
        ranked = np.pad(-np.sort(-scores, axis=1), [(0, 0), (0, 1)], constant_values=-np.inf)
        guessed = scores > ranked[np.arange(len(labels)), labels.sum(axis=1), None]
        counts["found"] += int((labels & guessed).sum())
        rows, missed = np.nonzero(labels & ~guessed)
        owners, guesses = np.nonzero((guessed & ~labels)[rows])
        differs = parts[missed[owners]] != parts[guesses]
        order = np.lexsort((-scores[rows[owners], guesses], differs.sum(axis=1), owners))
        nearest = order[np.unique(owners[order], return_index=True)[1]]
        counts["no guess"] += len(missed) - len(nearest)
        for pattern, count in zip(*np.unique(differs[nearest], axis=0, return_counts=True), strict=True):
            counts[" and ".join(np.array(vocabulary.parts)[pattern])] += int(count)
    return {name: count for name, count in counts.most_common() if count or name == "found"}
