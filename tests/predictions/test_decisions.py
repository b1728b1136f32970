import numpy as np
import pytest
from helpers import SMALL, write_predictions

import tercet
from tercet.predictions.decisions import Rules
from tercet.predictions.segments import active_frames
from tercet.predictions.thresholds import Thresholds, fit_thresholds, usual_instrument_thresholds
from tercet.vocabulary import Vocabulary

RULES = Rules(SMALL, Thresholds([0.5] * 5, [0.5, 0.5], ""))
SCORES = np.repeat(
    [[0, 0, 0.9, 0.05, 0], [0, 0, 0.29, 0.29, 0.1], [0.28, 0.28, 0.1, 0.1, 0.05], [0.01] * 5], 10, axis=0
)
SAID = [("hook/cut/duct", 0, 10), ("hook/cut/?", 10, 20), ("grasper/?/?", 20, 30)]


def test_it_says_as_much_as_is_known():
    found = RULES.segments("v", np.arange(40), SCORES, 1)
    assert [(each.action, each.start, each.end) for each in found] == SAID
    assert [each.confidence for each in found] == pytest.approx([0.9, 0.58, 0.56])


def test_a_stream_says_the_same():
    before = set()
    for frame, scores in enumerate(SCORES):
        actions, partial, before = RULES.now(scores, before)
        assert [*actions, *partial] == [name for name, start, end in SAID if start <= frame < end]
        assert not any("?" in name for name in actions)


@pytest.mark.parametrize("seed", range(5))
def test_an_instrument_is_named_at_one_level_at_a_time_and_no_triplet_changes(seed):
    random = np.random.default_rng(seed)
    frames, scores = np.flatnonzero(random.random(400) < 0.9), np.repeat(random.random((100, 5)) ** 2 * 0.6, 4, axis=0)
    found = RULES.segments("v", frames, scores[frames], 1)
    plain = Rules(SMALL, RULES.thresholds._replace(instruments=None)).segments("v", frames, scores[frames], 1)
    assert [each for each in found if "?" not in each.action] == plain != found
    for instrument in ("grasper", "hook"):
        levels = [[n for n in RULES.triplets if n.startswith(instrument) and n.count("?") == k] for k in range(3)]
        assert np.sum([active_frames(found, frames, 1, names).any(axis=1) for names in levels], axis=0).max() == 1


def test_vocabularies_of_fewer_parts_have_fewer_levels():
    pairs, verbs = Vocabulary.of([("cut", "a"), ("cut", "b")], ["verb", "target"]), Vocabulary.of([["cut"]], ["verb"])
    names = [[*Rules(each, Thresholds([0.5] * len(each), [0.5], "")).triplets] for each in (pairs, verbs)]
    assert names == [["cut/a", "cut/b", "cut/?"], ["cut"]]


def test_find_and_the_report_have_them_only_for_a_calibrated_model(tmp_path):
    tables, card = {"v": (np.arange(40), SCORES)}, {"thresholds": [0.5] * 5}
    folder = write_predictions(tmp_path / "p", tables, calibrated=True, instrument_thresholds=[0.5, 0.5], **card)
    for pattern, expected in {"hook": 2, "cut": 2, "hook/cut/*": 2, "duct": 1, "grasper": 1, "*": 3}.items():
        assert len(tercet.find(pattern, folder)) == expected
    (tmp_path / "not-videos/v.mp4").unlink()
    tercet.report(folder, tmp_path / "r")
    assert "v,hook/cut/?,10" in (tmp_path / "r/segments.csv").read_text()
    assert len(tercet.find("*", write_predictions(tmp_path / "plain", tables, **card))) == 1


def test_a_rare_instrument_has_a_lower_threshold_until_there_are_videos_to_fit_one():
    shares = np.array([0, 0.02, 0.1, 0.5, 0.9, 1])
    odds = [0.4 / 0.6 * (share / (1 - share)) ** 0.4 for share in shares.clip(0.02, 0.98)]
    usual = usual_instrument_thresholds(shares)
    assert usual == pytest.approx([each / (1 + each) for each in odds])
    labels = np.arange(200)[:, None] < [20, 100]
    scores = np.where(labels, 0.9, 0.3)
    few, many = (fit_thresholds([labels] * n, [scores] * n, usual[2:4]) for n in (1, 60))
    assert few == pytest.approx(usual[2:4], abs=0.03) and few[0] < 0.25 and many == pytest.approx([0.6, 0.6], abs=0.01)
