import json
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from helpers import SMALL, TINY, command, videos_in, weights_of, write_frames_dataset, write_labels
from torch.testing import assert_close

import tercet
from tercet import TercetError
from tercet.models.backbone import frame_spec
from tercet.models.frame import FrameModel
from tercet.models.store import Stored, read_spec, read_weights
from tercet.pipeline.run import read_run
from tercet.runtime import Runtime
from tercet.training.augment import Augment, augment
from tercet.training.optimizer import OptimizerSettings

CPU = Runtime.choose("cpu", "fp32")
NOTHING = Augment(chance=0, horizontal_flip=0)

KILLED_RUN = """
import json, os, signal, sys, torch, tercet
from tercet.training import loop

data, out, recipe, changes, when, count = sys.argv[1:]
loop._MID_EPOCH_CHECKPOINT_S, calls = 0, 0
owner, name = (torch, "save") if when == "write" else (loop.Trainer, "step")
original = getattr(owner, name)

def dying(*arguments):
    global calls
    result, calls = original(*arguments), calls + 1
    if calls == int(count):
        if when == "write":
            os.truncate(arguments[1], os.path.getsize(arguments[1]) // 2)
        os.kill(os.getpid(), signal.SIGKILL)
    return result

setattr(owner, name, dying)
tercet.train(data, out, recipe=recipe, set=json.loads(changes))
"""


def kill_training(data, out, recipe, changes, when, count):
    arguments = [sys.executable, "-c", KILLED_RUN, data, out, recipe, json.dumps(changes), when, str(count)]
    assert subprocess.run(arguments, capture_output=True).returncode == -signal.SIGKILL


@pytest.mark.parametrize(
    ("recipe", "changes", "kills"),
    [
        ("quick", {"drop_path": 0.2}, [("step", 7), ("write", 15)]),
        ("terl-t", {"terl.bank_size": 20, "epoch_share": 1, "temporal": None}, [("write", 20)]),
    ],
)
def test_a_killed_run_resumes_to_the_same_weights(tmp_path, frames_data, capsys, recipe, changes, kills):
    changes = TINY | changes
    for when, count in kills:
        kill_training(frames_data, tmp_path / "killed", recipe, changes, when, count)
    assert list(tmp_path.glob("killed/stages/*/.partial-*")) and not (tmp_path / "killed/model").exists()
    resumed = tercet.train(frames_data, tmp_path / "killed", recipe=recipe, set=changes).model
    assert "resuming" in capsys.readouterr().err
    assert weights_of(resumed) == weights_of(
        tercet.train(frames_data, tmp_path / "whole", recipe=recipe, set=changes).model
    )
    assert not list(tmp_path.glob("killed/stages/*/.partial-*")) + list(tmp_path.glob("killed/stages/*/checkpoint.pt"))
    assert not any("key" in name or "bank" in name for name in read_weights(resumed / "weights.safetensors"))


def test_a_killed_run_of_many_stages_repeats_no_finished_one(tmp_path, frames_data):
    changes = TINY | {"distill.from_epochs": [1, 2], "select": "last"}
    kill_training(frames_data, tmp_path, "sd-iese", changes, "step", 2 * 2 * 18 + 5)
    finished = [path.parent for path in tmp_path.glob("stages/*/stage.json")]
    before = {
        path: path.stat().st_mtime_ns
        for stage in finished
        for path in stage.rglob("*.*")
        if not path.name.endswith(".lock")
    }
    assert len(finished) == 2
    tercet.train(frames_data, tmp_path, recipe="sd-iese", set=changes)
    assert before == {path: path.stat().st_mtime_ns for path in before}
    assert len(list(tmp_path.glob("stages/*/stage.json"))) == 4


def test_training_learns_scores_each_fold_and_logs(tmp_path, frames_data):
    changes = TINY | {"epochs": 8, "augment": NOTHING.model_dump(), "optimizer.lr": 0.01}
    run = tercet.train(frames_data, tmp_path, split="2-fold", set=changes)
    assert all(each.mean_ap["ivt"] > 2.5 * each.chance for each in run.evaluations.values())
    assert run.summary()["ivt"][0] == pytest.approx(np.mean([each.mean_ap["ivt"] for each in run.evaluations.values()]))
    assert len(tercet.evaluate(tmp_path, frames_data).videos) == 6
    assert len((tmp_path / "metrics.csv").read_text().splitlines()) == 1 + 2 * 8
    assert len(list(tmp_path.glob("stages/*/tensorboard/events.*"))) == 2
    assert run.models == {n: tmp_path / f"fold-{n}/model" for n in (1, 2)}


