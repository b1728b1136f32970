"""Each method learns something that only it can teach. A model that has stopped learning fails here."""

import csv

import numpy as np
import pytest
from helpers import SMALL, TINY

import tercet
from tercet.data.dataset import Video
from tercet.media.features import FeatureFile
from tercet.pipeline import frame_stage
from tercet.pipeline.feature_stages import FEATURES, SCORES, TemporalStage
from tercet.pipeline.inputs import Inputs
from tercet.pipeline.recipe import load_recipe
from tercet.training.loop import VALIDATION_AP

ADAM = {"name": "adamw", "lr": 0.01, "warmup": 0.1, "end": 0}
SHORT = TINY | {"epochs": 6, "epoch_share": 1, "select": "last", "temporal": None, "drop_path": 0, "precision": "fp32"}
SHORT |= {"optimizer": ADAM, "augment": {"chance": 0}}


def trained(data, folder, recipe, changes):
    return tercet.train(data, folder, recipe=recipe, split="3-fold", fold=1, set=SHORT | changes)


def test_terl_learns_and_each_of_its_terms_pulls_on_the_backbone(tmp_path, frames_data):
    run = trained(frames_data, tmp_path, "terl-t", {"terl.head_share": 0.2, "epochs": 8})
    assert run.evaluations[1].mean_ap["ivt"] > 55  # Chance is about 27.
    with (tmp_path / "metrics.csv").open(encoding="utf-8-sig") as file:
        _, second, *_, last = csv.DictReader(file)
    assert all(float(last[f"gradient_{term}"]) > 0 for term in ("tail", "contrast", "prototype"))
    # The contrastive term has a floor that rises as the bank fills.
    assert all(float(last[f"loss_{term}"]) < 0.9 * float(second[f"loss_{term}"]) for term in ("tail", "prototype"))


def test_a_student_learns_what_its_teachers_say_and_not_the_labels(tmp_path, frames_data, monkeypatch):
    changes = {"distill.from_epochs": [5, 6], "distill.seeds": 2, "distill.teacher.epochs": 6}
    assert trained(frames_data, tmp_path / "run", "sd-iese", changes).evaluations[1].mean_ap["ivt"] > 55
    taught = frame_stage.mean_soft_labels
    monkeypatch.setattr(frame_stage, "mean_soft_labels", lambda *given: 1 - taught(*given))
    misled = trained(frames_data, tmp_path / "misled", "sd-iee", changes)
    assert misled.evaluations[1].mean_ap["ivt"] < 30


@pytest.mark.parametrize(
    ("recipe", "changes", "lag"),
    [
        ("terl-t", {"causal": False, "epochs": 25, "width": 32, "stages": 2, "dropout": 0.1}, -3),
        ("terl-t", {"causal": True, "epochs": 25, "width": 32, "stages": 2, "dropout": 0.1}, 3),
        ("tod-base", {"epochs": 15, "windows": [4]}, 2),
    ],
    ids=["offline TCN", "causal TCN", "decoder"],
)
def test_a_temporal_model_learns_labels_that_only_other_frames_show(tmp_path, recipe, changes, lag):
    random = np.random.default_rng(0)
    labels = random.random((6, 150, len(SMALL))) < 0.3
    features = np.roll(labels, -lag, axis=1) @ random.normal(size=(len(SMALL), 16))
    np.save(tmp_path / FEATURES, features.reshape(-1, 16).astype(np.float32))
    np.save(tmp_path / SCORES, np.full((6 * 150, len(SMALL)), 0.3, np.float32))
    videos = tuple(Video(str(n), np.arange(150), own, FeatureFile(tmp_path / FEATURES)) for n, own in enumerate(labels))
    changes = changes | {"layers": 2, "select": "last", "optimizer": ADAM}
    settings = load_recipe(recipe, {f"temporal.{key}": value for key, value in changes.items()}).temporal
    inputs = Inputs(SMALL, 1, (), videos[:5], videos[5:])
    result = TemporalStage("", settings, tmp_path, inputs, "cpu", "fp32", 0, None).run(tmp_path)
    assert result[VALIDATION_AP] > 80  # A frame's own features give about 30.
