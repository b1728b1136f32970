import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import SMALL, TINY, phased_dataset
from scipy.special import expit

import tercet
from tercet.methods.counting import counted_readout
from tercet.models.backbone import frame_spec
from tercet.models.calibration import INSTRUMENT_CONTEXT, Calibration
from tercet.models.spec import MemberSpec, SmoothingSpec
from tercet.models.store import read_spec
from tercet.predictions.thresholds import trust

OWNERS = [0, 0, 1, 1, 1]
SPEC = MemberSpec(frame=frame_spec("test_resnet", 32), smoothing=SmoothingSpec(), calibrated=True)


@pytest.mark.parametrize(("seed", "shift"), [(0, 0), (1, 0), (2, -25)])
def test_a_triplet_is_its_instrument_times_its_chance_given_that_the_instrument_has_any(seed, shift):
    torch.manual_seed(seed)
    calibration, belief, logits = Calibration(SMALL, 3), torch.rand(1, 3).softmax(1), 3 * torch.randn(1, 7)
    for table in calibration.state_dict().values():
        table.uniform_(0.1, 0.9)
    logits[0, :5] += shift
    context, z, weights = (
        each.double().numpy() for each in ((belief @ calibration.expected)[0], logits[0], calibration.trust)
    )
    alone, expected = expit(weights * z[:5] + (1 - weights) * np.log(context[:5])), np.zeros(5)
    for instrument in range(2):
        own = [column for column in range(5) if OWNERS[column] == instrument]
        sets = [np.array(each) for each in itertools.product([False, True], repeat=len(own)) if any(each)]
        chances = np.array([np.where(each, alone[own], 1 - alone[own]).prod() for each in sets])
        lift = math.log(context[5 + instrument] / calibration.usual[5 + instrument])
        expected[own] = expit(z[5 + instrument] + INSTRUMENT_CONTEXT * lift) * (chances @ sets) / chances.sum()
    np.testing.assert_allclose(calibration(logits, belief)[0], expected, rtol=1e-3)

    seems, learned = expit(z[5:]), calibration.learned.numpy()
    likelihoods = [
        sum(
            (np.where(there, seems / learned, (1 - seems) / (1 - learned)) * np.where(there, row, 1 - row)).prod()
            for there in itertools.product([False, True], repeat=2)
        )
        for row in calibration.expected[:, 5:].numpy()
    ]
    np.testing.assert_allclose(calibration.evidence(logits)[0], np.log(likelihoods), atol=1e-5)


def test_two_sure_actions_of_one_instrument_both_stay_sure():
    assert Calibration(SMALL, 0)(torch.tensor([[9.0, 9, -9, -9, -9, 9, -9]]))[0].round(decimals=3).tolist() == [
        1,
        1,
        0,
        0,
        0,
    ]


def test_tables_count_only_what_is_labelled_and_trust_only_what_is_pictured(frames_data):
    data = tercet.load_dataset(frames_data)
    unknown = replace(data.videos[0], labels=np.zeros((24, 5), bool), partial={(None,) * 3: np.ones(24, bool)})
    labels_only = replace(data.videos[1], source=None)
    calibration = counted_readout(SPEC, [data, replace(data, videos=[unknown, labels_only])]).calibration
    labels = np.vstack([video.labels for video in [*data.videos, labels_only]])
    np.testing.assert_allclose(calibration.usual[:5], (labels.sum(0) + 0.5) / (len(labels) + 1), rtol=1e-6)
    np.testing.assert_allclose(calibration.trust, trust(1 + sum(v.labels.any(0) for v in data.videos)), rtol=1e-6)


def test_what_came_before_tells_the_phase_and_the_phase_tells_the_target():
    """The hook cuts the duct before the grasper comes, and is idle after it. The pictures cannot tell which."""
    true = np.repeat([1, 0, 2], 200)
    readout = counted_readout(SPEC.model_copy(update={"phases": ("a", "b", "c")}), [phased_dataset(*[true] * 12)])
    votes = torch.tensor(np.where(true[:, None] == 0, [3.0, -3, -6, -6, -6, 4, -4], [-6.0, -6, -1, -1, -1, -4, 4]))
    found = readout(votes.float(), None, torch.arange(600), 1, torch.ones(600, dtype=bool), readout.empty())
    assert (found["phase"].argmax(1).numpy() == true).mean() > 0.9
    assert found["triplet"][20:200, 2].min() > 0.6 and found["triplet"][440:, 4].min() > 0.6


def test_labels_without_pictures_give_a_model_phases_that_live_and_export_share(tmp_path, video_data):
    data = tercet.load_dataset(video_data)
    told = [replace(v, name=f"told {v.name}", source=None, phases=(v.frames > 11).astype(int)) for v in data.videos]
    more = replace(data, root=tmp_path / "told", videos=told, phases=("early", "late"))
    plain = replace(data, videos=[replace(video, phases=None) for video in data.videos], phases=())
    model = tercet.train(plain, tmp_path / "run", more=[more], set=TINY).model
    assert (
        read_spec(model).card.outputs == {"phase": ("early", "late")} and not read_spec(model).members[0].frame.outputs
    )
    phases = tercet.load(model).predict(data.videos[0].source).outputs["phase"].rows
    assert phases[-1, 1] > phases[0, 1] and tercet.export(model, tmp_path / "onnx").difference < 1e-3


def test_thresholds_come_from_out_of_fold_scores_wherever_there_are_two_videos(tmp_path, frames_data):
    data = tercet.load_dataset(frames_data)
    one, two = (
        read_spec(tercet.train(replace(data, videos=data.videos[:n]), tmp_path / str(n), set=TINY).model).card
        for n in (1, 2)
    )
    assert one.calibrated and one.thresholds is None
    assert (
        two.thresholds_from == "out-of-fold scores" and len(two.thresholds) == 5 and len(two.instrument_thresholds) == 2
    )


def test_an_out_of_fold_head_never_learns_from_the_frames_that_it_scores(tmp_path, frames_data, monkeypatch):
    from tercet.pipeline import out_of_fold

    data, fitted = tercet.load_dataset(frames_data), []
    for video, patient in zip(data.videos, "aabcde", strict=True):
        video.patient = patient
    monkeypatch.setattr(out_of_fold, "_ENOUGH_FRAMES", 60)
    monkeypatch.setattr(out_of_fold, "refit_head", lambda model, features, targets, *rest: fitted.append(targets))
    tercet.train(data, tmp_path, set=TINY | {"epochs": 1})
    folds = tercet.files.read_json(next(tmp_path.glob("stages/out-of-fold-*/stage.json")))["settings"]["folds"]
    scored = [video for video in data.videos if any(video.name in fold for fold in folds)]
    assert 2 < len(scored) < 6 and all(("case0" in fold) == ("case1" in fold) for fold in folds)
    for fold, targets in zip(folds, fitted, strict=True):
        np.testing.assert_array_equal(targets[:, :5], np.vstack([v.labels for v in scored if v.name not in fold]))