def test_without_a_split_selection_comes_first_and_the_model_trains_on_everything(tmp_path, frames_data):
    run = tercet.train(frames_data, tmp_path, recipe="baseline", set=TINY | {"epochs": 4})
    stages = [
        json.loads((tmp_path / "stages" / name / "stage.json").read_text())
        for name in read_run(tmp_path).folds[1].stages
    ]
    assert [[len(each) for each in stage["settings"]["videos"].values()] for stage in stages] == [[5, 1], [6, 0]]
    curve = [row["validation_ap"] for row in stages[0]["result"]["history"]]
    assert curve[len(stages[1]["result"]["history"]) - 1] == max(curve)
    card = read_spec(run.model).card
    assert videos_in(card.trained_on) == 6 and len(card.thresholds) == len(SMALL)
    assert "case" not in (run.model / "model.json").read_text()


def test_the_best_epochs_weights_are_the_ones_kept(tmp_path, frames_data):
    (split := tmp_path / "split.yaml").write_text("train: [case0, case1]\nvalidation: [case2]\n")
    run = tercet.train(
        frames_data, tmp_path / "run", recipe="baseline", split=split, set=TINY | {"epochs": 5, "optimizer.lr": 0.1}
    )
    (stage,) = tmp_path.glob("run/stages/*/stage.json")
    best = max(row["validation_ap"] for row in json.loads(stage.read_text())["result"]["history"])
    tercet.predict(run.model, frames_data / "videos/case2", tmp_path / "p")
    with pytest.raises(TercetError, match="validated on case2"):
        tercet.evaluate(tmp_path / "p", frames_data)
    assert tercet.evaluate(tmp_path / "p", frames_data, allow_seen=True).mean_ap["ivt"] == pytest.approx(best, abs=0.5)


def test_a_run_never_replaces_other_work_and_follows_changed_labels(tmp_path):
    data = write_frames_dataset(tmp_path / "data", videos=2, length=8)
    first = weights_of(tercet.train(data, tmp_path / "run", set=TINY).model)
    for out, changes, message in [
        (tmp_path / "run", {"epochs": 3}, "finished run with another epochs"),
        (data / "run", {}, "never writes into your data"),
        (tmp_path, {}, "not empty"),
    ]:
        with pytest.raises(TercetError, match=message):
            tercet.train(data, out, set=TINY | changes)
    assert (
        weights_of(tercet.train(shutil.copytree(data, tmp_path / "moved"), tmp_path / "run", set=TINY).model) == first
    )
    write_labels(tmp_path / "moved", "case0", range(4), np.eye(5)[:4])
    assert weights_of(tercet.train(tmp_path / "moved", tmp_path / "run", set=TINY).model) != first


def test_divergence_is_an_error_and_leaves_no_model(tmp_path, frames_data):
    with pytest.raises(TercetError, match="diverged"):
        tercet.train(frames_data, tmp_path, set=TINY | {"optimizer.lr": 1e30})
    assert not (tmp_path / "model").exists()


def test_a_local_weights_file_and_freezing(tmp_path, frames_data):
    start = timm.create_model("test_resnet").state_dict()
    safetensors.torch.save_file(start, tmp_path / "private.safetensors")
    changes = TINY | {"weights": str(tmp_path / "private.safetensors"), "freeze": 0.5}
    model = tercet.train(frames_data, tmp_path / "run", set=changes).model
    trained = Stored(model).frame_model().backbone.state_dict()
    assert torch.equal(trained["conv1.0.weight"], start["conv1.0.weight"])
    assert not torch.equal(trained["layer4.0.conv1.weight"], start["layer4.0.conv1.weight"])
    assert "private" not in (model / "model.json").read_text()


def test_fine_tuning_keeps_shared_rows_and_inherits_what_was_seen(tmp_path, models, frames_data, video_data):
    changes = {"init": str(models["frame"]), "epochs": 1, "optimizer.lr": 1e-12}
    tuned = Stored(tercet.train(frames_data, tmp_path / "run", set=changes).model).network()
    ours, parent = tuned.each()[0].frame, Stored(models["frame"]).frame_model()
    shared = set(ours.layout.rows) & set(parent.layout.rows)
    assert ("instrument", "hook") in shared and ("verb", "cut") not in shared
    for row in shared:
        assert_close(*(model.head.weight[model.layout.rows.index(row)] for model in (ours, parent)))
    assert_close(ours.backbone.conv1[0].weight, parent.backbone.conv1[0].weight)
    assert videos_in(tuned.spec.card.trained_on) == 6 + 3
    with pytest.raises(TercetError, match="has seen the test videos"):
        tercet.train(video_data, tmp_path / "leak", split="3-fold", set=changes)


