import numpy as np
import pytest
import torch
import yaml
from helpers import SMALL, TINY, command
from scipy.optimize import minimize
from scipy.special import expit, logit

import tercet
from tercet import TercetError
from tercet.methods.head_prior import refit_head
from tercet.models.backbone import frame_spec
from tercet.models.frame import FrameModel
from tercet.pipeline import estimate
from tercet.pipeline.recipe import load_recipe
from tercet.predictions.thresholds import CALIBRATED_THRESHOLD, fit_thresholds

UNSIZED = {"backbone": "test_resnet", "weights": "none", "image_size": 32}


def test_settings_follow_the_size_of_the_dataset():
    recipe = load_recipe("tercet")
    sizes = np.geomspace(1, 1e8, 60).astype(int).tolist()
    settled = [recipe.settled(frames) for frames in sizes]
    for name, direction in {"epochs": -1, "freeze": -1, "residual": 1, "batch_size": 1}.items():
        values = [direction * getattr(each, name) for each in settled]
        assert values == sorted(values) and values[0] < values[-1]
    clips, full = recipe.settled(848), recipe.settled(70_000)
    assert (clips.epochs, clips.batch_size, clips.freeze, clips.residual) == (12, 16, 0.55, 0.1)
    assert (full.epochs, full.batch_size, full.freeze, full.residual) == (12, 64, 0, 1)
    assert clips.head_prior and full.head_prior is None


def test_the_backbone_sets_the_rate_and_random_weights_are_never_frozen():
    convnext, resnet = (load_recipe("tercet", changes).settled(848) for changes in ({}, UNSIZED))
    rates = convnext.optimizer
    assert rates.lr < resnet.optimizer.lr == pytest.approx(rates.lr * rates.head_lr)
    assert resnet.freeze == resnet.drop_path == 0 < convnext.drop_path
    assert load_recipe("tercet", {"backbone": "densenet121"}).settled(848).drop_path == 0


def test_further_pictures_take_their_share_of_the_steps_and_add_none():
    assert [load_recipe("tercet").settled(848, mixed=mixed).epochs for mixed in (False, True)] == [12, 8]


def test_a_given_value_replaces_auto_and_a_printed_recipe_keeps_it(tmp_path):
    (tmp_path / "own.yaml").write_text("extends: tercet\nepochs: 3")
    settled = load_recipe(tmp_path / "own.yaml", UNSIZED | {"optimizer.lr": 0.5}).settled(50_000)
    assert (settled.epochs, settled.optimizer.lr, settled.batch_size) == (3, 0.5, 64)
    (tmp_path / "tercet.yaml").write_text(command("recipes", "tercet").stdout)
    assert yaml.safe_load((tmp_path / "tercet.yaml").read_text())["epochs"] == "auto"
    assert load_recipe(tmp_path / "tercet.yaml") == load_recipe("tercet")
    with pytest.raises(TercetError, match=r"image_size: .* found 'auto'"):
        load_recipe("tercet", ["image_size=auto"])


def test_a_run_prints_and_saves_what_it_chose_without_counting_test_frames(tmp_path, frames_data, capsys, monkeypatch):
    (split := tmp_path / "split.yaml").write_text("{train: [case0], validation: [case1], test: [case2]}")
    monkeypatch.setattr(estimate, "_pace", lambda *_: (1.0, 2.0))
    run = tercet.train(frames_data, tmp_path / "run", split=split, set=UNSIZED)
    said, model = capsys.readouterr().err, tercet.load(run.model, precision="fp32")
    assert (
        "set for 48 frames: epochs 50, batch_size 16, freeze 0.0, drop_path 0.0, residual 0.1, head_prior 0.7" in said
    )
    # 50 epochs of a batch of 16 at 3 s and 24 validation frames at 1 s, and then 48 frames' features.
    assert "about 61 minutes" in said
    assert model.card.recipe["name"] == "tercet" and model.card.recipe["epochs"] == 50 and model.card.causal
    assert len(model.network.members) == 1
    tercet.train(frames_data, tmp_path / "run", split=split, set=UNSIZED)
    assert "starting" not in (said := capsys.readouterr().err) and "minutes" not in said


