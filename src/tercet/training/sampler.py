"""Which labelled frames an epoch trains on."""

import numpy as np


class Sampler:
    """Takes frames in a random order, each once. A subclass overrides `rows`."""

    def __init__(self, labels: np.ndarray) -> None:
        """`labels` is [frames, triplets] bool, of DATA's training frames."""
        self.labels = labels

    def rows(self, count: int, random: np.random.Generator) -> np.ndarray:
        """`count` indices into `labels`. Draw them with `random` alone, so that a run repeats and resumes."""
        return random.permutation(len(self.labels))[:count]
