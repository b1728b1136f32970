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
    return phase.Phase().finish([logits], context, state or State.empty((1, 3 * phase.STEPS), "cpu"))


@pytest.mark.parametrize("seed", range(3))
def test_decoding_is_the_sum_over_every_path_so_far(seed, monkeypatch):
    monkeypatch.setattr(phase, "STEPS", 2)
    monkeypatch.setattr(phase, "SURPRISE_PER_S", 0.01)
    torch.manual_seed(seed)
    logits, rates, frames = 4 * torch.randn(4, 3), torch.rand(3, 3) * (1 - torch.eye(3)) / 3, [0, 1, 7, 8]
    learned, shares = Learned(classes=NAMES, parameters={"rates": rates.tolist()}), logits.sigmoid()
    shares, gaps, rates = (shares / shares.sum(1, keepdim=True)).numpy(), np.diff([-1, *frames]) / 2, rates.numpy()

    def chance(old, new, gap):
        """From one (phase, step) to another."""
        stays, kept = math.exp(-2 * gap * rates[old[0]].sum()), math.exp(-(gap - 0.5) / phase.FORGETTING_S)
        ends = rates[old[0], new[0]] / rates[old[0]].sum() * (new[1] == 0)
        usual = stays if old == new else (1 - stays) * (ends if old[1] else new == (old[0], 1))
        return kept * usual + (1 - kept + 0.01 * gap) / 6

    expected = torch.zeros(4, 3)
    for length in range(1, 5):
        for path in itertools.product(itertools.product(range(3), range(2)), repeat=length + 1):
            weight = 1.0
            for gap, share, (old, new) in zip(gaps, shares, itertools.pairwise(path), strict=False):
                seen = max(share[new[0]], math.exp(phase.LEAST_LOG)) ** min(phase.EVIDENCE_PER_S * gap, 1)
                weight *= chance(old, new, gap) * seen
            expected[length - 1, path[-1][0]] += weight
    expected /= expected.sum(1, keepdim=True)
    torch.testing.assert_close(decoded(logits, frames, learned, fps=2), expected, atol=1e-4, rtol=1e-3)
    state = State.empty((1, 3 * phase.STEPS), "cpu")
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


def test_a_change_that_no_label_showed_is_followed_all_the_same():
    learned = Learned(classes=NAMES, parameters=phase.Phase().fit([dataset_of([0] * 50)], NAMES))
    true = np.repeat([2, 1, 0], 30)
    found = decoded(10 * torch.eye(3)[true] - 5, np.arange(90) + 600 * (true == 0), learned).argmax(1).numpy()
    assert (found[:30] == 2).all() and (found[42:60] == 1).all() and (found[60:] == 0).all()


def test_rates_are_changes_for_each_second_in_a_phase(monkeypatch):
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
