import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from helpers import SMALL, TINY, weights_of
from torch.testing import assert_close

import tercet
from tercet import Jobs, TercetError
from tercet.methods.plain import FrameObjective
from tercet.models.backbone import frame_spec
from tercet.models.frame import FrameModel
from tercet.models.store import read_weights
from tercet.predictions.folder import Predictions
from tercet.runtime import Runtime
from tercet.training.batches import shuffled_rows
from tercet.training.loop import Trainer

# No batch statistics and no dropout; SGD, which does not blow rounding up as Adam does; an uneven batch.
STEADY = TINY | {"backbone": "test_vit", "drop_path": 0, "batch_size": 5, "epoch_share": 0.5, "select": "last"}
STEADY |= {"temporal": None, "precision": "fp32", "device": "cpu", "terl.bank_size": 30}
METHODS = {"plain": STEADY | {"terl": None}, "terl": STEADY}
SLURM = pytest.mark.skipif(
    not os.environ.get("TERCET_TEST_SLURM"), reason="needs scripts/local-slurm; see docs/scaling.md"
)


def assert_same_weights(one, other):
    assert_close(*(read_weights(run / "model/weights.safetensors") for run in (one, other)), atol=1e-5, rtol=1e-4)


@pytest.fixture(scope="module")
def alone(frames_data, tmp_path_factory):
    root = tmp_path_factory.mktemp("alone")
    return {name: tercet.train(frames_data, root / name, recipe="terl-t", set=s).folder for name, s in METHODS.items()}


@pytest.mark.parametrize("method", METHODS)
def test_two_processes_train_to_the_weights_of_one(tmp_path, frames_data, alone, method):
    tercet.train(frames_data, tmp_path, recipe="terl-t", set=METHODS[method], jobs=Jobs(devices=2))
    assert "2 processes" in next(tmp_path.glob("stages/*/job.log")).read_text()
    assert_same_weights(tmp_path, alone[method])


def test_those_batches_leave_one_process_or_both_with_no_key(frames_data):
    labels = np.concatenate([video.labels for video in tercet.load_dataset(frames_data).videos])
    tail = (labels & (labels.mean(axis=0) <= 0.11)).any(axis=1)
    steps = np.concatenate([tail[shuffled_rows(len(tail), 5, 14, 0, epoch)] for epoch in range(2)])
    assert len({(step[:3].any(), step[3:].any()) for step in steps}) == 4


