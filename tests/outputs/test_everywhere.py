"""Further outputs, from training to every command."""

import json
import shutil

import numpy as np
import pytest
from helpers import TINY, command, with_tools, write_video, write_voc

import tercet
from tercet.media.sources import VideoFile
from tercet.outputs.base import Output
from tercet.outputs.registry import FURTHER
from tercet.predictions.folder import Predictions


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    pictures = [np.asarray(with_tools([5, second])[0]) for second in range(12)]
    return write_video(tmp_path_factory.mktemp("video") / "op.mp4", range(12), pictures, size=(64, 64), rate=1)


def test_a_run_writes_and_scores_them(boxed_run, boxed_data):
    folder = boxed_run.folder / "predictions"
    assert (folder / "phases/case0.csv").read_text().startswith("frame,time_s,early,late\n0,0,")
    result = json.loads(command("evaluate", folder, "--labels", boxed_data, "--json").stdout)
    assert result == json.loads(json.dumps(tercet.evaluate(folder, boxed_data).to_json()))
    assert result["phase"]["true_segments"] == 2 and result["detection"].keys() == {"i", "ivt"}
    printed = command("evaluate", folder, "--labels", boxed_data).stdout
    assert f"accuracy {result['phase']['accuracy']:.1f}%" in printed and "with the right triplet" in printed


def test_labels_of_instruments_alone_score_what_they_have(tmp_path, boxed_run):
    labels = write_voc(tmp_path / "voc", {"new": 11})
    tercet.predict(boxed_run.model, labels, tmp_path / "p")
    result = tercet.evaluate(tmp_path / "p", labels)
    assert result.mean_ap["i"] > 80 and result.mean_ap["ivt"] is None and result.outputs["detection"]["ivt"] is None
    assert "no triplets" in command("evaluate", tmp_path / "p", "--labels", labels).stdout


def test_live_and_export_agree_with_predict(tmp_path, boxed_run, video):
    import onnxruntime

    model = tercet.load(boxed_run.model, precision="fp32")
    whole, session = model.predict(video).outputs, tercet.Session(model, hide_outside=False)
    graph = onnxruntime.InferenceSession(tercet.export(boxed_run.model, tmp_path / "onnx").path)
    about = json.loads((tmp_path / "onnx/tercet.json").read_text())
    state = {name: np.zeros(each["shape"], each["dtype"]) for name, each in about["state"].items()}
    for frame, image in VideoFile(video).read(1, np.asarray):
        result = session.step(image)
        values = graph.run(None, {"image": image, "frame": np.array([frame]), **state})
        exported = dict(zip((each.name for each in graph.get_outputs()), values, strict=True))
        state = {name: exported[f"next_{name}"] for name in state}
        for name in ("phase", "boxes"):
            np.testing.assert_allclose(result.values[name].rows[0], whole[name].rows[frame], atol=1e-3)
            np.testing.assert_allclose(exported[name], whole[name].rows[frame], atol=1e-3)
        assert result.to_json()["phase"] == about["outputs"]["phase"]["classes"][exported["phase"].argmax()]
    hidden = tercet.Session(model, exclude=[(0, 5)]).step(image).to_json()
    assert hidden["phase"] is None and hidden["boxes"] == [] != result.to_json()["boxes"]


def test_find_and_the_report_show_them_but_not_where_hidden(tmp_path, boxed_run, video):
    tercet.predict(boxed_run.model, video, tmp_path / "p")
    (tmp_path / "exclude.csv").write_text("video,start,end\nop,4,8")
    options = {"exclude": tmp_path / "exclude.csv", "hide_outside": False}
    found = tercet.find("Phase/*", tmp_path / "p", **options)
    assert {second for each in found for second in range(int(each.start), int(each.end))} == {0, 1, 2, 3, 8, 9, 10, 11}
    assert not any(each.action.startswith("phase") for each in tercet.find("*", tmp_path / "p", **options))
    page = tercet.report(tmp_path / "p", tmp_path / "r", **options).read_text()
    data = json.loads(page.split('type="application/json">')[1].split("</script>")[0])
    assert data["classes"][data["predicted"][0][0]]["lane"] == "phase"
    assert any(data["boxes"][:4]) and not any(data["boxes"][4:8])
    assert len((tmp_path / "r/phases.csv").read_text().splitlines()) == 1 + len(found)


def test_a_users_file_is_kept_and_a_lost_one_is_written_again(tmp_path, boxed_run, video):
    (tmp_path / "boxes").mkdir()
    (tmp_path / "boxes/op.csv").write_text("mine")
    assert "did not write" in tercet.predict(boxed_run.model, video, tmp_path).failed["op"]
    assert (tmp_path / "boxes/op.csv").read_text() == "mine"
    for _ in range(2):
        shutil.rmtree(tmp_path / "boxes")
        assert tercet.predict(boxed_run.model, video, tmp_path).written == ["op"]
    assert tercet.predict(boxed_run.model, video, tmp_path).skipped == ["op"]


def test_ensembles_fine_tuning_distillation_and_int8_keep_them(tmp_path, boxed_run, boxed_data, video):
    plain = tercet.train(boxed_data, tmp_path / "plain", set=TINY | {"epochs": 1, "outputs": None}).model
    own = tercet.load(boxed_run.model, precision="fp32").predict(video).outputs
    joint = tercet.load(tercet.ensemble([plain, boxed_run.model], tmp_path / "both"), precision="fp32").predict(video)
    changes = {"init": str(boxed_run.model), "epochs": 1, "optimizer.lr": 1e-9, "freeze": 0, "batch_size": 32}
    changes |= {"distill": {"strategy": "fct", "from_epochs": [1]}}
    tuned = tercet.load(tercet.train(boxed_data, tmp_path / "tuned", set=changes).model).predict(video)
    for other in (joint, tuned, tercet.load(boxed_run.model, precision="int8").predict(video)):
        assert np.median(np.abs(other.outputs["boxes"].rows[:, 0, 1] - own["boxes"].rows[:, 0, 1])) < 0.1
    np.testing.assert_allclose(joint.outputs["phase"].rows, own["phase"].rows)


class Busy(Output):
    """All that a new output has to say."""

    name = "busy"

    def classes(self, datasets):
        return ("two at once",)

    def targets(self, dataset, video, classes, vocabulary):
        return (video.labels.sum(axis=1, keepdims=True) > 1).astype(np.float32)


def test_a_new_output_is_one_class_and_one_line(tmp_path, frames_data, video, request):
    FURTHER.append(busy := Busy())
    request.addfinalizer(FURTHER.pop)
    run = tercet.train(frames_data, tmp_path / "run", split="6-fold", fold=1, set=TINY | {"epochs": 8})
    assert run.evaluations[1].to_json()["busy"]["ap"] > 50
    tercet.predict(run.model, video, tmp_path / "p")
    written = Predictions.open(tmp_path / "p").outputs("op", np.arange(12))[busy].rows
    live = next(iter(tercet.live(run.model, video, hide_outside=False)))
    assert live.to_json()["busy"] == {"two at once": pytest.approx(written[live.frame, 0], abs=1e-3)}
    assert tercet.export(run.model, tmp_path / "onnx").difference < 1e-3
    assert (tercet.report(tmp_path / "p", tmp_path / "r").parent / "busy.csv").exists()
