"""The sampler, which chooses the labelled frames that an epoch trains on."""

import numpy as np


class Sampler:
    """Takes frames in a random order, each once. A subclass overrides `rows`."""

    def __init__(self, labels: np.ndarray) -> None:
        """Keep `labels`, the [frames, triplets] boolean labels of the main dataset's training frames."""
        self.labels = labels

    def rows(self, count: int, random: np.random.Generator) -> np.ndarray:
        """Return `count` indices into `labels`. Draw them with `random` alone, so that a run repeats and resumes."""
        return random.permutation(len(self.labels))[:count]
