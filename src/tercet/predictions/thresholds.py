"""The score from which a class counts as happening."""

import numpy as np

from tercet.errors import TercetError
from tercet.predictions.card import Card
from tercet.vocabulary import Vocabulary

DEFAULT_THRESHOLD = 0.5
_FRAMES_TO_TRUST_A_CLASS = 30


def thresholds_of(card: Card | None, vocabulary: Vocabulary, given: float | None = None) -> tuple[list[float], str]:
    """Each class's threshold, and a sentence that says where they come from."""
    if given is not None:
        if not 0 < given <= 1:
            raise TercetError(f"Expected a threshold above 0 and up to 1; found {given:g}.")
        return [given] * len(vocabulary), f"The threshold is {given:g}, as given."
    if card and card.thresholds:
        fitted = dict(zip(card.vocabulary.keys, card.thresholds, strict=True))
        return [
            fitted.get(n, DEFAULT_THRESHOLD) for n in vocabulary.keys
        ], "Thresholds were fitted on validation videos."
    note = f"The model has no fitted thresholds, so the default of {DEFAULT_THRESHOLD} is used."
    return [DEFAULT_THRESHOLD] * len(vocabulary), note


def best_cut(labels: np.ndarray, scores: np.ndarray) -> float:
    """The threshold with the best F1: halfway from the lowest score that it accepts to the next one down."""
    everything, positives = np.sort(scores), np.sort(scores[labels])
    below = np.searchsorted(everything, positives)
    hits = len(positives) - np.searchsorted(positives, positives)
    best = int(np.argmax(hits / (len(everything) - below + len(positives))))
    return float(positives[best] + (everything[below[best] - 1] if below[best] else 0)) / 2


def fit_thresholds(labels: np.ndarray, scores: np.ndarray) -> list[float] | None:
    """One threshold per class, from validation frames.

    A class's own best threshold is noise when it has few positives, so it is drawn towards the one that is best for
    all classes together: halfway at 30 positive frames.
    """
    if not labels.any():
        return None
    shared, counts = best_cut(labels.ravel(), scores.ravel()), labels.sum(axis=0)
    own = np.array([best_cut(y, s) if y.any() else shared for y, s in zip(labels.T, scores.T, strict=True)])
    trust = counts / (counts + _FRAMES_TO_TRUST_A_CLASS)
    return [float(f"{value:.4g}") for value in np.maximum(trust * own + (1 - trust) * shared, 1e-4)]