def test_a_composed_triplet_is_the_product_of_its_parts_plus_its_own_evidence():
    model = FrameModel(frame_spec("test_resnet", 32).model_copy(update={"residual": 0.1}), SMALL)
    features = 3 * torch.randn(4, model.width)
    raw, logits = model.head(features), model.classify(features)
    for column, triplet in enumerate(SMALL.triplets):
        rows = [model.layout.rows.index(row) for row in zip(SMALL.parts, triplet, strict=True)]
        assert_close(logits[:, column], raw[:, rows].sigmoid().prod(1).logit() + 0.1 * raw[:, column])
    assert torch.isfinite(model.classify(1e4 * features)).all()


def augmented(settings, pixels):
    return augment(pixels, settings.draw(len(pixels), np.random.default_rng(0)), CPU).permute(0, 2, 3, 1).numpy()


def test_augmentation_draws_for_each_frame():
    pixels = np.repeat(np.random.default_rng(0).integers(0, 200, (1, 16, 16, 3), np.uint8), 40, axis=0)
    np.testing.assert_allclose(augmented(NOTHING, pixels), pixels, atol=1e-3)
    flipped = augmented(NOTHING.model_copy(update={"horizontal_flip": 0.5}), pixels)
    kinds = [[np.allclose(each, view, atol=1e-3) for view in (pixels[0], pixels[0, :, ::-1])] for each in flipped]
    assert all(map(any, kinds)) and 10 < sum(mirrored for _, mirrored in kinds) < 30
    assert len({each.tobytes() for each in augmented(Augment(chance=1), pixels)}) == 40


def test_colour_changes_against_their_definitions():
    pixels = np.random.default_rng(0).integers(80, 150, (3, 8, 8, 3), np.uint8)
    still = {"chance": 1, "horizontal_flip": 0, "rotate": 0, "shift": 0, "scale": 0, "colour": 0}
    pivots = {
        "brightness": 0,
        "contrast": pixels.mean((1, 2, 3), keepdims=True),
        "saturation": pixels @ [[0.299], [0.587], [0.114]],
    }
    for name, pivot in pivots.items():
        for after, before in zip(
            augmented(Augment(**still, **{name: 0.4}), pixels) - pivot, 1.0 * pixels - pivot, strict=True
        ):
            factor = (after * before).sum() / (before * before).sum()
            assert (
                0.6 <= factor <= 1.4 and factor != pytest.approx(1) and np.allclose(after, factor * before, atol=0.01)
            )


def test_the_papers_schedules():
    climb = OptimizerSettings(lr=0.04, warmup=1, start=0.25)
    assert [0.04 * climb.factor(done) for done in (0, 0.5, 0.9999)] == pytest.approx([0.01, 0.025, 0.04], rel=1e-3)
    tcn = OptimizerSettings(warmup=0.2, start=0.1, decay="exponential", end=0.99**800)
    assert [tcn.factor(epoch / 1000) for epoch in (0, 200, 203)] == pytest.approx([0.1, 1, 0.99**3])
    assert [OptimizerSettings(end=0.1).factor(done) for done in (0, 0.5, 1)] == pytest.approx([1, 0.55, 0.1])


def test_the_command_prints_its_plan_and_a_table_of_folds(tmp_path, frames_data):
    options = [word for key, value in TINY.items() for word in ("--set", f"{key}={json.dumps(value)}")]
    done = command("train", frames_data, "--out", tmp_path, "--split", "3-fold", "--fold", "all", *options)
    assert "12 stages and 6 epochs" in done.stderr
    assert "Fold 3" in done.stdout and "Mean ± deviation" in done.stdout and "official protocol" in done.stdout
    evaluated = command("evaluate", tmp_path, "--labels", frames_data).stdout
    for mean in ("Mean ± deviation over folds", "All test videos together"):
        rows = [next(line for line in text.splitlines() if line.startswith(mean)) for text in (done.stdout, evaluated)]
        assert rows[0].split() == rows[1].split()
