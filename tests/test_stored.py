"""Files that a released Tercet wrote, kept in `stored/`, must open whole in this one.

Each run there is an ensemble of frame and temporal models on `write_frames_dataset(videos=3, length=8)`.
Weights are too large to keep, so `shapes.json` lists them, `with_weights` draws them, and `expected.csv` has what that
release predicted with them.
"""

import gzip
import hashlib
import json
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from helpers import weights_of, write_frames_dataset
from PIL import Image

import tercet
from tercet.models.spec import ModelSpec
from tercet.models.store import read_spec, read_weights, save_model

RELEASES = sorted((Path(__file__).parent / "stored").iterdir())


def with_weights(model, shapes):
    weights = {}
    for name, shape in shapes.items():
        drawn = np.random.RandomState(zlib.crc32(name.encode())).normal(size=shape)
        drawn = drawn / np.prod(shape[1:]) ** 0.5 if len(shape) > 1 else drawn / 10
        is_scale = len(shape) == 1 and name.endswith(("weight", "running_var"))
        weights[name] = np.asarray(1 + drawn if is_scale else drawn, np.float32)
    safetensors.numpy.save_file(weights, model / "weights.safetensors")
    # The id that those releases would have given these weights.
    content = json.loads((model / "model.json").read_text())
    content["card"]["id"] = ""
    hashed = json.dumps(content, sort_keys=True).encode() + (model / "weights.safetensors").read_bytes()
    content["card"]["id"] = hashlib.sha256(hashed).hexdigest()[:24]
    (model / "model.json").write_text(json.dumps(content))
    return model


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def stored(request, tmp_path, monkeypatch):
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)
    write_frames_dataset(tmp_path / "data", videos=3, length=8)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_a_stored_model_predicts_as_it_did(stored):
    model = with_weights(stored / "run/model", json.loads((stored / "shapes.json").read_text()))
    scores = tercet.load(model, device="cpu", precision="fp32").predict("data/videos/case2")
    expected = np.loadtxt("expected.csv", delimiter=",")
    assert np.ptp(expected, axis=0).min() > 1e-3
    np.testing.assert_allclose(scores.probabilities, expected, atol=1e-5)


def test_stored_predictions_score_as_they_did(stored):
    expected = json.loads((stored / "run/evaluation.json").read_text())["mean_ap"]
    assert tercet.evaluate("run/predictions", "data").mean_ap == pytest.approx(expected)


def test_saving_a_stored_model_again_keeps_its_id(stored):
    model = with_weights(stored / "run/model", json.loads((stored / "shapes.json").read_text()))
    before = read_spec(model)
    today = ModelSpec(card=before.card.model_copy(update={"id": "", "recipe": {}}), members=before.members)
    save_model(model, today, read_weights(model / "weights.safetensors"))
    assert read_spec(model) == before


def test_a_stored_run_opens_in_a_report(stored):
    page = tercet.report("run", "report", labels="data").read_text()
    assert "curves-frame.png" in page and "curves-temporal.png" in page


def test_a_stored_fingerprint_still_tells_a_training_video(stored):
    model = with_weights(stored / "run/model", json.loads((stored / "shapes.json").read_text()))
    tercet.predict(model, "data/videos/case0", "p")
    with pytest.raises(tercet.TercetError, match="trained on case0"):
        tercet.evaluate("p", "data")


def test_a_stored_run_that_is_finished_is_not_trained_again(stored, capsys):
    model = with_weights(stored / "run/model", json.loads((stored / "shapes.json").read_text()))
    before, recipe = weights_of(model), json.loads((stored / "run/run.json").read_text())["recipe"]
    (stored / "recipe.yaml").write_text(json.dumps(recipe))
    (stored / "split.yaml").write_text("{train: [case0], validation: [case1], test: [case2]}")
    for _ in range(2):
        run = tercet.train("data", "run", recipe="recipe.yaml", split="split.yaml")
        assert weights_of(run.model) == before and run.evaluations[1].videos == ["case2"]
        assert "frame model: starting" not in (said := capsys.readouterr().err) and "Keeping the model" in said


def test_a_stored_export_runs_in_todays_example(tmp_path):
    """It is of a smoothed model with patterned weights, which compress."""
    folder, example = Path(__file__).parent / "stored-export", Path(__file__).parents[1] / "examples/run_onnx.py"
    (model := tmp_path / "model.onnx").write_bytes(gzip.decompress((folder / "model.onnx.gz").read_bytes()))
    for level in (60, 220):
        Image.new("RGB", (30, 20), (level,) * 3).save(tmp_path / f"{level}.png")
    lines = subprocess.check_output([sys.executable, example, model, "60.png", "220.png"], cwd=tmp_path).splitlines()
    expected = np.loadtxt(folder / "expected.csv", delimiter=",")
    np.testing.assert_allclose([list(json.loads(line).values()) for line in lines], expected, atol=1e-4)
