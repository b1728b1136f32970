"""Self-distillation (Yamlahi et al., MICCAI 2025): a student's targets are the mean of its teachers' sigmoids."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field, PositiveInt

from tercet.data.dataset import Video
from tercet.errors import TercetError
from tercet.files import atomic
from tercet.training.settings import Settings
from tercet.vocabulary import Vocabulary

_PAPERS_BEST_TEACHER = 6 / 20


class DistillSettings(Settings):
    """The self-distillation settings. Epochs count from 1."""

    strategy: Literal["fct", "it", "iee", "iese"] = "iese"
    search: Literal["grid", "auto"] = "grid"
    """How to find the best teacher epoch: `grid` trains a student for each, and `auto` uses cheap linear students."""
    keep_students: bool = False
    """Whether to keep the weights of every student in the grid search."""
    radius: int = Field(3, ge=0)
    seeds: int = Field(3, ge=1, le=100)
    """How many teachers IESE trains."""
    from_epochs: tuple[PositiveInt, ...] | None = Field(None, min_length=1)
    """The teacher epochs to average, in place of a search."""
    teacher: dict[str, Any] = {}
    """The settings in which the teacher differs from the student."""

    @property
    def teachers(self) -> int:
        return self.seeds if self.strategy == "iese" else 1

    def region(self, best: int, epochs: int) -> tuple[int, ...]:
        radius = self.radius if self.strategy in ("iee", "iese") else 0
        return tuple(range(max(best - radius, 1), min(best + radius, epochs) + 1))

    def fixed_best(self, epochs: int) -> int:
        """Return the teacher epoch to use when there are no validation videos to choose one with."""
        return epochs if self.strategy == "fct" else max(round(_PAPERS_BEST_TEACHER * epochs), 1)


def soft_label_file(teacher: Path, epoch: int, role: str = "train") -> Path:
    return teacher / "soft-labels" / f"{role}-{epoch:03}.npz"


def _keys(videos: Sequence[Video]) -> dict[str, Any]:
    return {
        "video_names": np.array([video.name for video in videos]),
        "video": np.repeat(np.arange(len(videos), dtype=np.int32), [len(video.frames) for video in videos]),
        "frame": np.concatenate([video.frames for video in videos]),
    }


def write_soft_labels(path: Path, videos: Sequence[Video], probabilities: np.ndarray) -> None:
    with atomic(path) as partial:
        np.savez(partial, version=1, probabilities=probabilities, **_keys(videos))


def read_soft_labels(path: Path, videos: Sequence[Video]) -> np.ndarray:
    """Read the [frames, outputs] soft labels of these videos' frames, matched by video name and frame id."""
    with np.load(path) as stored:
        names, owners, frames = stored["video_names"], stored["video"], stored["frame"]
        chosen = []
        for video in videos:
            rows = np.flatnonzero((names == video.name)[owners])
            _, found, _ = np.intersect1d(frames[rows], video.frames, return_indices=True)
            if len(found) < len(video.frames):
                raise TercetError(
                    f"{path}: has no soft label for {len(video.frames) - len(found)} frames of {video.name}."
                )
            chosen.append(rows[found])
        return stored["probabilities"][np.concatenate(chosen)]


def mean_soft_labels(teachers: Sequence[Path], epochs: Sequence[int], videos: Sequence[Video]) -> np.ndarray:
    """Average the soft labels over teachers and epochs, one file at a time so that memory use does not grow."""
    total = sum(read_soft_labels(soft_label_file(teacher, epoch), videos) for teacher in teachers for epoch in epochs)
    return np.asarray(total) / (len(teachers) * len(epochs))


def completed(
    hard: Mapping[str, np.ndarray], taught: Mapping[str, np.ndarray], vocabulary: Vocabulary
) -> dict[str, np.ndarray]:
    """Return the triplet and part targets, with a teacher's probabilities filled in wherever they are unknown.

    The teacher's triplets are first made to agree with the parts that are known: they are divided by its own chance of
    a part that is there, and are 0 for one that is not. Where instruments are known, the other parts are then the
    sums of their triplets.
    """
    triplets, parts = taught["triplet"], {part: vocabulary.part(part) for part in vocabulary.parts}
    for part, component in parts.items():
        ratio = np.nan_to_num(hard[part] / taught[part].clip(min=1e-6), nan=1)
        triplets = (triplets * ratio[:, component.of_triplet]).clip(max=1)
    found = {"triplet": np.where(np.isnan(hard["triplet"]), triplets, hard["triplet"])}
    for part, component in parts.items():
        told = np.isfinite(hard[vocabulary.parts[0]]).any(axis=1, keepdims=True)
        own = np.where(told, component.total(found["triplet"]), taught[part])
        found[part] = np.where(np.isnan(hard[part]), own, hard[part])
    return found
