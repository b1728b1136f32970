"""Every recipe and command at every precision, and what can be told about a GPU without one."""

import json
import os
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from helpers import PICTURE_RECIPES, TINY, write_operation
from typer.testing import CliRunner

import tercet
from tercet import TercetError
from tercet import runtime as runtimes
from tercet.cli.commands import app
from tercet.pipeline.recipe import load_recipe
from tercet.runtime import Runtime
from tercet.training import distributed
from tercet.training.loop import Trainer

DEVICES = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
PRECISIONS = pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# A transformer, since a CPU's convolutions are slow in fp16.
SMALLEST = TINY | {"backbone": "test_vit", "batch_size": 24, "epoch_share": 1}


def tiny(recipe):
    """The recipe with all of its parts, each as small as can be."""
    settings = load_recipe(recipe)
    temporal = {"temporal.epochs": 2, "temporal.layers": 1} if settings.temporal else {}
    temporal |= {"temporal.width": 8} if settings.temporal and settings.temporal.kind == "tcn" else {}
    members = {f"members.{n}.seed": n for n in range(len(settings.members))}
    return SMALLEST | temporal | members | {"head_prior": settings.head_prior}


@pytest.fixture
def steps(monkeypatch):
    """Each training step's type of arithmetic, and whether its loss was scaled."""
    step, seen = Trainer.step, set()

    def watched(trainer, batch):
        with trainer.fabric.autocast():
            ones = torch.ones(1, 1, device=trainer.runtime.device)
            scaler = getattr(trainer.fabric.strategy.precision, "scaler", None)
            seen.add(((ones @ ones).dtype, bool(scaler and scaler.is_enabled())))
        return step(trainer, batch)

    monkeypatch.setattr(Trainer, "step", watched)
    return seen


@DEVICES
@PRECISIONS
@pytest.mark.parametrize("recipe", PICTURE_RECIPES)
def test_every_recipe_trains_and_predicts_close_to_fp32(tmp_path, video_data, steps, recipe, device, precision):
    (split := tmp_path / "split.yaml").write_text("{train: [synthetic-01], validation: [synthetic-02]}")
    changes = tiny(recipe) | {"device": device, "precision": precision}
    model = tercet.train(video_data, tmp_path / "run", recipe=recipe, split=split, set=changes).model
    assert steps == {(DTYPES[precision], precision == "fp16")}
    video = video_data / "videos/synthetic-03.mp4"
    low = tercet.load(model, device=device, precision=precision).predict(video).probabilities
    full = tercet.load(model, device="cpu", precision="fp32").predict(video).probabilities
    assert np.abs(low - full).max() < 0.05 and (precision == "fp32" or (low != full).any())


@DEVICES
@pytest.mark.parametrize("optimizer", [{"name": "sgd", "momentum": 0.9}, {"name": "adamw", "clip": 1}], ids=str)
def test_momentum_that_starts_late_and_clipping_train_as_in_fp32(tmp_path, frames_data, optimizer, device):
    changes = SMALLEST | {"temporal": None, "select": "last", "epochs": 3, "device": device}
    losses = []
    for precision in DTYPES:
        own = {"precision": precision, "optimizer": optimizer | {"lr": 0.001}}
        tercet.train(frames_data, tmp_path / precision, recipe="terl-t", set=changes | own)
        history = json.loads(next(tmp_path.glob(f"{precision}/stages/*/stage.json")).read_text())["result"]["history"]
        assert "loss_tail" not in history[0] and "loss_tail" in history[1]
        losses.append([row["loss"] for row in history])
    np.testing.assert_allclose(losses[1:], [losses[0]] * 2, rtol=0.03)


