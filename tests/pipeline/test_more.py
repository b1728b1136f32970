import json
from dataclasses import replace

import numpy as np
import pytest
from helpers import TINY, at_half_size, command, videos_in, write_voc
from PIL import Image

import tercet
from tercet.data.splits import Fold
from tercet.models.store import Stored, read_spec
from tercet.pipeline.inputs import Inputs
from tercet.pipeline.more import Overlap
from tercet.training.batches import Mixture
from tercet.training.sampler import Sampler


def test_a_test_operation_under_another_name_and_size_is_left_out_and_reported(boxed_run):
    (sentence,) = json.loads((boxed_run.folder / "run.json").read_text())["folds"]["1"]["left_out"]
    assert "copy of" in sentence and "the test video case0" in sentence
    stage = json.loads(next(boxed_run.folder.glob("stages/frame-*/stage.json")).read_text())
    assert stage["settings"]["videos"] == {"train": ["case1", "case2"], "validation": [], "more": [["other"]]}
    assert videos_in(read_spec(boxed_run.model).card.trained_on) == 3


def left_out(data, more, size=64, **roles):
    overlap = Overlap(Inputs(data.vocabulary, 1, (), more=(more,)), size)
    return {video.name: why for video, why in overlap.left_out(Fold((), **roles)).items()}


def test_ids_patients_and_validation_videos_count_too(tmp_path, boxed_data):
    data, more = tercet.load_dataset(boxed_data), tercet.load_dataset(write_voc(tmp_path, {"a": 7, "b": 8, "c": 1}, 3))
    data["case0"].official_id = more["a"].official_id = "cholec:1"
    data["case2"].patient = more["b"].patient = "p"
    found = left_out(data, more, test=(data["case0"],), validation=(data["case1"], data["case2"]))
    assert found.keys() == {"a", "b", "c"} and "patient of the validation video case2" in found["b"]
    assert left_out(data, more, test=(data["case0"],)).keys() == {"a"}


def test_a_stretch_of_a_real_clip_is_found_in_a_video_and_other_operations_are_not(tmp_path, real):
    clips, tools = tercet.load_dataset(real / "cholect50-clips"), tercet.load_dataset(real / "tool-boxes")
    clips = clips.only({video.name: video.frames[:150] for video in clips.videos})
    files = [
        clips["VID70"].source.path / clips["VID70"].source.files[frame] for frame in clips["VID70"].frames[107:137]
    ]
    others = sorted((real / "tool-boxes/JPEGImages").iterdir())[:60]
    at_half_size([Image.open(file).resize((854, 480)) for file in others + files], tmp_path / "videos/monday.mp4")
    (tmp_path / "labels.csv").write_text("video,start,end,instrument\nmonday,0,5,hook")
    assert left_out(clips, tercet.load_dataset(tmp_path), 112, test=(clips["VID70"],)).keys() == {"monday"}
    assert not left_out(clips, tercet.load_dataset(tmp_path), 112, test=(clips["VID68"], clips["VID74"]))
    some = tools.only({video.name: video.frames[::4] for video in tools.videos})
    assert not left_out(clips, some, 112, test=tuple(clips.videos))


