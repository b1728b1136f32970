import json

import numpy as np
import pytest
import scipy.stats
from helpers import SMALL, command, write_labels, write_predictions
from sklearn.metrics import average_precision_score

import tercet
from tercet import TercetError
from tercet.evaluation import layout
from tercet.evaluation.compare import difference, summarise
from tercet.evaluation.protocols import PROTOCOLS, ComponentAP, component_ap
from tercet.evaluation.uncertainty import interval, resample, video_variance
from tercet.metrics import average_precision, top_k_hits
from tercet.vocabulary import Vocabulary


def test_the_reference_values(real):
    def scores(protocol):
        result = tercet.evaluate(
            real / "cholect50-predictions", real / "cholect50-labels", protocol=protocol, overlap=True
        )
        assert len(result.not_scored) == 7 and result.protocol == protocol
        return [round(value, 4) for value in result.mean_ap.values()]

    assert scores("official") == [66.0991, 42.8169, 28.0116, 22.6923, 21.6045, 17.2528]
    assert (scores("challenge")[-1], scores("pooled")[-1]) == (18.7196, 17.0121)
    with pytest.raises(TercetError, match="3 labelled frames have no prediction"):
        tercet.evaluate(real / "cholect50-predictions", real / "cholect50-labels")


@pytest.mark.parametrize("seed", range(40))
def test_ap_agrees_with_scikit_learn_ties_included(seed):
    random = np.random.default_rng(seed)
    shape = random.integers(1, 60), 4
    labels, scores = (
        random.random(shape) < random.random(4) ** 2,
        random.normal(size=shape).round(random.integers(0, 3)),
    )
    expected = [average_precision_score(y, s) if y.any() else np.nan for y, s in zip(labels.T, scores.T, strict=True)]
    np.testing.assert_allclose(average_precision(labels, scores), expected, rtol=1e-12)


def test_top_k_is_the_mean_over_ways_of_breaking_ties():
    random = np.random.default_rng(0)
    labels, scores = random.random((30, 6)) < 0.3, random.integers(0, 3, (30, 6)).astype(float)
    orders = np.argsort(-(scores + random.random((2000, 30, 6)) / 2), axis=2)[..., :2]
    assert top_k_hits(labels, scores, 2) == pytest.approx(labels[np.arange(30)[:, None], orders].sum() / 2000, abs=0.15)


def random_videos(shares):
    random = np.random.default_rng(1)
    labels = [random.random((12, 5)) < shares for _ in range(6)]
    return labels, [(random.random((12, 5)) + y / 3).round(1) for y in labels]


def test_a_pooled_resample_scores_as_the_repeated_videos_would():
    (labels, scores), weights = random_videos([0.5, 0.2, 0.05, 0.02, 0.1]), resample(6, 100)[:20]

    def pooled(videos):
        return component_ap("ivt", SMALL, [labels[n] for n in videos], [scores[n] for n in videos], PROTOCOLS["pooled"])

    whole, literal = pooled(range(6)), [pooled(np.repeat(range(6), row.astype(int))).mean for row in weights]
    np.testing.assert_allclose(whole.mean + whole.resampled(weights), literal, rtol=1e-5)


def test_where_every_video_has_every_class_the_interval_is_students():
    labels, scores = random_videos(0.6)
    ap = component_ap("ivt", SMALL, labels, scores, PROTOCOLS["official"])
    expected = scipy.stats.ttest_1samp(100 * ap.per_video.mean(axis=1), 0).confidence_interval()
    assert interval(ap.mean, [video_variance(ap.resampled(resample(6, 50_000)), 6)]) == pytest.approx(
        expected, abs=0.05
    )


def test_equal_models_are_seldom_called_different_although_most_classes_are_rare():
    random, weights, verdicts = np.random.default_rng(0), resample(9, 300), []
    for _ in range(300):
        labels = list(random.random((9, 10, 12)) < 0.1 / np.arange(1, 13))
        pair = [
            ComponentAP(tuple("abcdefghijkl"), labels, list(labels + random.normal(size=(9, 10, 12))), False)
            for _ in "ab"
        ]
        one, other = ([summarise({"ivt": ap}, weights)] for ap in pair)
        verdicts.append(difference("", one, "", other, 9).different)
    assert 0.01 < np.mean(verdicts) < 0.08


