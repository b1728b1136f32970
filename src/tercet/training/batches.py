"""What each step trains on. A batch depends on the seed, the epoch and the step alone, so any run can resume."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from tercet.data.cache import Frames
from tercet.errors import TercetError
from tercet.outputs.registry import output_named
from tercet.training.augment import Augment, Views
from tercet.training.distributed import SINGLE_PROCESS, World
from tercet.training.sampler import Sampler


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
    """A step's frames or, where they are shared among devices or taken in parts, some of them."""

    pixels: np.ndarray
    """[B, S, S, 3] uint8, not yet augmented."""
    views: tuple[Views, Views]
    """Two independent draws of the augmentation. The first is what is classified."""
    targets: dict[str, np.ndarray]
    """By output, for the first view: hard or soft, and NaN where nothing is known."""
    labels: np.ndarray
    """[step's frames, triplets] the hard labels of the whole step."""
    epoch: int
    seed: int = 0
    first: int = 0
    """Where these frames begin among the step's."""

    @property
    def share(self) -> float:
        """How much of the step it is. Its mean losses times this add up, over the step, to the step's."""
        return len(self.pixels) / len(self.labels)

    def parts(self, count: int) -> list["FrameBatch"]:
        return [
            self._replace(
                pixels=self.pixels[rows],
                views=(self.views[0].of(rows), self.views[1].of(rows)),
                targets={name: each[rows] for name, each in self.targets.items()},
                first=self.first + rows[0],
            )
            for rows in np.array_split(np.arange(len(self.pixels)), min(count, len(self.pixels)))
        ]


@dataclass(frozen=True)
class Mixture:
    """The rows of each step: DATA's, which come first and set an epoch's length, and some of each further one's."""

    sizes: Sequence[int]
    """Each dataset's frames."""
    shares: Sequence[float]
    """Each further dataset's share of the frames that are trained on."""
    batch_size: int
    epoch_share: float = 1.0

    @property
    def own(self) -> int:
        """DATA's frames in a batch."""
        more = (
            int(np.clip(round(self.batch_size * sum(self.shares)), 1, self.batch_size - 1)) if any(self.shares) else 0
        )
        return self.batch_size - more

    @property
    def steps(self) -> int:
        return steps_per_epoch(self.sizes[0], self.own, self.epoch_share)

    def rows(self, sampler: Sampler, seed: int, epoch: int) -> np.ndarray:
        """[steps, batch]"""
        count = self.steps * min(self.own, self.sizes[0])
        own = np.asarray(sampler.rows(count, np.random.default_rng([seed, epoch])))
        if own.shape != (count,) or own.dtype.kind not in "iu" or not (0 <= own.min() <= own.max() < self.sizes[0]):
            raise TercetError(f"The sampler must give {count} whole numbers from 0 to {self.sizes[0] - 1}.")
        random, slots = np.random.default_rng([seed, epoch, 2]), self.steps * (self.batch_size - self.own)
        ends = np.rint(slots * np.cumsum([0, *self.shares]) / (sum(self.shares) or 1)).astype(int)
        more = [
            start + np.resize(random.permutation(size), count)
            for start, size, count in zip(np.cumsum(self.sizes), self.sizes[1:], np.diff(ends), strict=False)
        ]
        mixed = random.permutation(np.concatenate([own[:0], *more]))
        return np.hstack([own.reshape(self.steps, -1), mixed.reshape(self.steps, slots // self.steps)])


@dataclass(frozen=True)
class FrameBatches:
    frames: Frames
    targets: dict[str, np.ndarray]
    labels: np.ndarray
    mixture: Mixture
    sampler: Sampler
    augment: Augment
    seed: int
    world: World = SINGLE_PROCESS

    @property
    def steps(self) -> int:
        return self.mixture.steps

    def epoch(self, number: int, first_step: int) -> Iterator[FrameBatch]:
        order = self.mixture.rows(self.sampler, self.seed, number)
        for step, rows in enumerate(order[first_step:], start=first_step):
            random, own = np.random.default_rng([self.seed, number, step, 1]), self.world.shard(len(rows))
            first, second = (self.augment.draw(len(rows), random).of(own) for _ in range(2))
            targets = {
                name: output_named(name).augmented(each[rows[own]].astype(np.float32), first)
                for name, each in self.targets.items()
            }
            seed = int(random.integers(2**32))
            yield FrameBatch(self.frames[rows[own]], (first, second), targets, self.labels[rows], number, seed, own[0])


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
