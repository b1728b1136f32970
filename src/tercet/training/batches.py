"""What each step trains on. A batch depends on the seed, the epoch and the step alone, so any run can resume."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from tercet.data.cache import Frames
from tercet.training.augment import Augment
from tercet.training.distributed import SINGLE_PROCESS, World


class Batches(Protocol):
    @property
    def steps(self) -> int:
        """Per epoch."""

    def epoch(self, number: int, first_step: int) -> Iterator[Any]: ...


def steps_per_epoch(rows: int, batch_size: int, share: float = 1.0) -> int:
    return max(int(rows * share) // batch_size, 1)


def shuffled_rows(rows: int, batch_size: int, steps: int, seed: int, epoch: int) -> np.ndarray:
    """[steps, batch] rows. Batches are all of one size; the few rows left over differ from epoch to epoch."""
    order = np.random.default_rng([seed, epoch]).permutation(rows)
    return order[: steps * batch_size].reshape(steps, -1)


class FrameBatch(NamedTuple):
    """A step's frames or, where devices or memory make it so, some of them."""

    pixels: np.ndarray
    """[B, S, S, 3] uint8, not yet augmented."""
    views: np.ndarray
    """[2, B, ...] two independent draws of the augmentation."""
    targets: np.ndarray
    """[B, outputs] from 0 to 1, hard or soft. NaN where nothing is known."""
    labels: np.ndarray
    """The hard triplet labels of the whole step, so that a part's loss can be its share of the whole's."""
    epoch: int
    seed: int = 0
    first: int = 0
    """Where these frames begin among the step's."""

    def parts(self, count: int) -> list["FrameBatch"]:
        return [
            self._replace(
                pixels=self.pixels[rows],
                views=self.views[:, rows],
                targets=self.targets[rows],
                first=self.first + rows[0],
            )
            for rows in np.array_split(np.arange(len(self.pixels)), min(count, len(self.pixels)))
        ]


@dataclass(frozen=True)
class FrameBatches:
    frames: Frames
    targets: np.ndarray
    labels: np.ndarray
    augment: Augment
    batch_size: int
    share: float
    seed: int
    world: World = SINGLE_PROCESS

    @property
    def steps(self) -> int:
        return steps_per_epoch(len(self.frames), self.batch_size, self.share)

    def epoch(self, number: int, first_step: int) -> Iterator[FrameBatch]:
        order = shuffled_rows(len(self.frames), self.batch_size, self.steps, self.seed, number)
        for step, rows in enumerate(order[first_step:], start=first_step):
            random, own = np.random.default_rng([self.seed, number, step, 1]), self.world.shard(len(rows))
            views = np.stack([self.augment.draw(len(rows), random)[own] for _ in range(2)])
            targets, seed = self.targets[rows[own]].astype(np.float32), int(random.integers(2**32))
            yield FrameBatch(self.frames[rows[own]], views, targets, self.labels[rows], number, seed, own[0])


class SequenceBatch(NamedTuple):
    features: np.ndarray
    frames: np.ndarray
    """Rising ids. Those of different videos lie too far apart to be neighbours."""
    rows: np.ndarray | None
    """The rows to learn from, where the others are only their context."""
    targets: np.ndarray

    def parts(self, count: int) -> list["SequenceBatch"]:
        return [self]


@dataclass(frozen=True)
class Sequences:
    """Several videos' features and targets, one video after another."""

    features: np.ndarray
    targets: np.ndarray
    frames: list[np.ndarray]
    """Each video's frame ids."""

    @property
    def starts(self) -> np.ndarray:
        return np.cumsum([0] + [len(ids) for ids in self.frames])


@dataclass(frozen=True)
class VideoBatches:
    """One video a step: whole, or a clip of 10 to 999 frames."""

    data: Sequences
    whole: float
    seed: int

    @property
    def steps(self) -> int:
        return len(self.data.frames)

    def epoch(self, number: int, first_step: int) -> Iterator[SequenceBatch]:
        order = np.random.default_rng([self.seed, number]).permutation(self.steps)
        for step, video in enumerate(order[first_step:], start=first_step):
            random, frames = np.random.default_rng([self.seed, number, step, 1]), self.data.frames[video]
            length = len(frames) if random.random() < self.whole else min(int(random.integers(10, 1000)), len(frames))
            clip = int(random.integers(len(frames) - length + 1)) + np.arange(length)
            rows = self.data.starts[video] + clip
            yield SequenceBatch(
                self.data.features[rows], frames[clip], None, self.data.targets[rows].astype(np.float32)
            )


@dataclass(frozen=True)
class WindowBatches:
    """Frames drawn from all videos, each with the `context` rows before it."""

    data: Sequences
    context: int
    batch_size: int
    seed: int

    @property
    def steps(self) -> int:
        return steps_per_epoch(len(self.data.targets), self.batch_size)

    def epoch(self, number: int, first_step: int) -> Iterator[SequenceBatch]:
        apart = max(int(ids[-1]) for ids in self.data.frames) + self.context + 1
        clock = np.concatenate([ids + video * apart for video, ids in enumerate(self.data.frames)])
        for rows in shuffled_rows(len(clock), self.batch_size, self.steps, self.seed, number)[first_step:]:
            needed = np.unique((rows[:, None] - np.arange(self.context + 1)).clip(min=0))
            targets = self.data.targets[rows].astype(np.float32)
            positions = np.asarray(np.searchsorted(needed, rows))
            yield SequenceBatch(self.data.features[needed], clock[needed], positions, targets)