@pytest.mark.parametrize("seed", range(5))
def test_batches_mix_in_the_set_proportion_and_take_each_frame_in_turn(seed):
    random = np.random.default_rng(seed)
    sizes, shares = random.integers(200, 900, 3), [0.25, 0.125]
    rows = Mixture(sizes, shares, 16).rows(Sampler(np.zeros((sizes[0], 1), bool)), seed, 0)
    owners = np.searchsorted(np.cumsum(sizes), rows, side="right")
    assert ((owners == 0).sum(axis=1) == 10).all() and rows.shape == (sizes[0] // 10, 16)
    np.testing.assert_allclose([(owners == 1).mean(), (owners == 2).mean()], shares, atol=0.01)
    assert all(np.ptp(np.bincount(rows[owners == n] - sum(sizes[:n]), minlength=sizes[n])) <= 1 for n in range(3))


def test_the_plan_says_what_matched(tmp_path, boxed_data):
    more = write_voc(tmp_path / "voc", {"a": 7, "b": 0}, 8)
    for file in more.glob("Annotations/*"):
        file.write_text(file.read_text().replace("grasper", "Grasper").replace("hook", "SpecimenBag"))
    changes = [
        word for key, value in (TINY | {"epochs": 1}).items() for word in ("--set", f"{key}={json.dumps(value)}")
    ]
    plan = command(
        "train", boxed_data, more, "--out", tmp_path / "run", "--split", "leave-one-out", "--fold", 1, *changes
    ).stderr
    assert "that match: grasper." in plan and "not learned: specimenbag." in plan and "Leaving out b of" in plan
    with pytest.raises(tercet.TercetError, match="another dataset"):
        tercet.train(boxed_data, tmp_path / "run", split="leave-one-out", fold=1, set=TINY | {"epochs": 1})


def test_mistakes_are_refused_before_any_work(tmp_path, boxed_data):
    more = write_voc(tmp_path / "voc", {"a": 7}, 8)
    for message, further, changes in (
        ("given twice", [more, more], {}),
        ("has 2 shares", [more], {"mix": [0.1, 0.2]}),
        ("under 1", [more], {"mix": 1}),
        ("Did you mean 'boxes'", [more], {"outputs": "box"}),
    ):
        with pytest.raises(tercet.TercetError, match=message):
            tercet.train(boxed_data, tmp_path / "run", more=further, set=TINY | changes)
    with pytest.raises(tercet.TercetError, match="never writes into your data"):
        tercet.train(boxed_data, more / "run", more=[more], set=TINY)
    for file in more.glob("Annotations/*"):
        file.write_text(file.read_text().replace("<name>", "<name>long "))
    with pytest.raises(tercet.TercetError, match=r"no label that the recipe.*long grasper"):
        tercet.train(boxed_data, tmp_path / "run", more=[more], set=TINY)
    assert not (tmp_path / "run").exists()


def test_labels_without_pictures_teach_the_order_of_phases(tmp_path, boxed_data):
    data = tercet.load_dataset(boxed_data)
    backwards = [replace(video, source=None, phases=video.phases[::-1]) for video in data.videos]
    more = replace(data, root=tmp_path / "labels", videos=backwards)
    model = tercet.train(data, tmp_path / "run", more=[more], set=TINY | {"epochs": 1}).model
    rates = Stored(model).weights["members.0.readout.course.rates"].tolist()
    assert rates[1][0] == pytest.approx(rates[0][1])


def test_unlabelled_frames_of_data_neither_validate_nor_score(tmp_path, boxed_data):
    data = tercet.load_dataset(boxed_data)
    data["case1"].partial = {(None,) * 3: np.ones(32, bool)}
    data["case0"].partial = data["case2"].partial = {("hook", None, None): np.arange(32) < 8}
    (split := tmp_path / "split.yaml").write_text("{train: [case0], validation: [case1], test: [case2]}")
    temporal = {"kind": "tcn", "stages": 1, "layers": 2, "width": 8, "epochs": 2}
    run = tercet.train(data, tmp_path / "run", split=split, set=TINY | {"select": "best", "temporal": temporal})
    assert run.evaluations[1].frames == 24 and read_spec(run.model).card.thresholds is None
    assert "have changed" not in tercet.report(run.folder, tmp_path / "r", labels=data).read_text()


def test_two_processes_train_on_further_datasets_too(tmp_path, boxed_data):
    more, changes = (
        write_voc(tmp_path / "voc", {"a": 7}, 8),
        TINY | {"epochs": 1, "backbone": "test_vit", "device": "cpu"},
    )
    changes |= {"precision": "fp32"}
    runs = [
        tercet.train(boxed_data, tmp_path / str(n), more=[more], set=changes, jobs=tercet.Jobs(1, n)) for n in (1, 2)
    ]
    losses = [
        json.loads(next(run.folder.glob("stages/frame-*/stage.json")).read_text())["result"]["history"][0]
        for run in runs
    ]
    assert losses[0]["loss_boxes"] == pytest.approx(losses[1]["loss_boxes"], rel=1e-3)
