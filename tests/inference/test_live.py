import itertools
import json
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pytest
import torch
from helpers import command, write_video
from PIL import Image
from rtsp import RtspServer

import tercet
from tercet import TercetError
from tercet.inference.export import resize_in_graph
from tercet.inference.onnx import onnx_runtime, traced
from tercet.media.images import resize
from tercet.media.sources import VideoFile
from tercet.media.stream import Stream
from tercet.media.video import decode, to_image

OPEN = av.open
CAUSAL = ["frame", "smoothed", "tcn", "decoder"]


@pytest.fixture
def video(video_data):
    return video_data / "videos/synthetic-01.mp4"


@pytest.mark.parametrize("kind", CAUSAL)
def test_frame_by_frame_equals_predict_online_at_any_camera_rate(models, video, kind):
    model = tercet.load(models[kind], precision="fp32")
    expected, session = model.predict(video, online=True).probabilities, tercet.Session(model)
    stepped = [session.step(image).probabilities for _, image in VideoFile(video).read(1, np.asarray)]
    np.testing.assert_allclose(stepped, expected, atol=1e-4)
    session.reset()
    at_5_fps = [session.step(to_image(shown.frame), shown.start).probabilities for shown in decode(video)]
    np.testing.assert_allclose(at_5_fps, np.repeat(expected, 5, axis=0), atol=1e-4)


@pytest.mark.parametrize("kind", CAUSAL[1:])
def test_missed_frames_are_gaps(tmp_path, models, video, kind):
    model = tercet.load(models[kind], precision="fp32")
    session, stepped = tercet.Session(model, fps=2), []
    for number, image in VideoFile(video).read(2, lambda image: image, [0, 1, 2, 5, 6, 8, 30, 31, 32]):
        image.save(tmp_path / f"{number}.png")
        stepped.append(session.step(image, number / 2).probabilities)
    np.testing.assert_allclose(stepped, model.predict(tmp_path, fps=2).probabilities, atol=1e-4)


def test_a_slow_reader_gets_the_newest_frame_and_no_queue(tmp_path):
    stream = Stream(str(write_video(tmp_path / "v.mp4", np.arange(10) / 25)))
    with pytest.raises(EOFError):
        stream.next(not_before=99, timeout=60)
    assert stream.next(not_before=0, timeout=0).time == pytest.approx(9 / 25)


def test_the_command_prints_json_lines_and_writes_an_overlay(tmp_path, models):
    source = write_video(tmp_path / "v.mp4", np.arange(30) / 10, size=(320, 180), rate=10)
    done = command("live", models["decoder"], source, "--video", tmp_path / "overlay.mp4")
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    frames = [line["frame"] for line in lines]
    assert frames == sorted(set(frames)) and frames[-1] == 2 and len(lines[0]["probabilities"]) == 8
    assert "default of 0.5" in done.stderr
    with av.open(str(tmp_path / "overlay.mp4")) as file:
        assert next(file.decode(video=0)).to_ndarray(format="gray").std() > 3
    with pytest.raises(TercetError, match="already exists"):
        next(tercet.live(models["decoder"], source, video=source))


def test_a_stream_that_is_cut_and_restored_carries_on_with_no_past(models, capsys):
    model = tercet.load(models["tcn"], precision="fp32")
    with RtspServer() as server:
        address, results = f"rtsp://surgeon:secret@127.0.0.1:{server.port}/theatre", []
        for result in tercet.live(model, address, seconds=60):
            results.append(result)
            if len(results) == 2:
                server.cut(seconds=1)
            if sum(each.reset for each in results) == 2 and not result.reset:
                break
    first, restored = (each for each in results if each.reset)
    assert restored.time_s > results[1].time_s + 1
    # The picture never changes, so only the model's past can tell these results apart.
    np.testing.assert_allclose(restored.probabilities, first.probabilities, atol=1e-6)
    assert np.abs(results[1].probabilities - first.probabilities).max() > 1e-4
    messages = capsys.readouterr().err
    assert "Reconnecting" in messages and "secret" not in messages


def test_a_failed_connection_prints_no_password(models):
    with RtspServer() as server:
        server.cut(seconds=600)
        done = command("live", models["frame"], f"rtsp://surgeon:secret@127.0.0.1:{server.port}/x", check=False)
    assert (
        done.returncode == 1 and "could not get a picture" in done.stderr and "secret" not in done.stderr + done.stdout
    )


