"""The tables of a sweep."""

import csv

import numpy as np
import pytest
from scipy.stats import ttest_rel

from tercet.vocabulary import COMPONENTS
from tercet.workflows.sweep_results import Outcome, Sweep


def sweep_of(folder, aps):
    """`aps` is [points, seeds, folds]. Head classes score twice as much, and there is no tail class."""
    outcomes = [
        Outcome(f"point {point}", seed, fold + 1, dict.fromkeys(COMPONENTS, ap), None, folder, {"head": 2 * ap})
        for (point, seed, fold), ap in np.ndenumerate(aps)
    ]
    return Sweep(folder, outcomes)


@pytest.mark.parametrize(("seeds", "folds"), [(5, 1), (3, 4), (1, 5)])
def test_a_gain_has_the_interval_of_a_paired_t_test(tmp_path, seeds, folds):
    aps = np.random.default_rng(seeds).uniform(20, 40, (3, seeds, folds))
    result, samples = sweep_of(tmp_path, aps), aps.mean(axis=2 if seeds > 1 else 1)
    for point in (1, 2):
        expected = (samples[point] - samples[0]).mean(), *ttest_rel(samples[point], samples[0]).confidence_interval()
        assert result.differences("ivt")[f"point {point}"] == pytest.approx(expected)
        assert result.differences("head")[f"point {point}"] == pytest.approx(2 * np.array(expected))
    assert not result.differences("tail")


def test_one_run_has_no_interval_and_the_files_have_head_and_tail(tmp_path):
    sweep_of(tmp_path, np.array([[[20.0]], [[30.0]]])).write()
    assert "+" not in (tmp_path / "results.md").read_text()
    result = sweep_of(tmp_path, np.array([[[20.0], [24.0]], [[23.0], [27.0]]]))
    assert result.paired_table()[2][:3] == ["point 1", "25.0 ± 2.8", "+3.0 [+3.0, +3.0]"]
    result.write()
    last = list(csv.DictReader((tmp_path / "results.csv").read_text(encoding="utf-8-sig").splitlines()))[-1]
    assert (last["ivt"], last["head"], last["tail"]) == ("27.0", "54.0", "")
