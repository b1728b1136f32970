import json
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from helpers import TINY, weights_of, write_labels
from PIL import Image
from scipy.special import expit
from sklearn.linear_model import Ridge

import tercet
from tercet import TercetError
from tercet.data.cache import cache_frames
from tercet.inference.encoder import encode_cached
from tercet.methods.distillation import DistillSettings, read_soft_labels, write_soft_labels
from tercet.models.store import read_spec
from tercet.pipeline.inputs import Inputs
from tercet.pipeline.linear_student import linear_student_ap
from tercet.pipeline.run import read_run
from tercet.pipeline.validation import Validation
from tercet.training.loop import Trainer
from tercet.vocabulary import CHOLEC, CHOLEC_PART_ORDER


@pytest.fixture
def split(tmp_path):
    (tmp_path / "split.yaml").write_text("{train: [case0, case1], validation: [case2], test: [case3]}")
    return tmp_path / "split.yaml"


def stages_of(run):
    labels = read_run(run).folds[1].stages
    return {label: json.loads((run / "stages" / name / "stage.json").read_text()) for name, label in labels.items()}


def test_iese_targets_are_the_mean_of_exactly_21_teachers(tmp_path, frames_data, split, monkeypatch, capsys):
    """Each teacher's sigmoids are worked out here, from its live weights, without the soft-label files."""
    frames = cache_frames(tercet.load_dataset(frames_data).videos[:2], 1, 32)
    sigmoids, targets, fit = {}, {}, Trainer.fit

    def watched(trainer, label, after_epoch):
        def also(epoch):
            sigmoids[label, epoch] = expit(encode_cached(trainer.objective.model, frames, trainer.runtime))
            return after_epoch(epoch)

        targets[label] = trainer.objective.model.layout.joined(trainer.batches.targets)
        return fit(trainer, label, also)

    monkeypatch.setattr(Trainer, "fit", watched)
    changes = TINY | {
        "epochs": 1,
        "phase": True,
        "distill.teacher.epochs": 10,
        "distill.from_epochs": list(range(2, 9)),
    }
    tercet.train(frames_data, tmp_path / "run", recipe="sd-iese", split=split, set=changes | {"optimizer.lr": 0.003})
    chosen = [sigmoids[teacher, epoch] for teacher in ("teacher", "teacher 2", "teacher 3") for epoch in range(2, 9)]
    assert len({each.tobytes() for each in chosen}) == 21 and targets["student"].shape == (48, 5 + 2 + 4 + 3 + 2)
    np.testing.assert_allclose(targets["student"], np.mean(chosen, axis=0), atol=1e-6)
    assert max(epoch for _, epoch in sigmoids) == 8 and "5 stages and 25 epochs" in capsys.readouterr().err
    # A teacher that stops early keeps the rates of its whole schedule, and stores no weights.
    assert stages_of(tmp_path / "run")["teacher"]["result"]["history"][-1]["lr"] > 0.003 * 0.18
    assert len(list(tmp_path.glob("run/stages/*/weights.safetensors"))) == 1


@pytest.mark.parametrize(("best", "expected"), [(6, range(3, 10)), (1, range(1, 5)), (19, range(16, 21))])
def test_the_region_is_cut_at_the_ends(best, expected):
    assert DistillSettings(strategy="iee").region(best, 20) == tuple(expected)
    assert DistillSettings(strategy="it").region(best, 20) == (best,)


def test_the_linear_student_is_ridge_regression(frames_data):
    dataset, random = tercet.load_dataset(frames_data), np.random.default_rng(0)
    inputs = Inputs(dataset.vocabulary, 1, (), tuple(dataset.videos[:2]), tuple(dataset.videos[2:4]))
    features, soft = random.normal(2, 3, (96, 7)), random.random((3, 48, 5))
    ridge = Ridge(0.1 * 48 * features[:48].var(axis=0).mean())
    expected = [Validation(inputs, 32).ap(ridge.fit(features[:48], each).predict(features[48:])) for each in soft]
    assert linear_student_ap(features, soft, Validation(inputs, 32)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("strategy", "how", "followed", "students"),
    [("fct", "grid", "teacher_ap", 1), ("it", "grid", "student_ap", 5), ("it", "auto", "signal", 1)],
)
def test_each_search_follows_its_own_curve(tmp_path, frames_data, split, strategy, how, followed, students):
    changes = TINY | {"distill.search": how, "distill.teacher.epochs": 4, "optimizer.lr": 0.01}
    tercet.train(frames_data, tmp_path / "run", recipe=f"sd-{strategy}", split=split, set=changes)
    (search,) = read_run(tmp_path / "run").folds[1].searches
    curve = getattr(search, followed)
    assert len(list(tmp_path.glob("run/stages/frame-*"))) == 1 + students
    assert len(list(tmp_path.glob("run/stages/frame-*/weights.safetensors"))) == 1
    assert len({path.parents[1] for path in tmp_path.glob("run/stages/*/soft-labels/*")}) == 1
    assert len(curve) == 4 and search.epochs == [np.argmax(curve) + 1]