@pytest.mark.parametrize(
    "launcher",
    [
        [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2", "--no-python"],
        pytest.param(["srun", "-n2", "--export=ALL,MASTER_ADDR=127.0.0.1"], marks=SLURM),
    ],
    ids=["torchrun", "srun"],
)
def test_under_a_launcher_soft_labels_and_predictions_hold_each_frame_once(tmp_path, frames_data, launcher):
    changes = METHODS["plain"] | {"distill": {"strategy": "fct"}}
    options = [word for key, value in changes.items() for word in ("--set", f"{key}={json.dumps(value)}")]
    arguments = (
        "train",
        frames_data,
        "--out",
        tmp_path / "two",
        "--recipe",
        "terl-t",
        "--split",
        "6-fold",
        "--fold",
        "1",
    )
    done = subprocess.run(
        [*launcher, sys.executable, "-m", "tercet", *arguments, *options], capture_output=True, text=True
    )
    assert done.returncode == 0 and done.stdout.count("Model:") == 1 and "2 processes" in done.stderr, done.stderr
    tercet.train(frames_data, tmp_path / "one", recipe="terl-t", split="6-fold", fold=1, set=changes)
    files = [path.relative_to(tmp_path / "one") for path in tmp_path.glob("one/stages/*/soft-labels/train-*")]
    assert len(files) == 2
    for one, two in ([np.load(tmp_path / run / file) for run in ("one", "two")] for file in files):
        assert len(set(zip(two["video"], two["frame"], strict=True))) == len(two["probabilities"]) == 4 * 24
        np.testing.assert_allclose(two["probabilities"], one["probabilities"], atol=1e-5)
    assert_same_weights(tmp_path / "one/fold-1", tmp_path / "two/fold-1")
    assert [len(Predictions.open(file)[file.stem]) for file in tmp_path.glob("two/predictions/*.csv")] == [24]


@pytest.mark.parametrize("method", METHODS)
def test_a_batch_that_does_not_fit_is_accumulated_to_the_same_result(
    tmp_path, frames_data, alone, method, monkeypatch, capsys
):
    forward = FrameObjective.forward

    def cramped(objective, batch):
        if len(batch.pixels) > 2:
            raise torch.OutOfMemoryError
        return forward(objective, batch)

    monkeypatch.setattr(FrameObjective, "forward", cramped)
    tercet.train(frames_data, tmp_path, recipe="terl-t", set=METHODS[method])
    assert "in 4 parts" in capsys.readouterr().err
    assert_same_weights(tmp_path, alone[method])


def test_a_failed_job_is_named_with_its_log_and_stops_no_other(tmp_path, frames_data):
    (tmp_path / "study.yaml").write_text("points: [{name: bad, set: {optimizer.lr: 1.0e+30}}, {name: good}]")
    (split := tmp_path / "split.yaml").write_text("{train: [case0], test: [case1]}")
    with pytest.raises(TercetError, match=r"frame model failed: Training diverged.* Its log is .*job\.log"):
        tercet.sweep(tmp_path / "study.yaml", frames_data, tmp_path / "out", split=split, set=TINY, jobs=Jobs(2))
    here = tercet.train(frames_data, tmp_path / "here", split=split, set=TINY).model
    assert weights_of(tmp_path / "out/runs/good/seed-0/model") == weights_of(here)


def test_an_archives_videos_side_by_side(tmp_path, models, video_data):
    archive = shutil.copytree(video_data / "videos", tmp_path / "archive")
    (archive / "broken.mp4").write_text("not a video")
    done = tercet.predict(models["tcn"], archive, tmp_path / "p", jobs=Jobs(2))
    assert (len(done.written), list(done.failed)) == (3, ["broken"])
    assert len(tercet.predict(models["tcn"], archive, tmp_path / "p").skipped) == 3


@SLURM
def test_distillation_on_slurm_with_a_requeued_job_matches_the_local_run(tmp_path, frames_data):
    options = {"recipe": "sd-iee", "split": "2-fold", "set": TINY | {"distill.teacher.epochs": 40}}
    with ThreadPoolExecutor() as pool:
        running = pool.submit(tercet.train, frames_data, tmp_path / "slurm", jobs=Jobs(slurm={}), **options)
        while not (checkpoints := list(tmp_path.glob("slurm/stages/*/checkpoint.pt"))):
            assert not running.done(), running.result()
            time.sleep(0.05)
        job = (checkpoints[0].parent / ".slurm-job").read_text()
        subprocess.run(["scancel", "--signal=USR2", job], check=True)  # What Slurm sends before it pre-empts.
        on_slurm = running.result()
    assert "resuming" in (checkpoints[0].parent / "job.log").read_text()
    here = tercet.train(frames_data, tmp_path / "here", **options)
    assert [weights_of(m) for m in on_slurm.models.values()] == [weights_of(m) for m in here.models.values()]


@pytest.mark.gpu
def test_a_step_never_waits_for_the_gpu(tmp_path, frames_data, monkeypatch):
    step = Trainer.step

    def strict(trainer, batch):
        torch.cuda.set_sync_debug_mode("error" if trainer.progress.step else "default")
        try:
            return step(trainer, batch)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(Trainer, "step", strict)
    changes = STEADY | {"device": "cuda", "precision": "bf16"}
    assert tercet.train(frames_data, tmp_path, recipe="terl-t", set=changes).model.exists()


@pytest.mark.gpu
def test_live_frames_through_cuda_graphs(models, video_data):
    video, image = video_data / "videos/synthetic-01.mp4", np.full((90, 160, 3), 120, np.uint8)
    sessions = [
        tercet.Session(tercet.load(models["decoder"], precision="fp32", compile=each)) for each in (True, False)
    ]
    for _ in range(5):
        np.testing.assert_allclose(*(session.step(image).probabilities for session in sessions), atol=1e-3)
    assert len(sessions[0].model.predict(video)) == 24


@pytest.mark.gpu
def test_swins_fused_attention_on_a_gpu_matches_the_cpu():
    model = FrameModel(frame_spec("swin_tiny_patch4_window7_224", 224), SMALL).eval()
    pixels, results = np.random.default_rng(0).integers(0, 256, (2, 224, 224, 3), np.uint8), []
    for runtime in (Runtime.choose(device, "fp32") for device in ("cpu", "cuda")):
        runtime.place(model)
        logits, attention = model(runtime.images(pixels))["logits"], model.backbone.layers[0].blocks[1].attn
        gradient = torch.autograd.grad(logits.square().sum(), attention.relative_position_bias_table)[0]
        results.append((logits.cpu(), gradient.cpu()))
    assert attention.fused_attn
    torch.testing.assert_close(*results, atol=1e-2, rtol=1e-2)


@pytest.mark.gpu
def test_an_ensembles_cuda_graphs_keep_their_outputs(tmp_path, models):
    joined = tercet.ensemble([models["decoder"], models["tcn"], models["smoothed"]], tmp_path / "joined")
    sessions = [tercet.Session(tercet.load(joined, precision="fp32", compile=each)) for each in (True, False)]
    for level in range(60, 200, 20):
        image = np.full((90, 160, 3), level, np.uint8)
        np.testing.assert_allclose(*(session.step(image).probabilities for session in sessions), atol=1e-3)