@pytest.mark.parametrize("shape", [(480, 854), (434, 774), (20, 33), (32, 32)])
@pytest.mark.parametrize("antialias", [True, False])
def test_the_exported_resize_gives_trainings_pixels_but_for_a_rare_rounding(resizers, shape, antialias):
    pixels = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    ours = resizers[antialias].run(None, {"image": pixels})[0][0].transpose(1, 2, 0)
    gaps = np.abs(ours - resize(Image.fromarray(pixels), 32, antialias))
    # Blending only four pixels often lands exactly between two levels.
    assert gaps.max() <= 1 and gaps.mean() < (0.01 if antialias else 0.02)


@pytest.fixture(scope="module")
def resizers():
    class Resizer(torch.nn.Module):
        def forward(self, image):
            return resize_in_graph(image, 32, self.antialias)

    sessions, sides = {}, ({0: torch.export.Dim("height"), 1: torch.export.Dim("width")},)
    for antialias in (True, False):
        (module := Resizer()).antialias = antialias
        graph = traced(module, (torch.zeros(9, 16, 3, dtype=torch.uint8),), input_names=["image"], dynamic_shapes=sides)
        sessions[antialias] = onnx_runtime("").InferenceSession(graph.model_proto.SerializeToString())
    return sessions


@pytest.mark.parametrize("kind", ["smoothed", "tcn"])
def test_an_export_at_a_cameras_rate_matches_predict_with_one_state(tmp_path, models, video, kind):
    graph = onnx_runtime("").InferenceSession(tercet.export(models[kind], tmp_path / "onnx", fps=5).path)
    about, found = json.loads((tmp_path / "onnx/tercet.json").read_text()), []
    state = {name: np.zeros(each["shape"], each["dtype"]) for name, each in about["state"].items()}
    for frame, image in VideoFile(video).read(about["fps"], np.asarray):
        scores, *following = graph.run(None, {"image": image, "frame": np.array([frame]), **state})
        state = dict(zip(state, following, strict=False))
        found.append(scores)
    expected = tercet.load(models[kind], precision="fp32").predict(video, fps=5).probabilities
    np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize("kind", CAUSAL)
def test_the_onnx_example_matches_pytorch(tmp_path, models, video, kind):
    exported = tercet.export(models[kind], tmp_path / "onnx")
    assert exported.difference < 1e-3 and b"site-packages" not in exported.path.read_bytes()
    for number, image in VideoFile(video).read(1, lambda image: image):
        image.save(tmp_path / f"{number:02}.png")
    example = Path(__file__).parents[2] / "examples/run_onnx.py"
    done = subprocess.run(
        [sys.executable, example, exported.path, *sorted(tmp_path.glob("*.png"))], capture_output=True, check=True
    )
    found = [list(json.loads(line).values()) for line in done.stdout.splitlines()]
    np.testing.assert_allclose(
        found, tercet.load(models[kind], precision="fp32").predict(video).probabilities, atol=1e-3
    )


def test_a_files_overlay_has_every_frame_however_slow_the_model(tmp_path, models):
    source = write_video(tmp_path / "v.mp4", np.arange(50) / 25)
    for _ in tercet.live(models["frame"], source, video=tmp_path / "overlay.mp4"):
        time.sleep(0.5)
    assert len(list(decode(tmp_path / "overlay.mp4"))) == 50


def test_a_streams_overlay_says_when_it_lacks_frames(tmp_path, models, capsys):
    with RtspServer() as server:
        results = tercet.live(models["frame"], f"rtsp://127.0.0.1:{server.port}/x", video=tmp_path / "overlay.mp4")
        for _ in itertools.islice(results, 3):
            time.sleep(0.7)
        results.close()
    assert "fell behind" in capsys.readouterr().err


class MacCamera:
    """As FFmpeg's avfoundation behaves: one rate only, and "try again" between pictures."""

    def __init__(self, path, options):
        if options.get("framerate") != "25":
            raise OSError(5, "Input/output error")
        self.file = OPEN(str(path))
        self.streams = self.file.streams

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.file.close()

    def demux(self, stream):
        if (packet := next(self.file.demux(stream))).size:
            yield packet
        raise BlockingIOError


def test_cameras_on_macos_and_windows(tmp_path, monkeypatch):
    path = write_video(tmp_path / "v.mp4", np.arange(10) / 25)
    monkeypatch.setattr(av, "open", lambda device, format, timeout, options=None: MacCamera(path, options or {}))
    monkeypatch.setattr("tercet.media.stream.sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr("tercet.media.stream._TIMEOUT_S", 1)
    with closing(Stream("0")) as stream:
        captured = stream.next(0, 60)
        while captured.number < 5:
            captured = stream.next(np.nextafter(captured.time, 99), 60)
    assert captured.connection == 0
    monkeypatch.setattr("tercet.media.stream.sys", SimpleNamespace(platform="win32"))
    with pytest.raises(TercetError, match="camera:NAME"):
        Stream("0")
