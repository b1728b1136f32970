import json

import numpy as np
import pytest
from helpers import SMALL, command, write_labels, write_predictions
from sklearn.metrics import precision_recall_fscore_support

import tercet


@pytest.mark.parametrize("seed", range(3))
def test_the_figures_are_those_of_what_find_gives(tmp_path, seed):
    random, tables, true, shown = np.random.default_rng(seed), {}, [], []
    for name in "ab":
        labels, frames = np.repeat(random.random((40, 5)) < 0.3, 5, axis=0), np.flatnonzero(random.random(200) < 0.8)
        write_labels(tmp_path / "data", name, frames, labels[frames])
        tables[name] = np.arange(200), 0.01 + 0.1 * labels + 0.3 * np.repeat(random.random((50, 5)) ** 3, 4, axis=0)
    folder = write_predictions(tmp_path / "p", tables, calibrated=True)
    found = tercet.find("*", folder)
    assert any("?" in each.action for each in found)
    for video in tercet.load_dataset(tmp_path / "data").videos:
        for frame, row in zip(video.frames, video.labels, strict=True):
            now = [each.action for each in found if each.video == video.name and each.start <= frame < each.end]
            true.append([*row, row[:2].any(), row[2:].any()])
            instruments = [any(action.startswith(f"{each}/") for action in now) for each in ("grasper", "hook")]
            shown.append([name in now for name in SMALL.names] + instruments)
    events = tercet.evaluate(folder, tmp_path / "data").events
    for ours, columns in ((events, slice(5)), (events.instruments, slice(5, 7)), (events.per_instrument["hook"], 6)):
        flat = (np.array(each)[:, columns].ravel() for each in (true, shown))
        expected = precision_recall_fscore_support(*flat, average="binary")[:3]
        assert (ours.precision, ours.recall, ours.f1) == pytest.approx(expected)


@pytest.fixture
def by_hand(tmp_path):
    """One action is found late, one in two pieces, and one under way when the labels begin. The grasper is missed."""
    labels, scores = np.zeros((300, 5), bool), np.full((300, 5), 0.01)
    labels[:40, 2] = labels[100:140, 2] = labels[200:240, 2] = labels[50:90, 0] = True
    scores[9:40, 2] = scores[103:141, 2] = scores[199:220, 2] = scores[225:240, 2] = 0.9
    write_labels(tmp_path / "data", "a", np.arange(300), labels)
    return write_predictions(tmp_path / "p", {"a": (np.arange(300), scores)}), tmp_path / "data"


def test_timing_and_sentences_by_hand(by_hand):
    result = tercet.evaluate(*by_hand)
    events = result.events
    assert (events.actions, events.found, events.onset_error_s, events.duration_error_s) == (4, 3, 2, 3)
    assert result.verdict == [
        "It shows 64% of the time of the labelled actions, and 98% of what it shows is right.",
        "It finds 3 of the 4 actions, and is typically out in their start by 2 s and length by 3 s.",
        "Trust it to find these instruments: hook.",
        "Trust it to find these actions: hook/cut/duct.",
        "It misses most of the time of these instruments, so a gap is no proof: grasper.",
    ]


def test_the_command_fits_one_screen_and_has_the_rest_on_request(by_hand):
    arguments = "evaluate", by_hand[0], "--labels", by_hand[1]
    brief, detailed = command(*arguments).stdout, command(*arguments, "--details").stdout
    assert len(brief.splitlines()) <= 24 and "Trust it" in brief and "hook/cut/liver" not in brief
    assert "hook/cut/liver" in detailed and "Calibration" in detailed
    assert json.loads(command(*arguments, "--json").stdout)["events"]["recall"] == pytest.approx(103 / 160)


def test_scores_that_are_not_probabilities_have_no_timeline(by_hand, tmp_path):
    folder = write_predictions(tmp_path / "logits", {"a": (np.arange(300), np.full((300, 5), -2.0))})
    result = tercet.evaluate(folder, by_hand[1])
    assert result.events is None and not result.verdict
