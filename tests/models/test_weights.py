"""Weights load whole or not at all, and stages are reused only for the same work."""

import json
import re
import shutil

import numpy as np
import pytest
import timm
import torch
from helpers import SMALL, TINY, weights_of, write_frames_dataset
from PIL import Image
from pydantic import create_model

import tercet
from tercet import TercetError
from tercet.models.backbone import frame_spec, freeze_first, new_backbone
from tercet.models.frame import FrameModel
from tercet.models.store import read_spec
from tercet.pipeline import versions
from tercet.pipeline.frame_stage import FrameStage
from tercet.pipeline.inputs import Inputs
from tercet.pipeline.members import FrameSettings
from tercet.predictions.thresholds import CALIBRATED_THRESHOLD, fit_thresholds
from tercet.training.optimizer import OptimizerSettings


def loaded(tmp_path, name, content, size=32):
    torch.save(content, tmp_path / "w.pth")
    return new_backbone(name, frame_spec(name, size), str(tmp_path / "w.pth"), 0)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda own: {"teacher": {f"backbone.{name}": tensor for name, tensor in list(own.items())[3:]}},
        lambda own: dict(list(own.items())[:-9]),
        lambda own: timm.create_model("test_vit").state_dict(),
        lambda own: timm.create_model("test_resnet", layers=[1, 2, 1, 1]).state_dict(),
    ],
    ids=["nested and cut short", "cut short", "another architecture", "a deeper one"],
)
def test_a_weights_file_that_does_not_fit_whole_is_refused_with_a_count(tmp_path, spoil):
    with pytest.raises(TercetError, match=r"\d+ of the \d+ tensors of test_resnet fit"):
        loaded(tmp_path, "test_resnet", spoil(timm.create_model("test_resnet").state_dict()))


@pytest.mark.parametrize("name", ["test_resnet", "test_convnext", "test_vit"])
def test_a_checkpoint_with_a_classifier_loads_at_another_size(tmp_path, name):
    own = timm.create_model(name).state_dict()
    found = loaded(tmp_path, name, {"state_dict": {f"module.{key}": each for key, each in own.items()}}, 64)
    assert all(torch.equal(each, own[key]) for key, each in found.state_dict().items() if key != "pos_embed")


@pytest.mark.parametrize("fault", ["half zeros", "another model's", "edited"])
def test_a_models_files_are_checked_against_its_id(tmp_path, models, video_data, fault):
    model = shutil.copytree(models["frame"], tmp_path / "model")
    stored = weights_of(model)
    if fault == "edited":
        (model / "model.json").write_text((model / "model.json").read_text().replace("grasper", "gripper"))
    elif fault == "half zeros":
        (model / "weights.safetensors").write_bytes(stored[: len(stored) // 2].ljust(len(stored), b"\0"))
    else:
        other = tercet.train(video_data, tmp_path / "run", set=TINY | {"seed": 1}).model
        shutil.copy(other / "weights.safetensors", model)
    for attempt in (lambda: tercet.load(model), lambda: tercet.ensemble([model, models["frame"]], tmp_path / "two")):
        with pytest.raises(TercetError, match="do not match its id"):
            attempt()


def test_a_backbone_with_no_group_matcher_freezes_from_its_input_on():
    backbone = timm.create_model("caformer_s18", num_classes=0)
    freeze_first(backbone, 0.5)
    learns = [parameter.requires_grad for parameter in backbone.parameters()]
    assert learns == sorted(learns) and 0.3 < np.mean(learns) < 0.7


@pytest.mark.parametrize("name", ["adamw", "adam", "sgd"])
def test_only_weights_decay(name):
    model = FrameModel(frame_spec("test_vit", 32), SMALL)
    groups = OptimizerSettings(name=name, weight_decay=0.1).build(model).param_groups
    decayed = {id(parameter) for group in groups if group["weight_decay"] for parameter in group["params"]}
    for key, parameter in model.named_parameters():
        assert (id(parameter) in decayed) == (not re.search("bias|norm|gamma|pos_embed|cls_token", key)), key


def test_a_new_setting_changes_no_key(frames_data):
    dataset = tercet.load_dataset(frames_data)
    inputs, given = Inputs(dataset.vocabulary, 1, (), tuple(dataset.videos)), {"image_size": 32, "weights": "none"}
    later = create_model("Later", __base__=FrameSettings, novelty=(int, 0))
    keys = [
        FrameStage("", each, inputs).key()
        for each in (FrameSettings(**given), later(**given), later(**given, novelty=1))
    ]
    assert keys[0] == keys[1] != keys[2]


def test_a_mended_method_spares_a_finished_run_and_reuses_no_stage(tmp_path, frames_data, monkeypatch, capsys):
    def trains(name):
        tercet.train(frames_data, tmp_path / name, set=TINY, stage_folder=tmp_path / "stages")
        return "frame model: starting" in capsys.readouterr().err

    assert trains("first") and not trains("second")
    monkeypatch.setitem(versions.METHOD_VERSIONS, "terl", 99)
    assert not trains("third")
    monkeypatch.setitem(versions.METHOD_VERSIONS, "frame", 99)
    assert not trains("first") and trains("fourth")


@pytest.mark.parametrize("calibrate", [False, True])
def test_validation_scores_the_model_that_ships(tmp_path, calibrate):
    data = write_frames_dataset(tmp_path / "data", videos=2)
    for path in sorted(data.glob("videos/case1/*"))[::3]:
        Image.new("RGB", (40, 30)).save(path)
    (split := tmp_path / "split.yaml").write_text("{train: [case0], validation: [case1]}")
    model = tercet.train(
        data, tmp_path / "run", split=split, set=TINY | {"precision": "fp32", "select": "best", "calibrate": calibrate}
    ).model
    tercet.predict(shipped := tercet.load(model, precision="fp32"), data / "videos/case1", tmp_path / "p")
    result = json.loads(next(tmp_path.glob("run/stages/frame-*/stage.json")).read_text())["result"]
    assert tercet.evaluate(tmp_path / "p", data, allow_seen=True).mean_ap["ivt"] == pytest.approx(
        result["validation_ap"]
    )
    labels, scores = tercet.load_dataset(data)["case1"].labels, shipped.predict(data / "videos/case1").probabilities
    fitted = fit_thresholds([labels], [scores], CALIBRATED_THRESHOLD if calibrate else None)
    assert shipped.card.thresholds == pytest.approx(fitted, abs=1e-4)


def test_without_phases_sd_swin_trains_no_member_twice(tmp_path, video_data, capsys):
    changes = TINY | {"members.2.seed": 1, "epochs": 1}
    members = read_spec(tercet.train(video_data, tmp_path, recipe="sd-swin", set=changes).model).members
    assert len(members) == 2 and "Leaving out 1 member" in capsys.readouterr().err
