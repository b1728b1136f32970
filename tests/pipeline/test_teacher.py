"""Students of finished models."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import TINY, command, write_voc

import tercet
from tercet import TercetError
from tercet.models.store import Stored, read_spec, under
from tercet.outputs.boxes import MOST_BOXES, taught_boxes
from tercet.vocabulary import Vocabulary


def test_a_student_gets_boxes_and_phases_that_only_its_teacher_has(tmp_path, boxed_run, boxed_data):
    data = tercet.load_dataset(boxed_data)
    bare = replace(data, phases=(), videos=[replace(video, boxes=None, phases=None) for video in data.videos])
    changes = TINY | {"image_size": 64, "epochs": 10, "augment.rotate": 0, "augment.vertical_flip": 0}
    options = {"recipe": "compact", "split": "leave-one-out", "fold": 1, "set": changes}
    archive = write_voc(tmp_path / "archive", {"new": 21})
    run = tercet.train(bare, tmp_path / "run", teacher=boxed_run.model, unlabelled=archive, **options)
    ours, theirs = tercet.evaluate(run.folder, data), boxed_run.evaluations[1]
    assert ours.outputs["detection"]["i"] > 0.5 * theirs.outputs["detection"]["i"] > 20
    assert ours.mean_ap["ivt"] > 0.9 * theirs.mean_ap["ivt"] and "phase" in ours.outputs
    student, teacher = Stored(run.model), Stored(boxed_run.model)
    for name, table in under("members.0.readout.", teacher.weights).items():
        assert student.weights[f"members.0.readout.{name}"].equal(table)
    assert set(student.spec.card.trained_on) > set(teacher.spec.card.trained_on)
    assert student.spec.card.thresholds != teacher.spec.card.thresholds


def test_an_ensemble_teaches_through_the_command(tmp_path, models, video_data):
    teacher = tercet.ensemble([models["frame"], models["tcn"]], tmp_path / "both")
    settings = [f"--set={key}={value}" for key, value in (TINY | {"epochs": 1, "head_prior": "null"}).items()]
    done = command("train", video_data, "--recipe=compact", "--teacher", teacher, "--out", tmp_path / "run", *settings)
    assert (
        "soft labels" in done.stderr and "of disk in" in done.stderr and len(read_spec(tmp_path / "run").members) == 1
    )
    soft = np.load(next(tmp_path.glob("run/stages/soft-labels-*/triplet.npy")))
    hard = np.vstack([video.labels for video in tercet.load_dataset(video_data).videos])
    assert ((soft > 0.5) == hard).all() and soft.min() > 0 and soft.max() < 1


def test_each_fold_learns_from_its_own_teacher_and_never_from_one_that_saw_its_test(tmp_path, frames_data):
    options = {"split": "2-fold", "set": TINY | {"epochs": 1, "calibrate": False}}
    teachers = tercet.train(frames_data, tmp_path / "teachers", **options)
    with pytest.raises(TercetError, match="--teacher has seen the test videos"):
        tercet.train(frames_data, tmp_path / "run", teacher=teachers.models[1], **options)
    assert len(tercet.train(frames_data, tmp_path / "run", teacher=teachers.folder, **options).evaluations) == 2
    with pytest.raises(TercetError, match="another --teacher"):
        tercet.train(frames_data, tmp_path / "run", **options)


def test_classes_are_matched_by_name_and_the_teachers_gaps_keep_their_labels(tmp_path, boxed_run, boxed_data):
    data = tercet.load_dataset(boxed_data)
    names = [("Hook", "Cut", "Duct"), ("needle", "sew", "skin"), data.vocabulary.triplets[0]]
    videos = [replace(video, labels=video.labels[:, [2, 2, 0]], boxes=None) for video in data.videos[1:]]
    other, options = replace(data, vocabulary=Vocabulary.of(names), videos=videos), {"teacher": boxed_run.model}
    tercet.train(other, tmp_path / "run", set=TINY | {"epochs": 1}, **options)
    soft = np.load(next(tmp_path.glob("run/stages/soft-labels-*/triplet.npy")))
    hard = np.vstack([video.labels for video in videos])
    assert (soft[:, 1] == hard[:, 1]).all() and 0 < np.abs(soft - hard)[:, [0, 2]].mean() < 0.1
    strange = Vocabulary.of([("a", "b", each) for each in "cde"])
    with pytest.raises(TercetError, match="needs some in common"):
        tercet.train(replace(other, vocabulary=strange), tmp_path / "strange", set=TINY, **options)


def test_a_teachers_boxes_count_where_they_are_sure_and_no_label_says_otherwise():
    targets, found = np.full((3, 3 + 7 * MOST_BOXES), -1, np.float32), np.zeros((3, MOST_BOXES, 6), np.float32)
    targets[:, :3], targets[2, 3] = [[0, 0, 0], [1, 0, 0], [0, 1, 0]], 1
    found[:, :2] = [[0, 0.9, 0.1, 0.2, 0.3, 0.4], [1, 0.3, 0.5, 0.5, 0.1, 0.1]]
    taught = taught_boxes(targets, found)
    np.testing.assert_allclose(taught[0, :11], [1, 0, 1, 0, -1, -1, 0.1, 0.2, 0.3, 0.4, -1])
    assert taught[1, :4].tolist() == [1, 0, 1, -1] and (taught[2] == targets[2]).all()
