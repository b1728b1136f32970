"""Choosing what a person should look at next."""

import numpy as np


def most_useful(
    scores: np.ndarray, places: np.ndarray, done: np.ndarray, examples: np.ndarray, count: int
) -> list[int]:
    """Pick rows that the model is unsure of, above all in rare classes, and that differ from each other and `done`.

    `scores` is [rows, classes], `places` [rows, any] says what is alike, and `examples` counts each class's labels.
    Each pick has the greatest doubt × squared distance to the nearest row that is done or picked.
    """
    probabilities = scores.clip(0.001, 0.999)
    doubt, lengths = probabilities * (1 - probabilities) @ (1 + examples) ** -0.5, np.square(places).sum(axis=1)

    def distances(rows: np.ndarray) -> np.ndarray:
        return (lengths[:, None] + lengths[rows] - 2 * places @ places[rows].T).min(axis=1).clip(min=1e-9)

    free, nearest = ~done, np.full(len(scores), 4 * lengths.max(initial=0) + 1e-9)
    for rows in np.array_split(np.flatnonzero(done), max(done.sum() // 256, 1)) if done.any() else []:
        nearest = np.minimum(nearest, distances(rows))
    picked: list[int] = []
    while len(picked) < count and free.any():
        picked.append(row := int(np.where(free, doubt * nearest, -1).argmax()))
        free[row], nearest = False, np.minimum(nearest, distances(np.array([row])))
    return picked


def places_of(scores: np.ndarray, features: np.ndarray | None) -> np.ndarray:
    """Return the vectors by which to compare rows: the centred features, scaled to unit length.

    Without features, return the scores' square roots, which are spread more evenly than the scores.
    """
    if features is None:
        return np.sqrt(scores.clip(0.001, 0.999))
    centred = features - features.mean(axis=0)
    return centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-9)