@pytest.mark.parametrize("search", ["grid", "auto"])
def test_test_labels_change_no_weight_and_no_choice(tmp_path, frames_data, split, search):
    changed = shutil.copytree(frames_data, tmp_path / "changed")
    video = tercet.load_dataset(changed)["case3"]
    write_labels(changed, "case3", video.frames, ~video.labels)
    changes = TINY | {"distill.search": search, "distill.radius": 0, "distill.seeds": 2, "temporal.epochs": 2}
    runs = [
        tercet.train(d, tmp_path / f"run-{d.name}", recipe="tod-base", split=split, set=changes)
        for d in (frames_data, changed)
    ]
    assert weights_of(runs[0].model) == weights_of(runs[1].model) and read_spec(runs[0].model) == read_spec(
        runs[1].model
    )
    assert runs[0].evaluations[1].mean_ap != runs[1].evaluations[1].mean_ap


def test_terl_can_teach_and_learn(tmp_path, video_data):
    changes = TINY | {"temporal": None, "distill": {"strategy": "iee", "teacher": {"image_size": 48}}}
    tercet.train(video_data, tmp_path, recipe="terl-t", set=changes)
    assert all(
        stages_of(tmp_path)[role]["result"]["history"][-1]["loss_contrast"] > 0 for role in ("teacher", "student")
    )


def test_soft_labels_join_by_video_and_frame(tmp_path, frames_data):
    one, other = tercet.load_dataset(frames_data).videos[:2]
    write_soft_labels(tmp_path / "soft.npz", [one, other], np.arange(48)[:, None])
    found = read_soft_labels(tmp_path / "soft.npz", [replace(other, frames=other.frames[[1, 20]]), one])
    assert found[:4, 0].tolist() == [25, 44, 0, 1]
    with pytest.raises(TercetError, match="no soft label"):
        read_soft_labels(tmp_path / "soft.npz", [replace(one, frames=np.array([30]))])


def in_released_layout(swin):
    """timm 0.6.5 downsampled at the end of a stage, had a bare head, and stored its buffers."""
    weights = {"model.layers.0.blocks.0.attn.relative_position_index": torch.zeros(49, 49)}
    for name, tensor in swin.state_dict().items():
        if ".downsample." in name:
            name = f"layers.{int(name[7]) - 1}{name[8:]}"
        weights["model." + name.replace("head.fc", "head")] = tensor
    return {"model": weights, "preds": np.zeros((3, 100), np.float32), "score": np.float64(0.3)}


def test_importing_sd_swin(tmp_path, frames_data):
    swin = timm.create_model("swin_tiny_patch4_window7_224", num_classes=131).eval()
    torch.save(in_released_layout(swin), tmp_path / "fold0_SwinT.pth")
    model = tercet.load(
        tercet.import_sd_swin(tmp_path / "fold0_SwinT.pth", tmp_path / "model"), precision="fp32", device="cpu"
    )
    image, ours = 255 * torch.rand(1, 3, 224, 224), model.network.each()[0].frame
    theirs = swin(
        (image / 255 - torch.tensor([[[0.485]], [[0.456]], [[0.406]]]))
        / torch.tensor([[[0.229]], [[0.224]], [[0.225]]])
    )
    found = ours(image)["logits"].sigmoid()
    torch.testing.assert_close(found[:, :100], theirs[:, :100].sigmoid(), atol=1e-4, rtol=0)
    clip = 106 + CHOLEC_PART_ORDER["verb"].index("clip")
    torch.testing.assert_close(found[0, ours.layout.rows.index(("verb", "clip"))], theirs[0, clip].sigmoid())
    stripes = np.tile(np.array([0, 0, 255, 0], np.uint8)[:, None], (896, 224, 3))
    assert (model.prepare(Image.fromarray(stripes))[0] == 128).all()  # The middle two of each four, as OpenCV takes.
    assert model.card.vocabulary == CHOLEC and len(model.card.trained_on) == 36
    assert "cholec:68" in model.card.trained_on and "cholec:79" not in model.card.trained_on


def test_importing_runs_no_pickled_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model": {}, "preds": MakesAFolder()}, tmp_path / "fold1_x.pth")
    with pytest.raises(TercetError, match="does not run"):
        tercet.import_sd_swin(tmp_path / "fold1_x.pth", tmp_path / "model")
    assert not (tmp_path / "ran").exists() and not (tmp_path / "model").exists()
