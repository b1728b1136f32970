"""TERL's tail instances in a batch, which may be only a part of its step."""

from typing import NamedTuple

import numpy as np

from tercet.training.batches import FrameBatch


class TailInstances(NamedTuple):
    """An instance is a frame with one of its tail triplets."""

    step_triplets: np.ndarray
    """Of all the step's instances."""
    own: slice
    """Which of those are in this batch."""
    frames: np.ndarray
    """Of this batch's instances, as its rows."""

    @classmethod
    def of(cls, batch: FrameBatch, is_tail: np.ndarray) -> "TailInstances":
        frames, triplets = np.nonzero(batch.labels & is_tail)
        own = slice(*np.searchsorted(frames, [batch.first, batch.first + len(batch.pixels)]))
        return cls(triplets, own, frames[own] - batch.first)

    @property
    def triplets(self) -> np.ndarray:
        return self.step_triplets[self.own]

    @property
    def share(self) -> float:
        """Of the step's instances."""
        return len(self.frames) / max(len(self.step_triplets), 1)
