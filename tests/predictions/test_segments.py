import csv
import json

import av
import numpy as np
import pytest
from helpers import SMALL, command, write_predictions, write_video
from sklearn.metrics import f1_score

import tercet
from tercet import TercetError
from tercet.media.sources import VideoFile
from tercet.predictions.segments import Segment, segment, segments_vtt
from tercet.predictions.thresholds import best_cut, fit_thresholds


def spans(values, frames=None):
    scores = np.array(values, float)[:, None]
    found = segment("v", np.array(frames or range(len(values))), scores, 1, ["a"], [0.5])
    return [(each.start, each.end) for each in found]


def test_flicker_is_smoothed():
    assert spans([0.1, 0.9, 0.4, 0.6, 0.35, 0.1]) == [(1, 5)]
    assert spans([0.9, 0.9, 0.1, 0.1, 0.9, 0.1, 0.1, 0.1, 0.9, 0.9]) == [(0, 5), (8, 10)]
    assert spans([0.1, 0.9, 0.1]) == spans([0.4] * 5) == []


def test_no_action_crosses_a_black_or_missing_frame():
    assert spans([0.9, 0.9, 0, 0.9, 0.9]) == [(0, 2), (3, 5)]
    assert spans([0.9] * 5, [0, 1, 3, 4, 60]) == [(0, 2), (3, 5), (60, 61)]


@pytest.mark.parametrize("seed", range(10))
def test_segments_of_random_scores_are_apart_long_and_reach_the_threshold(seed):
    values = np.random.default_rng(seed).random(300) ** 3
    found = spans(values)
    assert found and all(end - start >= 2 and values[int(start) : int(end)].max() >= 0.5 for start, end in found)
    assert (np.array(found)[1:, 0] - np.array(found)[:-1, 1] > 2).all()


@pytest.mark.parametrize("seed", range(10))
def test_the_threshold_has_the_best_f1(seed):
    random = np.random.default_rng(seed)
    labels = np.append(True, random.random(40) < 0.3)
    scores = (0.1 + 0.6 * random.random(41) + 0.2 * labels).round(1)
    assert f1_score(labels, scores >= best_cut(labels, scores)) == max(
        f1_score(labels, scores >= cut) for cut in scores
    )


def test_a_rare_class_leans_on_the_shared_threshold():
    labels = np.stack([np.arange(600) < 300, np.arange(600) < 1, np.zeros(600, bool)], axis=1)
    common, rare, absent = fit_thresholds([labels], [np.where(labels, [0.8, 0.1, 0], [0.4, 0.02, 0.01])])
    assert common == absent == pytest.approx(0.6) and rare == pytest.approx((0.06 + 30 * 0.6) / 31, abs=1e-3)


def test_calibrated_thresholds_leave_their_default_as_videos_grow_in_number():
    labels = np.stack([np.arange(600) < 300] * 2, axis=1)
    others = labels & [True, False]
    scores = [np.where(labels, [0.8, 0.02], [0.6, 0.0]), np.where(others, 0.8, [0.6, 0.0])]
    few, many = (fit_thresholds([labels] + [others] * n, scores[:1] + scores[1:] * n, 0.3) for n in (1, 39))
    assert 0.3 < few[0] < 0.41 and many[0] == pytest.approx(0.7, abs=0.01)
    assert many[1] == pytest.approx(0.7, abs=0.01)  # One video's class scores low out of fold, and keeps no low cut.


def test_subtitles_do_not_overlap_and_stay_text():
    text = segments_vtt([Segment("v", "<b>a --> b", 1, 3, 1), Segment("v", "c", 2, 3601.5, 1)])
    cues = [
        "00:00:01.000 --> 00:00:02.000\n&lt;b&gt;a --&gt; b",
        "00:00:02.000 --> 00:00:03.000\n&lt;b&gt;a --&gt; b\nc",
    ]
    assert text == "\n\n".join(["WEBVTT", *cues, "00:00:03.000 --> 01:00:01.500\nc\n"])


@pytest.fixture
def archive(tmp_path):
    scores = np.full((10, 5), 0.01)
    scores[2:7, 2], scores[7:9, 0] = 0.9, 0.7
    video = write_video(tmp_path / "in/=a.mp4", np.arange(100) / 10, 30 + np.arange(100) // 10 * 20, rate=10)
    tables = {"=a": (range(10), scores), "b": (range(10), scores[:, ::-1] * 0.5)}
    return write_predictions(tmp_path / "p", tables, SMALL, {"=a": video}, thresholds=[0.5, 0.5, 0.4, 0.5, 0.5])


def test_find_uses_the_models_thresholds(archive):
    rows = list(csv.reader(command("find", "Hook/cut/*", archive).stdout.splitlines()))
    assert rows[1:] == [["'=a", "hook/cut/duct", "2.0", "7.0", "0.9"], ["b", "hook/cut/duct", "2.0", "7.0", "0.45"]]
    assert len(json.loads(command("find", "*", archive, "--json", "--threshold", "0.6").stdout)) == 2
    assert [each.action for each in tercet.find("liver", archive)] == ["grasper/retract/liver"]
    with pytest.raises(TercetError, match="Did you mean"):
        tercet.find("hook/cutt/duct", archive)


def test_clips_hold_their_segments_and_nothing_excluded(tmp_path, archive):
    (exclude := tmp_path / "out.csv").write_text("video;start;end\n=A.mp4;0:00:04;5\n")
    found = tercet.find("hook/*", archive / "=a.csv", clips=tmp_path / "clips", exclude=exclude)
    assert [(each.start, each.end) for each in found] == [(2, 4), (5, 7)]
    levels = [level for each in found for _, level in VideoFile(tmp_path / each.clip).read(10, np.mean)]
    assert levels == pytest.approx(np.repeat([70, 90, 130, 150], 10), abs=5)
    exclude.write_text("video,start,end\nc,4,5\n")
    with pytest.raises(TercetError, match="row 2: no video 'c'"):
        tercet.find("hook/*", archive, clips=tmp_path / "more", exclude=exclude)


def test_a_clip_has_no_audio_and_no_metadata(tmp_path, real):
    with (
        av.open(str(real / "videos/laparoscopy-720p-with-audio.mp4")) as source,
        av.open(str(tmp_path / "v.mp4"), "w") as copy,
    ):
        copy.metadata["title"] = "Patient 1234"
        streams = [copy.add_stream_from_template(stream) for stream in source.streams]
        assert len(streams) == 2
        for packet in (packet for packet in source.demux() if packet.dts is not None):
            packet.stream = streams[packet.stream.index]
            copy.mux(packet)
    predictions = write_predictions(
        tmp_path / "p", {"v": ([3, 4], np.eye(5)[[0, 0]])}, sources={"v": tmp_path / "v.mp4"}
    )
    (found,) = tercet.find("*", predictions, clips=tmp_path / "clips")
    with av.open(found.clip) as clip:
        assert [stream.type for stream in clip.streams] == ["video"] and clip.streams[0].frames == 50
    assert b"Patient 1234" not in (tmp_path / found.clip).read_bytes()
