import itertools
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import SMALL

from tercet.data.dataset import Dataset, Video
from tercet.models.temporal import State
from tercet.outputs import phase
from tercet.outputs.base import Context, Learned, Values

NAMES = "a", "b", "c"


def dataset_of(*phases, names=NAMES, fps=1):
    videos = [Video("", np.arange(len(p)), np.zeros((len(p), len(SMALL)), bool), phases=np.array(p)) for p in phases]
    return Dataset(Path(), "", SMALL, fps, videos, names)


def decoded(logits, frames, learned, state=None, fps=1, lit=None):
    lit = torch.ones(len(frames), dtype=bool) if lit is None else lit
    context = Context(learned, SMALL, logits, torch.as_tensor(frames), fps, lit)
    return phase.Phase().finish([logits], context, state or State.empty((1, 3), "cpu"))


@pytest.mark.parametrize("seed", range(3))
def test_decoding_is_the_sum_over_every_path_so_far(seed):
    torch.manual_seed(seed)
    logits, rates, frames = 4 * torch.randn(5, 3), torch.rand(3, 3) * (1 - torch.eye(3)) / 3, [0, 1, 2, 7, 8]
    learned, shares = Learned(classes=NAMES, parameters={"rates": rates.tolist()}), logits.sigmoid()
    shares, gaps = shares / shares.sum(1, keepdim=True), np.diff([-1, *frames]) / 2
    expected = torch.zeros(5, 3)
    for length in range(1, 6):
        for path in itertools.product(range(3), repeat=length + 1):
            weight = 1.0
            for frame, (old, new) in enumerate(itertools.pairwise(path)):
                stays = math.exp(-gaps[frame] * rates[old].sum())
                weight *= stays if old == new else (1 - stays) * rates[old, new] / rates[old].sum()
                weight *= max(shares[frame, new], math.exp(phase.LEAST_LOG)) ** min(
                    phase.EVIDENCE_PER_S * gaps[frame], 1
                )
            expected[length - 1, path[-1]] += weight
    torch.testing.assert_close(decoded(logits, frames, learned, fps=2), expected / expected.sum(1, keepdim=True))
    state = State.empty((1, 3), "cpu")
    stepped = [decoded(logits[[row]], [frame], learned, state, 2) for row, frame in enumerate(frames)]
    torch.testing.assert_close(torch.cat(stepped), decoded(logits, frames, learned, fps=2))


def test_flicker_goes_and_black_frames_say_nothing():
    true, random = np.repeat([0, 1, 2], 200), np.random.default_rng(0)
    noisy = np.where(random.random(600) < 0.2, random.integers(0, 3, 600), true)
    learned = Learned(classes=NAMES, parameters=phase.Phase().fit([dataset_of(true)], NAMES))
    logits, lit = 10 * torch.eye(3)[noisy] - 5, torch.ones(600, dtype=bool)
    logits[50:100], lit[50:100] = torch.tensor([-5.0, 5, -5]), False
    found = decoded(logits, np.arange(600), learned, lit=lit).argmax(1).numpy()
    assert (found == true).mean() > 0.95 and np.count_nonzero(np.diff(found)) <= 4 and not found[50:100].any()


def test_rates_are_changes_for_each_second_in_a_phase(monkeypatch):
    monkeypatch.setattr(phase, "_PRIOR_CHANGES", 0.0)
    monkeypatch.setattr(phase, "_PRIOR_S", 1e-9)
    other = dataset_of([1] * 8 + [0] * 2, names=("C", "B"), fps=2)
    rates = phase.Phase().fit([dataset_of([0] * 5 + [-1] * 5 + [1] * 4 + [0]), other], NAMES)["rates"]
    np.testing.assert_allclose(rates, [[0, 1 / 10, 0], [1 / 8, 0, 1 / 8], [0, 0, 0]])


def test_scores_by_hand():
    dataset = dataset_of([0, 0, 1, 1, -1], [2, 2], names=("A", "b", "unheard of"))
    predicted = {
        video: Values(NAMES, np.eye(3)[own])
        for video, own in zip(dataset.videos, ([0, 1, 1, 1, 2], [2, 0]), strict=True)
    }
    expected = {"accuracy": 100 * (3 / 4) / 2, "jaccard": 100 * (1 / 2 + 2 / 3) / 4, "segments": 4, "true_segments": 3}
    assert phase.Phase().score(dataset, predicted) == pytest.approx(expected)
    assert np.isnan(phase.Phase().targets(dataset, dataset.videos[1], NAMES, SMALL)).all()
