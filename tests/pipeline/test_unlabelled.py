import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers import SMALL, TINY, command, tissue, videos_in, weights_of, write_operation, write_video, write_voc

import tercet
from tercet import TercetError
from tercet.data.dataset import Dataset, Video
from tercet.media.sources import VideoFile
from tercet.methods.distillation import completed
from tercet.models.store import read_spec
from tercet.pipeline import estimate
from tercet.pipeline.recipe import load_recipe
from tercet.pipeline.run import read_run
from tercet.pipeline.unlabelled import pick


@pytest.fixture(scope="module")
def ward(tmp_path_factory):
    """Three operations of 16 s, whose pictures change every second."""
    root, random = tmp_path_factory.mktemp("ward"), np.random.default_rng(0)
    sources = [VideoFile(write_operation(root / f"op{n}.mp4", 16, seed=n)) for n in range(3)]
    videos = [Video(each.name, np.arange(16), random.random((16, 5)) < 0.4, each) for each in sources]
    return Dataset(root, "", SMALL, 1, videos)


def test_no_held_out_operation_is_learned_from_however_it_hides(tmp_path, ward):
    archive = tmp_path / "archive"
    write_operation(archive / "innocent.mp4", 16, seed=9)
    write_operation(archive / "smaller.mp4", 16, seed=1, size=(160, 90))
    # Each of the test video's pictures is shown for a third of a second, never on a whole one, deep in a long video.
    pictures = [tissue([2, n // 3 - 50] if n % 3 == 1 and 50 <= n // 3 < 66 else [8, n // 3]) for n in range(300)]
    write_video(archive / "long.mp4", np.arange(300) / 3, pictures, size=(320, 180), rate=3)
    (split := tmp_path / "split.yaml").write_text("{train: [op0], validation: [op1], test: [op2]}")
    changes = TINY | {"unlabelled.frames": 9, "epochs": 1}
    run = tercet.train(ward, tmp_path / "run", unlabelled=archive, split=split, set=changes)
    assert sorted(read_run(run.folder).folds[1].left_out) == [
        "Leaving out long of --unlabelled: it is the test video op2.",
        "Leaving out smaller of --unlabelled: it is the validation video op1.",
    ]
    stages = [path.read_text() for path in run.folder.glob("stages/*/stage.json")]
    assert any("innocent" in each for each in stages) and not any(
        "long" in each or "smaller" in each for each in stages
    )
    assert videos_in(read_spec(run.model).card.trained_on) == 2


def test_an_archive_of_held_out_videos_alone_changes_nothing(tmp_path, ward):
    options = {"split": "leave-one-out", "fold": 1, "set": TINY | {"epochs": 1}}
    plain = tercet.train(ward, tmp_path / "plain", **options)
    given = tercet.train(ward, tmp_path / "given", unlabelled=[ward["op0"].source.path], **options)
    assert weights_of(plain.model) == weights_of(given.model)
    with pytest.raises(TercetError, match="another --unlabelled"):
        tercet.train(ward, tmp_path / "given", **options)


def test_the_work_follows_the_budget_and_not_the_archive(tmp_path, ward, monkeypatch):
    original, read, counts = write_operation(tmp_path / "one.mp4", 20, seed=5), VideoFile.read, []

    def counting(source, fps, prepare, wanted=None):
        counts[-1] += len(wanted)
        return read(source, fps, prepare, wanted)

    monkeypatch.setattr(VideoFile, "read", counting)
    for copies in (10, 100):
        (folder := tmp_path / str(copies)).mkdir()
        for number in range(copies):
            shutil.copy(original, folder / f"{number}.mp4")
        counts.append(0)
        picked = pick([folder], ward, 40, None)
        assert [video.frames.tolist() for video in picked.videos] == [[2, 6, 10, 14, 18]] * 8
    assert counts == [40, 40]


def test_a_short_video_leaves_its_share_to_others_and_no_frame_is_from_outside(tmp_path, ward, capsys):
    write_operation(tmp_path / "short.mp4", 2, seed=5)
    write_operation(tmp_path / "long.mp4", 20, seed=6, outside=range(5))
    (tmp_path / "broken.mp4").write_text("not a video")
    picked = pick([tmp_path], ward, 22, None)
    assert picked["short"].frames.tolist() == [0, 1] and picked["long"].frames.tolist() == list(range(5, 20))
    assert not picked["long"].fully_labelled.any()
    assert "broken.mp4" in (said := capsys.readouterr().err) and "5 more seem to be outside" in said
    with pytest.raises(TercetError, match="has no frame"):
        pick([tmp_path / "broken.mp4"], ward, 22, None)


def test_a_teacher_fills_in_only_what_is_unknown_and_agrees_with_what_is_known():
    def unknown(columns):
        return np.full((3, columns), np.nan)

    hard = {"triplet": unknown(5), "instrument": unknown(2), "verb": unknown(4), "target": unknown(3)}
    hard["instrument"][1:], hard["triplet"][2], hard["verb"][2] = [0, 1], [0, 0, 1, 0, 0], [0, 0, 1, 0]
    taught = {"triplet": [0.3, 0.1, 0.2, 0.1, 0.1], "instrument": [0.4, 0.5], "verb": [0.3] * 4, "target": [0.2] * 3}
    found = completed(hard, {name: np.tile(row, (3, 1)) for name, row in taught.items()}, SMALL)
    assert all(found[name][0].tolist() == row for name, row in taught.items())
    np.testing.assert_allclose(found["triplet"][1:], [[0, 0, 0.4, 0.2, 0.2], [0, 0, 1, 0, 0]])
    np.testing.assert_allclose(found["verb"][1:], [[0, 0, 0.6, 0.2], [0, 0, 1, 0]])
    np.testing.assert_allclose(found["target"][1:], [[0.2, 0.4, 0.2], [0, 1, 0]])


def test_a_student_learns_from_its_teachers_labels(tmp_path, frames_data):
    """Its own frames are too few a share of each batch to teach it."""
    data = tercet.load_dataset(frames_data)
    changes = TINY | {"epochs": 1, "batch_size": 16, "unlabelled": {"share": 0.95, "teacher": {"epochs": 30}}}
    changes |= {"augment": {"chance": 0, "vertical_flip": 0}, "smoothing": None, "calibrate": False}
    options = {"split": "leave-one-out", "fold": 1, "set": changes}
    three, others = replace(data, videos=data.videos[:3]), [video.source.path for video in data.videos[3:]]
    alone = tercet.train(three, tmp_path / "alone", **options).evaluations[1].mean_ap["ivt"]
    assert (
        tercet.train(three, tmp_path / "taught", unlabelled=others, **options).evaluations[1].mean_ap["ivt"]
        > alone + 15
    )


def test_the_command_with_partial_labels_and_a_distilled_recipe(tmp_path, boxed_data):
    more, archive = write_voc(tmp_path / "voc", {"a": 7}, 8), write_voc(tmp_path / "archive", {"b": 8}, 8)
    changes = TINY | {"epochs": 1, "head_prior": 0.7, "distill": "{strategy: fct, from_epochs: [1]}"}
    settings = [f"--set={key}={value}" for key, value in changes.items()]
    arguments = "train", boxed_data, more, "--unlabelled", archive, "--out", tmp_path / "run", *settings
    assert "Unlabelled: 8 frames from 1 of 1 video" in command(*arguments).stderr
    verbs = np.load(next(tmp_path.glob("run/stages/soft-labels-*/verb.npy")))
    assert verbs.shape == (96 + 8 + 8, 4) and np.isfinite(verbs).all() and set(verbs[:96].ravel()) == {0, 1}
    assert "starting" not in command(*arguments).stderr
    assert (
        "never writes"
        in command("train", boxed_data, "--unlabelled", archive, "--out", archive / "run", check=False).stderr
    )


def test_quick_has_a_stronger_teacher_unless_its_network_is_replaced(tmp_path):
    def teacher(recipe, *changes):
        loaded = load_recipe(recipe, changes)
        return loaded.frame(loaded.unlabelled.teacher), loaded.frame()

    assert teacher("quick", "seed=3")[0].backbone == load_recipe("tercet").backbone
    for change in ("backbone=test_vit", "weights=resnet.pth"):
        own, student = teacher("quick", change)
        assert own == student
    assert teacher("quick", "backbone=test_vit", "unlabelled.teacher.epochs=2")[0].epochs == 2
    (tmp_path / "mine.yaml").write_text("{extends: quick, weights: resnet.pth, mean: [0.3, 0.2, 0.2]}")
    assert teacher(tmp_path / "mine.yaml")[0] == teacher("quick")[0]


def test_the_plans_time_counts_the_teachers_scoring(tmp_path, ward, capsys, monkeypatch):
    monkeypatch.setattr(estimate, "_pace", lambda *_: (60.0, 0.0))
    archive, changes = write_operation(tmp_path / "new.mp4", 10, seed=9), TINY | {"epochs": 1, "calibrate": False}
    tercet.train(replace(ward, videos=ward.videos[:1]), tmp_path / "run", unlabelled=archive, set=changes)
    # At a minute a frame: the teacher's 2 steps of 8, 10 frames and their mirror images, and the student's 3 steps.
    assert "about 60 minutes" in capsys.readouterr().err