def make(tmp_path, videos=6, noises=(0.5,), **card):
    """Labels, and for each noise level a predictions folder. The last class never occurs."""
    random = np.random.default_rng(0)
    truth = {f"v{n}": random.random((40, 5)) < [0.5, 0.3, 0.2, 0.1, 0] for n in range(videos)}
    for name, labels in truth.items():
        write_labels(tmp_path / "data", name, range(40), labels)
    for number, noise in enumerate(noises):
        tables = {
            k: (range(40), 1 / (1 + np.exp(1 - 2 * y - random.normal(0, 2 * noise, y.shape)))) for k, y in truth.items()
        }
        write_predictions(tmp_path / f"p{number}", tables, **card)
    return tmp_path / "p0", tmp_path / "data"


def test_a_class_with_no_positives_is_shown_as_such(tmp_path):
    predictions, data = make(tmp_path, noises=[0])
    result = json.loads(command("evaluate", predictions, "--labels", data, "--json").stdout)
    assert result["mean_ap"] == dict.fromkeys(["i", "v", "t", "iv", "it", "ivt"], 100)
    assert result["per_class"]["ivt"]["hook/null_verb/null_target"] == {"ap": None, "frames": 0, "videos": 0}
    text = command("evaluate", predictions, "--labels", data, "--details").stdout
    assert "no positives" in text and "Protocol official" in text


def test_other_layouts_of_the_same_scores(tmp_path):
    predictions, data = make(tmp_path, videos=1)
    expected, text = tercet.evaluate(predictions, data).mean_ap, (predictions / "v0.csv").read_text()
    rows = [line.split(",") for line in text.splitlines()]
    challenge = {f"{int(row[0]):06}": {"recognition": [list(map(float, row[2:]))]} for row in rows[1:]}
    for number, (name, content) in enumerate(
        [
            (
                "V0.CSV",
                "\ufeffScores\n\n" + text.upper().replace("TIME_S", "Time (s)").replace(",", ";").replace(".", ","),
            ),
            ("v0.csv", "\n".join(",".join(row[::-1]) for row in [rows[0], *rows[:0:-1]])),
            ("v0.txt", "\n".join(" ".join([row[0], *row[2:]]) for row in rows[1:])),
            ("v0.json", json.dumps(challenge)),
        ]
    ):
        (folder := tmp_path / f"other{number}").mkdir()
        (folder / name).write_text(content, encoding="utf-8")
        assert tercet.evaluate(folder, data).mean_ap == expected, name


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\n7,7,", "\n7,3.5,", "frame 7 at 3.5 s"),
        ("\n7,7,", "\n6,6,", "frame 6 appears twice"),
        ("\n7,7,", "\n7,nan,", "NaN"),
        ("\n7,7,", "\n77,77,", "1 labelled frames have no prediction"),
        ("hook/cut/duct", "hook/cut/artery", "no column for hook/cut/duct"),
    ],
)
def test_predictions_that_would_mislead_are_refused(tmp_path, old, new, message):
    predictions, data = make(tmp_path, videos=1)
    (predictions / "v0.csv").write_text((predictions / "v0.csv").read_text().replace(old, new))
    with pytest.raises(TercetError, match=message):
        tercet.evaluate(predictions, data)


def test_head_tail_and_unseen_and_too_few_videos(tmp_path):
    result = tercet.evaluate(*make(tmp_path, videos=3, training_frames=100, class_frames=[50, 12, 11, 0, 3]))
    aps = [each.ap for each in result.per_class["ivt"].values()]
    found = {name: (group.ap, group.classes) for name, group in result.by_frequency.items()}
    assert found == {"head": (pytest.approx(np.mean(aps[:2])), 2), "tail": (aps[2], 1), "unseen": (aps[3], 1)}
    assert result.intervals is None and "5 or more videos" in result.notes[-1]


