"""Training batches. A batch depends only on the seed, the epoch and the step, so any run can resume."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from tercet.data.cache import Frames
from tercet.errors import TercetError
from tercet.outputs.registry import output_named
from tercet.training.augment import Augment, Views
from tercet.training.distributed import SINGLE_PROCESS, World
from tercet.training.resizing import shrunk
from tercet.training.sampler import Sampler


class Batches(Protocol):
    @property
    def steps(self) -> int:
        """The number of steps in an epoch."""

    def epoch(self, number: int, first_step: int) -> Iterator[Any]: ...


def steps_per_epoch(rows: int, batch_size: int, share: float = 1.0) -> int:
    return max(int(rows * share) // batch_size, 1)


def shuffled_rows(rows: int, batch_size: int, steps: int, seed: int, epoch: int) -> np.ndarray:
    """Return an epoch's [steps, batch] shuffled row indices.

    All batches have the same size, and the few rows that are left over differ from epoch to epoch.
    """
    order = np.random.default_rng([seed, epoch]).permutation(rows)
    return order[: steps * batch_size].reshape(steps, -1)


class FrameBatch(NamedTuple):
    """The frames of one training step, or some of them if the step is split among devices or into parts."""

    pixels: np.ndarray
    """The [B, S, S, 3] uint8 frames, before augmentation."""
    views: tuple[Views, Views]
    """Two independent draws of the augmentation. The first is the view that is classified."""
    targets: dict[str, np.ndarray]
    """Each output's targets for the first view: hard or soft, and NaN where they are unknown."""
    labels: np.ndarray
    """The [step's frames, triplets] hard labels of the whole step."""
    epoch: int
    seed: int = 0
    first: int = 0
    """The index of this batch's first frame among the step's frames."""

    @property
    def share(self) -> float:
        """This batch's share of the step's frames. Mean losses weighted by it add up to the whole step's loss."""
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
    """The mix of datasets in each step's batch.

    The main dataset's rows come first and set the length of an epoch. The further datasets fill the rest.
    """

    sizes: Sequence[int]
    """The number of frames in each dataset."""
    shares: Sequence[float]
    """Each further dataset's share of the frames that are trained on."""
    batch_size: int
    epoch_share: float = 1.0

    @property
    def own(self) -> int:
        """The number of frames in a batch that come from the main dataset."""
        more = (
            int(np.clip(round(self.batch_size * sum(self.shares)), 1, self.batch_size - 1)) if any(self.shares) else 0
        )
        return self.batch_size - more

    @property
    def steps(self) -> int:
        return steps_per_epoch(self.sizes[0], self.own, self.epoch_share)

    def rows(self, sampler: Sampler, seed: int, epoch: int) -> np.ndarray:
        """Return the [steps, batch] row indices of one epoch."""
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
    small_steps: int = 0
    """The number of steps, from the run's first, whose pictures are shrunk."""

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
            pixels = self.frames[rows[own]]
            if number * self.steps + step < self.small_steps:
                pixels = shrunk(pixels)
            yield FrameBatch(pixels, (first, second), targets, self.labels[rows], number, seed, own[0])


class SequenceBatch(NamedTuple):
    features: np.ndarray
    frames: np.ndarray
    """Increasing frame ids. Ids from different videos are too far apart to count as neighbours."""
    rows: np.ndarray | None
    """The rows to learn from, with the other rows serving only as their context. None means all rows."""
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
    """Batches of one video per step: either the whole video, or a clip of 10 to 999 frames."""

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
    """Batches of frames drawn from all videos, each frame with the `context` rows before it."""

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
