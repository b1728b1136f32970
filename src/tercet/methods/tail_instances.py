"""TERL's tail instances in a batch, which may be only one part of a training step."""

from typing import NamedTuple

import numpy as np

from tercet.training.batches import FrameBatch


class TailInstances(NamedTuple):
    """The tail instances of a batch. An instance is a frame paired with one of its tail triplets."""

    step_triplets: np.ndarray
    """The triplet index of every instance in the whole step."""
    own: slice
    """The slice of the step's instances that are in this batch."""
    frames: np.ndarray
    """The frame of each of this batch's instances, as a row index into the batch."""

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
        """This batch's share of the step's instances."""
        return len(self.frames) / max(len(self.step_triplets), 1)
