"""A command deletes only what it wrote, clears what a killed run left, and is alone in its folder."""

import signal
import stat
import subprocess
import sys

import numpy as np
import pytest
from helpers import TINY, command, write_frames_dataset, write_operation, write_predictions

import tercet
from tercet import TercetError
from tercet.folders import held, whole_folder
from tercet.pipeline import assembly

KILLED_REPORT = """
import os, signal, sys, tercet
from tercet.reports import operation

operation.write_page = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)
tercet.report(*sys.argv[1:])
"""


@pytest.fixture
def predictions(tmp_path):
    video = write_operation(tmp_path / "in/v.mp4", 6)
    return write_predictions(tmp_path / "p", {"v": (range(6), np.full((6, 5), 0.9))}, sources={"v": video})


def test_a_new_report_leaves_hidden_entries_alone(tmp_path, predictions):
    tercet.report(predictions, tmp_path / "r")
    mine = [tmp_path / "r/.git/config", tmp_path / "r/.nojekyll", tmp_path / "r/.partial-notes"]
    for path in mine:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    (tmp_path / "in/v.mp4").unlink()
    tercet.report(predictions, tmp_path / "r")
    assert [path.read_text() for path in mine] == ["mine"] * 3 and not (tmp_path / "r/video.mp4").exists()


def test_a_ledger_cannot_name_files_outside_its_folder(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "mine.txt").write_text("mine")
    (tmp_path / "out/list.json").write_text('{"format": "x", "version": 1, "files": ["../mine.txt"]}')
    with whole_folder(tmp_path / "out", ledger=("list.json", "x")):
        pass
    assert (tmp_path / "mine.txt").exists()


def test_a_rerun_clears_the_video_that_a_killed_report_left(tmp_path, predictions):
    killed = subprocess.run([sys.executable, "-c", KILLED_REPORT, predictions, tmp_path / "out/r"], capture_output=True)
    (left,) = (tmp_path / "out").rglob("*.mp4")
    assert killed.returncode == -signal.SIGKILL and stat.S_IMODE(left.stat().st_mode) == 0o600
    tercet.report(predictions, tmp_path / "out/r")
    assert not list((tmp_path / "out").rglob(".*")) and len(list((tmp_path / "out").rglob("*.mp4"))) == 1


def test_pictures_are_for_their_owner_alone(tmp_path, models, video_data):
    video = write_operation(tmp_path / "in/v.mp4", 2)
    tercet.predict(models["frame"], video, tmp_path / "p")
    (tmp_path / "out/report").mkdir(parents=True)
    tercet.report(tmp_path / "p", tmp_path / "out/report", model=models["frame"], threshold=1e-6)
    tercet.find("*", tmp_path / "p", clips=tmp_path / "out/clips", threshold=1e-6)
    list(tercet.live(models["frame"], video, video=tmp_path / "out/overlay.mp4"))
    pictures = [path for path in (tmp_path / "out").rglob("*") if path.suffix in (".mp4", ".jpg")]
    assert len(pictures) > 20 and {stat.S_IMODE(path.stat().st_mode) for path in pictures} == {0o600}


def test_training_again_keeps_what_the_user_put_in_the_run(tmp_path, frames_data):
    data = write_frames_dataset(tmp_path / "data", videos=2, length=8)
    (tmp_path / "split.yaml").write_text("{train: [case0], test: [case1]}")
    run = tercet.train(data, tmp_path / "run", split=tmp_path / "split.yaml", set=TINY)
    tercet.predict(run.model, frames_data / "videos/case5", tmp_path / "run/predictions")
    (run.model / "notes.txt").write_text("mine")
    (data / "labels/case0.json").write_text((data / "labels/case1.json").read_text())  # So the model is replaced.
    tercet.train(data, tmp_path / "run", split=tmp_path / "split.yaml", set=TINY)
    assert tercet.evaluate(tmp_path / "run/predictions/case5.csv", frames_data).videos == ["case5"]
    assert (run.model / "notes.txt").exists() and tercet.evaluate(tmp_path / "run", data).videos == ["case1"]


def test_predict_does_not_overwrite_a_users_file_of_a_videos_name(tmp_path, models, video_data):
    tercet.predict(models["frame"], video_data / "videos/synthetic-01.mp4", tmp_path)
    (tmp_path / "synthetic-02.csv").write_text("mine")
    assert "did not write" in tercet.predict(models["frame"], video_data, tmp_path).failed["synthetic-02"]
    assert (tmp_path / "synthetic-02.csv").read_text() == "mine"


def test_a_second_train_with_another_seed_is_refused_while_the_first_runs(tmp_path, frames_data, monkeypatch):
    save, second = assembly.save, []
    options = [word for key, value in (TINY | {"seed": 1}).items() if value for word in ("--set", f"{key}={value}")]

    def meanwhile(*arguments):
        second.append(command("train", frames_data, "--out", tmp_path, *options, check=False))
        save(*arguments)

    monkeypatch.setattr(assembly, "save", meanwhile)
    model = tercet.load(tercet.train(frames_data, tmp_path, set=TINY).model)
    assert second[0].returncode == 1 and "with other settings" in second[0].stderr and model.card.recipe["seed"] == 0


def test_equal_settings_share_a_folder_and_leave_each_others_partial_files(tmp_path):
    with held(tmp_path, ["a"]):
        (partial := tmp_path / ".partial-0123456789ab").touch()
        with held(tmp_path, ["a"]):
            assert partial.exists()
        for other in (["b"], None):
            with pytest.raises(TercetError, match="another Tercet command"), held(tmp_path, other):
                pass
    with held(tmp_path):
        assert not partial.exists()
    assert not list(tmp_path.iterdir())
