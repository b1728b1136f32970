"""Choosing and fitting thresholds: the score from which a class counts as happening."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit

from tercet.errors import TercetError
from tercet.predictions.card import Card
from tercet.vocabulary import Vocabulary, class_key

DEFAULT_THRESHOLD = 0.5
CALIBRATED_THRESHOLD, INSTRUMENT_THRESHOLD = 0.27, 0.4
"""The default thresholds for calibrated scores, which suit an F1 of 0.54 for triplets and 0.8 for instruments.

For true probabilities, the threshold with the best F1 is half of that F1.
"""
_SAY_OF_FREQUENCY, _LEAST_SHARE = 0.4, 0.02
_FRAMES_TO_TRUST_A_CLASS = 30
_OPERATIONS_TO_TRUST = 4


class Thresholds(NamedTuple):
    triplets: list[float]
    instruments: list[float] | None
    """Each instrument's threshold for the sum of its triplets' scores. None where that sum is not a probability."""
    note: str
    """A sentence that says where the thresholds come from."""


def trust(operations: Any) -> Any:
    """Return the weight, from 0 to 1, of evidence from this many operations. Their frames are too alike to count."""
    return operations**2 / (operations**2 + _OPERATIONS_TO_TRUST**2)


def thresholds_of(card: Card | None, vocabulary: Vocabulary, given: float | None = None) -> Thresholds:
    calibrated, first = bool(card and card.calibrated), vocabulary.parts[0]
    triplets: dict[str, float] = {}
    instruments: dict[str, float] = {}
    defaults = CALIBRATED_THRESHOLD if calibrated else DEFAULT_THRESHOLD, INSTRUMENT_THRESHOLD
    note = f"The model has no fitted thresholds, so the default of {defaults[0]} is used."
    if given is not None:
        if not 0 < given <= 1:
            raise TercetError(f"Expected a threshold above 0 and up to 1; found {given:g}.")
        defaults, note = (given, given), f"The threshold is {given:g}, as given."
    elif card and card.thresholds:
        names = card.vocabulary.part(card.vocabulary.parts[0]).names
        triplets = dict(zip(card.vocabulary.keys, card.thresholds, strict=True))
        instruments = dict(zip(map(class_key, names), card.instrument_thresholds or (), strict=False))
        note = f"Thresholds were fitted on {card.thresholds_from}."
    return Thresholds(
        [triplets.get(key, defaults[0]) for key in vocabulary.keys],
        [instruments.get(class_key(name), defaults[1]) for name in vocabulary.part(first).names]
        if calibrated
        else None,
        note,
    )


def usual_instrument_thresholds(shares: np.ndarray) -> np.ndarray:
    """Return the default thresholds for instruments that are in these shares of the frames.

    On an operation that is unlike its few training videos, a model's scores shrink towards those shares. A rare
    instrument is then still ranked well, but stays under a threshold that suits a common one.
    """
    odds = logit(shares.clip(_LEAST_SHARE, 1 - _LEAST_SHARE))
    return np.asarray(expit(logit(INSTRUMENT_THRESHOLD) + _SAY_OF_FREQUENCY * odds))


def best_cut(labels: np.ndarray, scores: np.ndarray) -> float:
    """Return the threshold with the best F1: halfway from the lowest score that it accepts to the next one down."""
    everything, positives = np.sort(scores), np.sort(scores[labels])
    below = np.searchsorted(everything, positives)
    hits = len(positives) - np.searchsorted(positives, positives)
    best = int(np.argmax(hits / (len(everything) - below + len(positives))))
    return float(positives[best] + (everything[below[best] - 1] if below[best] else 0)) / 2


def fit_thresholds(
    labels: Sequence[np.ndarray], scores: Sequence[np.ndarray], default: float | np.ndarray | None = None
) -> list[float] | None:
    """Fit one threshold per class, from each held-out video's labels and scores.

    A class's own best threshold is noise when it has few positives, so it is drawn towards the one that is best for
    all classes together: halfway at 30 positive frames. Calibrated scores have a sound `default`, which both are drawn
    towards while there are few videos.
    """
    truth, scored = np.concatenate(labels), np.concatenate(scores)
    if not truth.any():
        return None
    together, counts = best_cut(truth.ravel(), scored.ravel()), truth.sum(axis=0)
    own = np.array([best_cut(y, s) if y.any() else together for y, s in zip(truth.T, scored.T, strict=True)])
    shared = np.full(len(own), together)
    weight = counts / (counts + _FRAMES_TO_TRUST_A_CLASS)
    if default is not None:
        shared = default + trust(len(labels)) * (shared - default)
        # Out of fold, a class that one video shows is scored as if none did. So the first video counts for nothing.
        weight *= trust(np.maximum(np.sum([each.any(axis=0) for each in labels], axis=0) - 1, 0))
    return [float(f"{value:.4g}") for value in np.maximum(shared + weight * (own - shared), 1e-4)]
