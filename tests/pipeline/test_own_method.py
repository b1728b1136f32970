import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY, command

import tercet
from tercet.pipeline.frame_stage import FrameStage
from tercet.pipeline.inputs import Inputs
from tercet.pipeline.recipe import load_recipe

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_example_trains_predicts_and_exports(tmp_path, video_data):
    changes = TINY | {"temporal.epochs": 2}
    run = tercet.train(
        video_data, tmp_path / "run", recipe=EXAMPLES / "own_method.yaml", split="3-fold", fold=1, set=changes
    )
    assert "loss_consistency" in (run.folder / "metrics.csv").read_text()
    assert "own_method:" not in (stored := (run.model / "model.json").read_text()) and "examples" not in stored
    (name,) = run.evaluations[1].videos
    video, code = video_data / f"videos/{name}.mp4", f"{EXAMPLES / 'own_method.py'}:Recurrent"
    assert (
        "--temporal MODULE:Recurrent"
        in command("predict", run.model, video, "--out", tmp_path / "p", check=False).stderr
    )
    command("predict", run.model, video, "--out", tmp_path / "p", "--temporal", code)
    ours, theirs = (
        np.loadtxt(f / f"{name}.csv", delimiter=",", skiprows=1) for f in (tmp_path / "p", run.folder / "predictions")
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-5)
    assert tercet.export(tercet.load(run.model, temporal=code), tmp_path / "onnx").difference < 1e-3


def test_an_edit_is_another_method_and_a_move_is_not(tmp_path, frames_data):
    dataset, keys = tercet.load_dataset(frames_data), []
    for number, addition in enumerate(("", "", "\nCHANGED = 1\n")):
        module = Path(shutil.copy(EXAMPLES / "own_method.py", tmp_path / f"moved_{number}.py"))
        module.write_text(module.read_text() + addition)
        settings = load_recipe("quick", TINY | {"loss": f"{module}:focal"}).frame()
        keys.append(FrameStage("", settings, Inputs(dataset.vocabulary, 1, (), tuple(dataset.videos))).key())
    assert keys[0] == keys[1] != keys[2]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"loss": "nowhere:focal"}, "Could not import 'nowhere'"),
        ({"loss": "focal"}, "or module:Name"),
        ({"loss": "slips:focl"}, "Did you mean 'focal'"),
        ({"loss": "slips:focal", "loss_options.gama": 1}, "gama"),
        ({"loss": "slips:mean"}, "a value for each logit"),
        ({"sampler": "slips:focal"}, "subclass of tercet.Sampler"),
        ({"sampler": "slips:Short"}, "The sampler must give"),
        ({"objective": "slips:Consistent", "objective_options.wieght": 1}, "wieght"),
        ({"sampler_options.a": 1}, "for your own code"),
    ],
    ids=json.dumps,
)
def test_a_slip_gets_a_message(tmp_path, frames_data, changes, message, monkeypatch):
    slips = "\nmean = lambda a, b: (a - b).mean()\nclass Short(tercet.Sampler):\n  def rows(self, *_): return [0]\n"
    (tmp_path / "slips.py").write_text((EXAMPLES / "own_method.py").read_text() + slips)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    sys.modules.pop("slips", None)
    with pytest.raises(tercet.TercetError, match=message):
        tercet.train(frames_data, "run", set=TINY | changes)
