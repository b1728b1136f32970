"""The base class of outputs. Given labels, `Output` itself is a complete output for classes that can occur together.

`check` and `evaluate` use outputs and must not load PyTorch, so a method that needs more than tensors' own methods
imports it itself.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tercet.data.dataset import Dataset, Video
from tercet.errors import TercetError
from tercet.grids import frame_ids, read_grid, write_numbers
from tercet.metrics import partial_ap
from tercet.vocabulary import Vocabulary, class_key

if TYPE_CHECKING:
    from torch import Tensor

    from tercet.training.augment import Views

Classes = tuple[str, ...]
Encoded = dict[str, "Tensor"]
"""What a frame model gives for a batch, by name."""
Loss = Callable[["Tensor", "Tensor"], "Tensor"]
"""A function from [B, classes] logits and targets to one number. Unknown targets are NaN."""


@dataclass(frozen=True, eq=False)
class Values:
    """One video's predictions of an output, with a row for each frame. A row of zeros says nothing."""

    classes: Classes
    rows: np.ndarray

    def only(self, shown: np.ndarray) -> Values:
        """Return a copy with zeros in every row that is not shown."""
        return Values(self.classes, (shown * self.rows.T).T)


@dataclass(frozen=True)
class Context:
    """What an output may use, beside the frame model's values, to compute its predictions for T frames."""

    vocabulary: Vocabulary
    triplets: Tensor
    """The model's final probabilities, as [T, triplets]."""
    lit: Tensor
    """A [T] mask that is false for each black frame."""


class Output:
    name: str
    """The output's name in recipes, loss terms, live results and exports."""
    has_rows = True
    """Whether the frame model's linear head has a row for each of this output's classes."""

    @property
    def folder(self) -> str:
        """The name of this output's folder within a predictions folder."""
        return self.name

    @property
    def score_name(self) -> str:
        """This output's key in an evaluation."""
        return self.name

    # Labels and training.

    def classes(self, datasets: Sequence[Dataset]) -> Classes:
        """Return the classes to learn, or none if no dataset labels them. The first dataset gives the triplets."""
        raise NotImplementedError

    def targets(self, dataset: Dataset, video: Video, classes: Classes, vocabulary: Vocabulary) -> np.ndarray:
        """Return [labelled frames, ...] targets from 0 to 1, with NaN where unknown. `vocabulary` is the model's."""
        raise NotImplementedError

    def augmented(self, targets: np.ndarray, views: Views) -> np.ndarray:
        """Return a batch's targets, adjusted to how augmentation has moved its pictures."""
        return targets

    def loss(self, encoded: Encoded, targets: Tensor, classification: Loss) -> Tensor:
        """Return this output's loss on a batch. `classification` is the recipe's loss function."""
        return classification(encoded[self.name], targets)

    # Prediction.

    def finish(self, members: Sequence[Tensor], context: Context) -> Tensor:
        """Combine the ensemble members' values for T frames into the model's predictions."""
        return sum(each.sigmoid() for each in members) / len(members) * context.lit[:, None]

    def now(self, values: Values) -> Any:
        """Return the first row as JSON values, for a live result."""
        return {name: round(float(value), 4) for name, value in zip(values.classes, values.rows[0], strict=True)}

    def gap(self, row: np.ndarray, other: np.ndarray) -> float:
        """Return how far apart two runtimes' values for a frame are."""
        return float(np.abs(row - other).max())

    def runs(self, values: Values) -> np.ndarray | None:
        """Return a [T, classes] mask of the classes in progress, or None if the output has no place on a timeline."""
        return values.rows >= 0.5

    def titles(self, classes: Classes) -> Classes:
        """Return the names that the classes go by among actions, on a timeline and in a search."""
        return tuple(f"{self.name}/{each}" for each in classes)

    # Files and scores.

    def write(self, path: Path, frames: np.ndarray, times: np.ndarray, values: Values) -> None:
        write_numbers(path, frames, times, values.classes, values.rows)

    def read(self, path: Path, frames: np.ndarray) -> Values:
        """Read the rows of these rising frame ids from the output's file."""
        table = read_grid(path)
        header, grid = table.header, table.numbers()
        names = [class_key(name) for name in header or []]
        if "frame" not in names or not np.isfinite(grid).all():
            raise TercetError(
                f"{path}: expected the columns frame, time_s and one for each class, with finite numbers."
            )
        _, found, rows = np.intersect1d(frames, frame_ids(path, grid[:, names.index("frame")]), return_indices=True)
        if len(found) < len(frames):
            raise TercetError(f"{path}: lacks {len(frames) - len(found)} of the frames that its video's scores have.")
        columns = [column for column, name in enumerate(names) if name not in ("frame", "times", "time")]
        return Values(tuple((header or [])[column] for column in columns), grid[rows][:, columns])

    def score(self, dataset: Dataset, predicted: Mapping[Video, Values]) -> dict[str, Any] | None:
        """Return metrics by name, from a row for each labelled frame, or None if the dataset lacks these labels."""
        ap = partial_ap(
            (self.targets(dataset, video, values.classes, dataset.vocabulary), values.rows)
            for video, values in predicted.items()
        )
        return None if ap is None else {"ap": 100 * ap}

    def summary(self, figures: dict[str, Any]) -> str:
        """Describe the metrics that `score` returned, in a sentence."""
        return f"{self.score_name.capitalize()}: AP {figures['ap']:.1f}%."
