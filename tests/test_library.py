"""Tercet from Python: things in memory go in, and tables and plots come out."""

import matplotlib
import numpy as np
import pytest
import torch
from helpers import TINY, command, write_frames_dataset
from PIL import Image

import tercet
from tercet import TercetError

matplotlib.use("agg")


@pytest.fixture(scope="module")
def run(frames_data, tmp_path_factory):
    return tercet.train(frames_data, tmp_path_factory.mktemp("library") / "a_run", split="2-fold", set=TINY)


def test_frames_in_memory_score_as_their_folder_does(tmp_path, run, frames_data):
    model, files = tercet.load(run.models[1]), sorted((frames_data / "videos/case0").iterdir())[:12]
    expected = model.predict(frames_data / "videos/case0").probabilities[:12]
    frames = np.stack([Image.open(file) for file in files])
    for given in (frames, torch.tensor(frames), iter(frames), map(Image.open, files), files):
        np.testing.assert_allclose(model.predict(given).probabilities, expected, atol=1e-5)
    for given in (frames[0], Image.open(files[0]), files[0]):
        np.testing.assert_allclose(model.predict(given).probabilities, expected[:1], atol=1e-5)
    for given in (7, None, frames / 255, frames.transpose(0, 3, 1, 2), [], {"a": 1}, b"video"):
        with pytest.raises(TercetError):
            model.predict(given)


def test_scores_in_memory_are_scored_and_checked_as_files_are(run, frames_data):
    model, expected = tercet.load(run.models[1]), run.evaluations[1]
    scores = [model.predict(frames_data / "videos" / name) for name in expected.videos]
    found = tercet.evaluate(scores, frames_data)
    assert found.mean_ap == pytest.approx(expected.mean_ap) and found.outputs == expected.outputs
    arrays = {each.video: each.probabilities for each in scores}
    compared = tercet.compare(
        {"a": scores, "b": [arrays, {name: 1 - each for name, each in arrays.items()}]}, frames_data
    )
    assert compared.methods[0].mean_ap == found.mean_ap and compared.methods[1].seeds == 2
    with pytest.raises(TercetError, match="was trained on"):
        tercet.evaluate(model.predict(frames_data / "videos" / run.evaluations[2].videos[0]), frames_data)


def test_each_result_is_a_table_a_line_and_a_plot(run, frames_data):
    scores = tercet.load(run.models[1]).predict(frames_data / "videos/case0")
    compared = tercet.compare({"$a": run.folder, "<b>": run.folder}, frames_data)
    results = [scores, run, run.together, compared, tercet.find("*", run.folder), tercet.stats(frames_data)]
    for result in results:
        assert len(result.to_frame()) and len(repr(result)) < 200 and "<table" in result._repr_html_()
        result.plot().figure.canvas.draw()
    assert "<b>" not in compared._repr_html_() and list(scores.to_frame())[:3] == ["frame", "time_s", scores.classes[0]]


@pytest.mark.parametrize("function", ["load", "check", "load_dataset", "stats", "table"])
def test_a_wrong_type_gets_tercets_own_error(function):
    with pytest.raises(TercetError, match="found int"):
        getattr(tercet, function)(7)


def test_a_papers_table(tmp_path, run, frames_data):
    mean, deviation = run.summary()["ivt"]
    assert f"{mean:.1f} ± {deviation:.1f}" in tercet.table(run.folder).markdown()
    latex = command("table", run.folder, f"R&D={run.folder}", "--format", "latex").stdout
    assert rf"{mean:.1f} $\pm$ {deviation:.1f}" in latex and r"a\_run" in latex and r"R\&D" in latex
    pooled = [tercet.evaluate(run.folder / f"fold-{n}/predictions", frames_data, protocol="pooled") for n in (1, 2)]
    assert tercet.table([run.folder], protocol="pooled").runs["a_run"]["ivt"][0] == np.mean(
        [e.mean_ap["ivt"] for e in pooled]
    )
    part = tercet.train(
        write_frames_dataset(tmp_path / "data", 2, 8), tmp_path / "part", split="2-fold", fold=1, set=TINY
    )
    with pytest.raises(TercetError, match="1 of its 2 folds"):
        tercet.table(part.folder)


def test_the_version():
    assert command("--version").stdout.startswith("tercet 0.")