def run_every_command(root, data, settings, running):
    def run(*arguments):
        result = CliRunner().invoke(app, [str(each) for each in arguments], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    changes = [word for key, value in settings.items() for word in ("--set", f"{key}={json.dumps(value)}")]
    video = write_operation(root / "v.mp4", 2)
    run("train", data, "--out", root / "run", *changes)
    run("predict", root / "run", video, "--out", root / "p", "--features", *running)
    maps = [each for each in running if each != "--compile"]
    run("report", root / "p", "--out", root / "r", "--model", root / "run", "--threshold", 1e-6, *maps)
    lines = run("live", root / "run", video, "--video", root / "o.mp4", *running).splitlines()
    live = [list(json.loads(line)["probabilities"].values()) for line in lines if line.startswith("{")]
    np.testing.assert_allclose(live, np.loadtxt(root / "p/v.csv", delimiter=",", skiprows=1)[:, 2:], atol=0.02)
    assert (root / "r/key-1-map.jpg").exists()
    return run


@DEVICES
@PRECISIONS
@pytest.mark.parametrize("backbone", ["test_vit", "test_resnet"])
def test_every_command(tmp_path, video_data, backbone, device, precision, monkeypatch):
    monkeypatch.setattr("signal.signal", Mock())
    settings = SMALLEST | {"backbone": backbone, "epochs": 1, "device": device, "precision": precision}
    run = run_every_command(tmp_path, video_data, settings, ["--device", device, "--precision", precision])
    if backbone == "test_resnet":
        assert "of PyTorch" in run("export", tmp_path / "run", "--out", tmp_path / "onnx")


@DEVICES
@pytest.mark.parametrize(("backbone", "precision"), [("test_vit", "bf16"), ("test_resnet", "fp16")])
def test_every_command_with_phases_and_boxes(tmp_path, boxed_data, backbone, device, precision, monkeypatch):
    monkeypatch.setattr("signal.signal", Mock())
    settings = SMALLEST | {"backbone": backbone, "epochs": 1, "device": device, "precision": precision}
    running = ["--device", device, "--precision", precision]
    if device == "cuda":
        settings, running = settings | {"compile": True}, [*running, "--compile"]
    run_every_command(tmp_path, boxed_data, settings | {"terl": {"head_share": 1, "bank_size": 32}}, running)
    assert (tmp_path / "p/boxes/v.csv").exists() and (tmp_path / "p/phases/v.csv").exists()


@DEVICES
def test_compiled_terl_prediction_and_live(tmp_path, video_data, device, monkeypatch):
    monkeypatch.setattr("signal.signal", Mock())
    torch._dynamo.reset()
    torch._dynamo.utils.counters.clear()
    settings = SMALLEST | {"epochs": 1, "device": device, "precision": "bf16", "compile": True}
    settings |= {"terl": {"head_share": 1, "bank_size": 32}}
    run_every_command(tmp_path, video_data, settings, ["--device", device, "--precision", "bf16", "--compile"])
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] >= 3


@pytest.mark.parametrize(
    ("card", "built", "usable"),
    [
        ((7, 0), "sm_75 sm_80 compute_120", False),
        ((8, 9), "sm_80 sm_90", True),
        ((10, 0), "sm_90", False),
        ((10, 0), "compute_90", True),
    ],
)
def test_a_gpu_that_pytorch_has_no_kernels_for_is_not_chosen(monkeypatch, capsys, card, built, usable):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 1)
    monkeypatch.setattr(runtimes, "_automatic_device", runtimes._automatic_device.__wrapped__)
    for name, value in {
        "get_device_capability": card,
        "get_arch_list": built.split(),
        "get_device_name": "card",
    }.items():
        monkeypatch.setattr(torch.cuda, name, Mock(return_value=value))
    assert Runtime.choose("auto", "fp32").device.type == ("cuda" if usable else "cpu")
    if not usable:
        assert "no kernels" in capsys.readouterr().err and runtimes.gpus_for("auto") == 0
        with pytest.raises(TercetError, match="no kernels"):
            Runtime.choose("cuda", "fp32")


@pytest.mark.parametrize(("visible", "nodes", "disabled"), [(1, 1, "1"), (2, 1, None), (1, 2, None)])
def test_nccl_avoids_gpus_that_slurm_hides_from_each_other(monkeypatch, visible, nodes, disabled):
    slurm = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NUM_NODES": str(nodes), "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}
    monkeypatch.setattr(os, "environ", slurm | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "1"})
    monkeypatch.setattr(distributed, "dist", Mock())
    monkeypatch.setattr(distributed, "torch", Mock(**{"cuda.device_count.return_value": visible}))
    with distributed.init_world():
        assert os.environ.get("NCCL_P2P_DISABLE") == disabled
