"""Small filters for thumbnails."""

import numpy as np


def spread(values: np.ndarray, reach: int, pick: np.ufunc) -> np.ndarray:
    """Return the largest (`np.maximum`) or smallest (`np.minimum`) value in the square within `reach` of each pixel."""
    result = values.copy()
    for view in [result, result.T] * reach:
        pairs = pick(view[1:], view[:-1])
        view[:-1] = pairs
        pick(view[1:], pairs, out=view[1:])
    return result


def black_top_hat(values: np.ndarray, reach: int) -> np.ndarray:
    """Return how much darker each pixel is than its surroundings, where it is part of something thin."""
    return spread(spread(values, reach, np.maximum), reach, np.minimum) - values


def detail(values: np.ndarray) -> np.ndarray:
    """Return each value minus the mean of the 5 × 5 square around it."""
    (height, width), padded = values.shape, np.pad(values, 2, mode="symmetric")
    rows = np.sum([padded[n : n + height] for n in range(5)], axis=0)
    return values - np.mean([rows[:, n : n + width] for n in range(5)], axis=0) / 5


def sobel(values: np.ndarray) -> np.ndarray:
    """Return the gradient at each pixel, as a complex number."""
    padded = np.pad(values, 1, mode="edge")
    across, down = padded[:, 2:] - padded[:, :-2], padded[2:] - padded[:-2]
    return (across[:-2] + 2 * across[1:-1] + across[2:] + 1j * (down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:])) / 8
