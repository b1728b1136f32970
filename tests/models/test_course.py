import itertools
import math

import numpy as np
import pytest
import torch
from helpers import phased_dataset
from scipy.linalg import expm

from tercet.methods import counting
from tercet.models import course as constants
from tercet.models.course import Course

NAMES = "a", "b", "c"


def counted(*datasets):
    counting.count_course(course := Course(3), datasets, NAMES)
    return course


def decoded(course, logits, frames, lit=None):
    lit = torch.ones(len(frames), dtype=bool) if lit is None else lit
    course.pictures.fill_(1)
    return course(logits, None, torch.as_tensor(frames), 1, lit, course.empty()).unflatten(1, (-1, 3)).sum(1).argmax(1)


@pytest.mark.parametrize("seed", range(3))
def test_decoding_is_the_sum_over_every_path_so_far(seed, monkeypatch):
    monkeypatch.setattr(constants, "STEPS", 2)
    monkeypatch.setattr(constants, "SURPRISE_PER_S", 0.01)
    torch.manual_seed(seed)
    course, frames, lit = Course(3), torch.tensor([0, 1, 30, 31]), torch.ones(4, dtype=bool)
    course.rates, course.starts = torch.rand(3, 3) * (1 - torch.eye(3)) / 3, torch.rand(3) / 3
    course.pictures.fill_(0.6)
    logits, instruments, rates = 4 * torch.randn(4, 3), 3 * torch.randn(4, 6), course.rates.numpy()
    states, gaps = list(itertools.product(range(2), range(3))), np.diff([-1, *frames]) / 2
    generator = np.full((6, 6), 0.01 / 6)
    for (old, (step, phase)), (new, (next_step, next_phase)) in itertools.product(enumerate(states), repeat=2):
        if (step, next_step, next_phase) == (0, 1, phase):
            generator[old, new] += 2 * rates[phase].sum()
        elif (step, next_step) == (1, 0):
            generator[old, new] += 2 * rates[phase, next_phase]
    moves = [expm((generator - np.diag(generator.sum(1))) * gap) for gap in gaps]

    def seen(row, state):
        share = float(logits[row, states[state][1]].sigmoid() / logits[row].sigmoid().sum())
        likelihood = float((instruments[row, state] - instruments[row].max()).exp())
        least = math.exp(constants.LEAST_LOG)
        pictures = max(share, least) ** (0.6 * min(constants.PICTURES_PER_S * gaps[row], 1))
        return pictures * max(likelihood, least) ** min(constants.INSTRUMENTS_PER_S * gaps[row], 1)

    start = np.append(course.starts, np.zeros(3)) + (1 - float(course.starts.sum())) / 6
    expected, evidence = np.zeros((4, 6)), [[seen(row, state) for state in range(6)] for row in range(4)]
    for length in range(1, 5):
        for path in itertools.product(range(6), repeat=length + 1):
            steps = (
                moves[row][old, new] * evidence[row][new] for row, (old, new) in enumerate(itertools.pairwise(path))
            )
            expected[length - 1, path[-1]] += start[path[0]] * math.prod(steps)
    whole, state = course(logits, instruments, frames, 2, lit, course.empty()), course.empty()
    np.testing.assert_allclose(whole, expected / expected.sum(1, keepdims=True), atol=2e-4)
    stepped = [course(logits[[n]], instruments[[n]], frames[[n]], 2, lit[[n]], state) for n in range(4)]
    torch.testing.assert_close(torch.cat(stepped), whole)


@pytest.mark.parametrize("seconds", [1 / 240, 1, 12 * 3600])
def test_any_gap_gives_probabilities(seconds):
    moves = counted(phased_dataset([0, 1] * 500 + [2] * 5000)).transitions(torch.tensor([float(seconds)]))[0]
    assert moves.min() > 0 and np.allclose(moves.sum(1), 1, atol=1e-2)


def test_flicker_goes_and_black_frames_say_nothing():
    true, random = np.repeat([0, 1, 2], 200), np.random.default_rng(0)
    noisy = np.where(random.random(600) < 0.2, random.integers(0, 3, 600), true)
    logits, lit = 10 * torch.eye(3)[noisy] - 5, torch.ones(600, dtype=bool)
    logits[50:100], lit[50:100] = torch.tensor([-5.0, 5, -5]), False
    found = decoded(counted(phased_dataset(true)), logits, np.arange(600), lit).numpy()
    assert (found == true).mean() > 0.95 and np.count_nonzero(np.diff(found)) <= 4 and not found[50:100].any()


def test_a_start_and_a_change_that_no_label_showed_are_followed_all_the_same():
    true = np.repeat([2, 1, 0], 30)
    found = decoded(counted(phased_dataset([0] * 50)), 10 * torch.eye(3)[true] - 5, np.arange(90) + 600 * (true == 0))
    assert (found[2:30] == 2).all() and (found[42:60] == 1).all() and (found[70:] == 0).all()


def test_rates_are_changes_for_each_second_in_a_phase(monkeypatch):
    monkeypatch.setattr(counting, "_PRIOR_S", 1e-9)
    other = phased_dataset([1] * 8 + [0] * 2, names=("C", "B"), fps=2)
    course = counted(phased_dataset([0] * 5 + [-1] * 5 + [1] * 4 + [0]), other)
    np.testing.assert_allclose(course.rates, [[0, 1 / 10, 0], [1 / 8, 0, 1 / 8], [0, 0, 0]])
    np.testing.assert_allclose(course.starts, [1 / 3, 1 / 3, 0])