def test_wrong_parts_and_calibration_on_a_worked_example(tmp_path):
    write_labels(tmp_path / "data", "v", range(4), np.eye(5)[[2, 2, 1, 0]])
    scores = 0.85 * np.eye(5)[[2, 3, 2, 0]] * [[1], [1], [1], [0]]
    result = tercet.evaluate(write_predictions(tmp_path / "p", {"v": (range(4), scores)}), tmp_path / "data")
    assert result.wrong_parts == {"found": 1, "target": 1, "instrument and verb": 1, "no guess": 1}
    assert result.calibration.error == pytest.approx((3 + abs(3 * 0.85 - 1)) / 20)
    assert result.calibration.brier == pytest.approx((0.15**2 + 2 * 0.85**2 + 3) / 20)


def test_a_model_with_other_classes_is_matched_by_name(tmp_path):
    write_labels(tmp_path / "data", "v", range(4), np.eye(5)[[0, 1, 2, 2]])
    theirs = Vocabulary.of([SMALL.triplets[2], ("clipper", "clip", "duct"), SMALL.triplets[0]])
    predictions = write_predictions(tmp_path / "p", {"v": (range(4), np.eye(3)[[2, 1, 0, 0]])}, theirs)
    result = tercet.evaluate(predictions, tmp_path / "data")
    assert [each.ap for each in result.per_class["ivt"].values()] == [100, 25, 100, None, None, None]
    assert "lacks 3 labelled classes" in result.notes[0]


def test_compare_finds_a_real_gap_and_not_a_false_one(tmp_path):
    _, data = make(tmp_path, videos=8, noises=[1, 1, 1, 0.4, 0.4])
    result = tercet.compare([f"a={tmp_path}/p[01]", f"b={tmp_path}/p3,{tmp_path}/p4", tmp_path / "p2"], data)
    better, same = result.differences
    assert (better.different, same.different) == (True, False)
    alone = [tercet.evaluate(tmp_path / f"p{n}", data).mean_ap["ivt"] for n in range(5)]
    assert better.mean_ap["ivt"] == pytest.approx(np.mean(alone[3:]) - np.mean(alone[:2]))
    assert result.methods[0].seed_deviation["ivt"] == pytest.approx(np.std(alone[:2], ddof=1))
    changes = [abs(each.ap - each.reference_ap) for each in better.moved_most]
    assert changes == sorted(changes, reverse=True) and len(changes) == 4


def test_seeds_that_disagree_widen_the_interval(tmp_path):
    _, data = make(tmp_path, videos=8, noises=[1, 0.1, 3, 0.3])
    result = tercet.compare({"one": tmp_path / "p0", "erratic": [tmp_path / f"p{n}" for n in (1, 2, 3)]}, data)
    assert result.differences[0].mean_ap["ivt"] > 5 and result.differences[0].different is False


def test_compare_needs_the_same_frames(tmp_path):
    first, data = make(tmp_path, noises=[1, 1])
    (tmp_path / "p1/v0.csv").unlink()
    with pytest.raises(TercetError, match="do not both have v0"):
        tercet.compare([first, tmp_path / "p1"], data)
    (first / "v1.csv").write_text("".join((first / "v1.csv").read_text().splitlines(keepends=True)[:-2]))
    assert tercet.compare([first, tmp_path / "p1"], data, overlap=True).frames == 5 * 40 - 2


def test_names_stay_text_in_every_output(tmp_path):
    first, data = make(tmp_path, noises=[1, 1])
    result = tercet.compare({"=1+1": first, r"<b>|\input{x}_%": tmp_path / "p1"}, data)
    rows = layout.comparison_rows(result)
    assert "\n'=1+1,i," in layout.comparison_csv(result)
    assert r"\<b\>\|\\input{x}\_%" in layout.markdown(rows)
    assert r"\textless{}b\textgreater{}\textbar{}\textbackslash{}input\{x\}\_\%" in layout.latex(rows)
    for style, mark in (
        ("table", "Moved most"),
        ("csv", "seed_deviation"),
        ("markdown", "|:---"),
        ("latex", "tabular"),
    ):
        assert mark in command("compare", first, tmp_path / "p1", "--labels", data, "--format", style).stdout
