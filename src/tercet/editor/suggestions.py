"""Choosing what a person should look at next."""

import numpy as np


def most_useful(scores: np.ndarray, done: np.ndarray, examples: np.ndarray, count: int) -> list[int]:
    """Pick rows that the model is unsure of, above all in rare classes, and that differ from each other and `done`.

    `scores` is [rows, classes], and `examples` counts each class's labels.
    Each pick has the greatest doubt × squared distance to the nearest row that is done or picked. Distances are
    between the square roots of the scores, which are spread more evenly than the scores.
    """
    probabilities = scores.clip(0.001, 0.999)
    places = np.sqrt(probabilities)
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