@pytest.mark.parametrize("head_prior", [None, 0.7])
def test_thresholds_are_fitted_to_the_final_scores(tmp_path, frames_data, head_prior):
    (split := tmp_path / "split.yaml").write_text("{train: [case0], validation: [case1], test: [case2]}")
    changes = TINY | {"precision": "fp32", "head_prior": head_prior}
    model = tercet.load(tercet.train(frames_data, tmp_path / "run", split=split, set=changes).model, precision="fp32")
    scores, labels = model.predict(frames_data / "videos/case1"), tercet.load_dataset(frames_data)["case1"].labels
    expected = fit_thresholds([labels], [scores.probabilities], CALIBRATED_THRESHOLD)
    assert model.card.thresholds == pytest.approx(expected, abs=1e-4)


def test_a_finished_run_is_not_replaced_by_one_that_differs_in_smoothing(tmp_path, frames_data):
    tercet.train(frames_data, tmp_path / "run", set=TINY | {"epochs": 1, "smoothing": None})
    with pytest.raises(TercetError, match="another smoothing"):
        tercet.train(frames_data, tmp_path / "run", set=TINY | {"epochs": 1})


def test_a_smoothed_model_takes_any_rate(models, video_data):
    model, video = tercet.load(models["smoothed"], precision="fp32"), video_data / "videos/synthetic-01.mp4"
    assert len(model.predict(video, fps=2.5).frames) == 60
    plain = tercet.load(models["frame"], precision="fp32").predict(video).probabilities
    smoothed = model.predict(video).probabilities
    assert np.abs(np.diff(smoothed, axis=0)).mean() < np.abs(np.diff(plain, axis=0)).mean()
    np.testing.assert_allclose(smoothed[0], plain[0], atol=1e-6)


def test_fine_tuning_keeps_the_scores_when_the_residual_changes():
    spec = frame_spec("test_resnet", 32)
    parent, child = (FrameModel(spec.model_copy(update={"residual": share}), SMALL) for share in (1.0, 0.1))
    child.inherit(parent)
    features = torch.randn(4, parent.width)
    torch.testing.assert_close(child.classify(features), parent.classify(features))


@pytest.mark.parametrize("residual", [None, 0.1])
def test_the_refitted_head_is_the_most_probable_one_under_its_prior(residual):
    random, backbone = np.random.default_rng(0), torch.nn.Identity()
    backbone.head_hidden_size = 2
    model = FrameModel(frame_spec("test_resnet", 32).model_copy(update={"residual": residual}), SMALL, backbone)
    features = random.normal(5, 3, (40, 2)).astype(np.float32)
    labels = (features - 5) @ random.normal(size=(2, 5)) + random.normal(size=(40, 5)) > [0, 1, 3, 3, 99]
    targets = np.hstack([labels, *(SMALL.part(part).project(labels) for part in SMALL.parts)]).astype(float)
    centred, rows = features - features.mean(0), model.layout.rows
    deviation, start = 0.7 / np.sqrt(centred.var(0).sum()), logit((targets.sum(0) + 1) / 42)
    start[:5] *= residual is None

    def probabilities(flat):
        own = centred @ flat.reshape(3, -1)[:2] + flat.reshape(3, -1)[2] + start
        for column, triplet in enumerate(SMALL.triplets if residual else []):
            parts = [rows.index(row) for row in zip(SMALL.parts, triplet, strict=True)]
            own[:, column] += logit(expit(own[:, parts]).prod(1))
        return expit(own)

    def minus_log_posterior(flat):
        p, (*weights, bias) = probabilities(flat), flat.reshape(3, -1)
        return -np.log(np.where(targets, p, 1 - p)).sum() + (np.square(weights).sum() / deviation**2 + bias @ bias) / 2

    refit_head(model, features, targets, 0.7)
    expected = probabilities(minimize(minus_log_posterior, np.zeros(3 * len(rows)), method="L-BFGS-B").x)
    np.testing.assert_allclose(model.classify(torch.tensor(features)).sigmoid().detach(), expected, atol=2e-3)
