import numpy as np
import pytest
from helpers import SMALL, phased_dataset

from tercet.outputs import phase
from tercet.outputs.base import Values

NAMES = "a", "b", "c"


def test_scores_by_hand():
    dataset = phased_dataset([0, 0, 1, 1, -1], [2, 2], names=("A", "b", "unheard of"))
    predicted = {
        video: Values(NAMES, np.eye(3)[own])
        for video, own in zip(dataset.videos, ([0, 1, 1, 1, 2], [2, 0]), strict=True)
    }
    expected = {"accuracy": 100 * (3 / 4) / 2, "jaccard": 100 * (1 / 2 + 2 / 3) / 4, "segments": 4, "true_segments": 3}
    assert phase.Phase().score(dataset, predicted) == pytest.approx(expected)
    assert np.isnan(phase.Phase().targets(dataset, dataset.videos[1], NAMES, SMALL)).all()
