"""The phase of the operation: one of several at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tercet.data.dataset import NO_PHASE, Dataset, Video
from tercet.outputs.base import Classes, Context, Output, Values
from tercet.vocabulary import Vocabulary, class_key

if TYPE_CHECKING:
    from torch import Tensor


def phase_indices(dataset: Dataset, video: Video, classes: Classes) -> np.ndarray:
    """Return each labelled frame's phase as an index in `classes`: NO_PHASE for none, and len(classes) for another."""
    if video.phases is None:
        return np.full(len(video.frames), NO_PHASE)
    known = {class_key(name): index for index, name in enumerate(classes)}
    return np.array([*(known.get(class_key(name), len(classes)) for name in dataset.phases), NO_PHASE])[video.phases]


def labelled_phases(datasets: Sequence[Dataset], *, pictured: bool) -> Classes:
    """Return the phases of the first dataset that labels any. With `pictured`, only videos with pictures count."""
    videos = ((dataset, video) for dataset in datasets for video in dataset.videos if video.source or not pictured)
    return next(
        (dataset.phases for dataset, video in videos if video.phases is not None and video.phases.max() >= 0), ()
    )


def _changes(phases: np.ndarray) -> int:
    return int(np.count_nonzero(np.diff(phases)))


class Phase(Output):
    name = "phase"
    folder = "phases"

    def classes(self, datasets: Sequence[Dataset]) -> Classes:
        return labelled_phases(datasets, pictured=True)

    def targets(self, dataset: Dataset, video: Video, classes: Classes, vocabulary: Vocabulary) -> np.ndarray:
        # A phase of another name may be one of these all the same, so it teaches nothing.
        return np.vstack([np.eye(len(classes)), np.full((2, len(classes)), np.nan)])[
            phase_indices(dataset, video, classes)
        ]

    def finish(self, members: Sequence[Tensor], context: Context) -> Tensor:
        """Average the members' values, which are probabilities that each member's `Course` has decoded."""
        return sum(members[1:], members[0]) / len(members)

    def now(self, values: Values) -> str | None:
        return values.classes[int(values.rows[0].argmax())] if values.rows[0].any() else None

    def runs(self, values: Values) -> np.ndarray:
        return np.eye(len(values.classes), dtype=bool)[values.rows.argmax(axis=1)] & (values.rows > 0)

    def score(self, dataset: Dataset, predicted: Mapping[Video, Values]) -> dict[str, Any] | None:
        """Return accuracy and Jaccard index in percent, as means over videos, and the total numbers of segments."""
        pairs = []
        for video, values in predicted.items():
            classes = (*values.classes, *dataset.phases)  # A phase that the model lacks is always missed.
            first = {class_key(name): index for index, name in reversed(list(enumerate(classes)))}
            if video.phases is not None and (known := video.phases != NO_PHASE).any():
                true = np.array([first[class_key(name)] for name in dataset.phases])[video.phases[known]]
                pairs.append((true, values.rows[known].argmax(axis=1)))
        if not pairs:
            return None
        jaccards = [
            np.mean([((true == n) & (ours == n)).sum() / ((true == n) | (ours == n)).sum() for n in np.unique(true)])
            for true, ours in pairs
        ]
        return {
            "accuracy": 100 * float(np.mean([np.mean(true == ours) for true, ours in pairs])),
            "jaccard": 100 * float(np.mean(jaccards)),
            "segments": sum(1 + _changes(ours) for _, ours in pairs),
            "true_segments": sum(1 + _changes(true) for true, _ in pairs),
        }

    def summary(self, figures: dict[str, Any]) -> str:
        return (
            "Phases: accuracy {accuracy:.1f}%, Jaccard index {jaccard:.1f}%, "
            "{segments} segments where the labels have {true_segments}."
        ).format(**figures)
