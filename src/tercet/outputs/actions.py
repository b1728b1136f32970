"""Triplets and their parts, which every model has. `predictions/` and `evaluation/` are built around them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tercet.data.dataset import Dataset, Video
from tercet.data.translation import part_targets, triplet_targets
from tercet.outputs.base import Classes, Output
from tercet.vocabulary import Vocabulary


class Triplets(Output):
    name = "triplet"

    def classes(self, datasets: Sequence[Dataset]) -> Classes:
        return datasets[0].vocabulary.names

    def targets(self, dataset: Dataset, video: Video, classes: Classes, vocabulary: Vocabulary) -> np.ndarray:
        return triplet_targets(video, dataset.vocabulary, vocabulary)


@dataclass(eq=False)
class Part(Output):
    name: str

    def classes(self, datasets: Sequence[Dataset]) -> Classes:
        return datasets[0].vocabulary.part(self.name).names

    def targets(self, dataset: Dataset, video: Video, classes: Classes, vocabulary: Vocabulary) -> np.ndarray:
        return part_targets(video, dataset.vocabulary, vocabulary, self.name)
