"""What leaves a hospital shows nothing from outside the body, nothing excluded, and nothing of its source."""

import datetime
import json
import struct

import av
import numpy as np
import openpyxl
import pytest
import timm
from helpers import (
    TINY,
    brightness,
    command,
    remuxed,
    room,
    tissue,
    write_operation,
    write_predictions,
    write_video,
)
from PIL import Image
from scipy import ndimage

import tercet
from tercet import TercetError
from tercet.media import filters, outside, times
from tercet.media.sources import FrameFolder, VideoFile
from tercet.media.survey import find_outside, glance
from tercet.models import lookout


def always(folder, **videos):
    """Predictions of one action from start to end."""
    tables = {}
    for name, path in videos.items():
        frames = VideoFile(path).frame_ids(1)
        tables[name] = frames, np.tile([0.9, 0.01, 0.01, 0.01, 0.01], (len(frames), 1))
    return write_predictions(folder, tables, sources=videos)


def black_seconds(path):
    return (np.flatnonzero(brightness(path) < 3) / 2).tolist()


def halves(start, end):
    return np.arange(start, end, 0.5).tolist()


def test_the_filters_are_scipys():
    values = np.random.default_rng(0).random((12, 17)).astype(np.float32)
    np.testing.assert_array_equal(filters.spread(values, 2, np.minimum), ndimage.minimum_filter(values, 5))
    np.testing.assert_allclose(filters.black_top_hat(values, 1), ndimage.black_tophat(values, 3), atol=1e-6)
    np.testing.assert_allclose(filters.detail(values), values - ndimage.uniform_filter(values, 5), atol=1e-6)
    gradient = (ndimage.sobel(values, 1) + 1j * ndimage.sobel(values, 0)) / 8
    np.testing.assert_allclose(filters.sobel(values), gradient, atol=1e-6)


@pytest.mark.parametrize("seed", range(10))
def test_spans_behave_as_sets_of_seconds(seed):
    one, other = (list(map(tuple, each)) for each in np.sort(np.random.default_rng(seed).integers(0, 40, (2, 4, 2))))

    def seconds(spans):
        return {second for start, end in spans for second in range(start, end)}

    assert seconds(times.without(one, other)) == seconds(one) - seconds(other)
    assert set(np.flatnonzero(times.touched(np.arange(40), np.arange(1, 41), one))) == seconds(one)
    assert (np.diff(np.ravel(times.merged(one + other))) > 0).all()


def test_doubtful_pictures_are_hidden_only_next_to_a_sure_one():
    watch = outside.Watch(1)
    for second, score in enumerate([-9, 0, 0, -9, -9, -9, -9, -9, 0, 9, 0, 0, -9, -9, -9, -9, -9, -9, 9]):
        watch.see(second, score)
    assert watch.spans == [(6, 13), (16, 20)]


def test_real_surgery_stays_visible(real):
    """With its smoke, blood, bags and dark views, and a view from within a trocar."""
    boxes = real / "tool-boxes/JPEGImages"
    frames = FrameFolder(boxes, "", dict(enumerate(path.name for path in sorted(boxes.iterdir())[::4])))
    flagged = [each.outside > outside.SURE for _, each in frames.read(1, glance)]
    assert np.mean(flagged) < 0.01
    for name in ("cholecystectomy-480p", "laparoscopy-720p-with-audio"):
        assert find_outside(VideoFile(real / f"videos/{name}.mp4"), 1) == []


def test_photographs_are_hidden():
    from matplotlib.cbook import get_sample_data
    from sklearn.datasets import load_sample_image

    portrait = Image.open(get_sample_data("grace_hopper.jpg"))
    for image in (portrait, portrait.point(lambda level: level // 4), Image.fromarray(load_sample_image("china.jpg"))):
        assert glance(image).outside > outside.SURE


@pytest.fixture(scope="module")
def excursion(tmp_path_factory, models):
    """Predictions of a video that is outside the body from 8 to 11 s."""
    root = tmp_path_factory.mktemp("excursion")
    tercet.predict(models["frame"], write_operation(root / "v.mp4", 20, outside=range(8, 11)), root / "p")
    return root


def test_footage_outside_the_body_is_in_no_picture_and_has_no_action(tmp_path, excursion, models, capsys):
    tercet.report(excursion / "p", tmp_path / "r", model=models["frame"], threshold=1e-6)
    assert "v: hidden as outside the body: 0:00:06 to 0:00:12" in capsys.readouterr().err
    assert black_seconds(tmp_path / "r/video.mp4") == halves(6, 12)
    assert all(glance(Image.open(path)).outside < 0 for path in tmp_path.glob("r/key-?.jpg"))
    assert "00:00:00.000 --> 00:00:06.000" in (cues := (tmp_path / "r/v.vtt").read_text()) and cues.count("-->") == 2
    found = tercet.find("grasper/retract/gallbladder", excursion / "p", threshold=1e-6)
    assert [(each.start, each.end) for each in found] == [(0, 6), (12, 20)]


def test_the_user_overrules_it_but_not_an_exclusion(tmp_path, excursion):
    tercet.report(excursion / "p", tmp_path / "r")
    (table := tmp_path / "show.csv").write_text((tmp_path / "r/hidden.csv").read_text())
    (exclude := tmp_path / "exclude.csv").write_text("video,start,end\nv,9,10\n")
    for options in (["--show", table], ["--no-hide-outside"]):
        command("report", excursion / "p", "--out", tmp_path / "r", "--exclude", exclude, *options)
        assert black_seconds(tmp_path / "r/video.mp4") == halves(9, 10)


def test_a_source_is_looked_at_if_the_predictions_do_not_vouch_for_it(tmp_path, excursion, models):
    """They may be another tool's, at a low rate, or of a copy in which that footage was black already."""
    blacked = [tissue([0, n]) * (n not in range(8, 11)) for n in range(20)]
    tercet.predict(
        models["frame"], write_video(tmp_path / "v.mp4", range(20), blacked, size=(320, 180)), tmp_path / "a"
    )
    tercet.predict(models["frame"], excursion / "v.mp4", tmp_path / "b", fps=0.2)
    (tmp_path / "c").mkdir()
    (tmp_path / "c/v.csv").write_text((excursion / "p/v.csv").read_text())
    for name in "abc":
        tercet.report(tmp_path / name, tmp_path / "r", source=excursion / "v.mp4")
        assert black_seconds(tmp_path / "r/video.mp4") == halves(6, 12)


def test_live_hides_it_with_a_margin_before_and_hides_what_is_excluded(tmp_path, models):
    source = write_operation(tmp_path / "v.mp4", 8, outside=[3])
    (exclude := tmp_path / "exclude.csv").write_text("video,start,end\nv,6,7\n")
    model = tercet.load(models["frame"])
    model.card.thresholds = [1e-6] * len(model.classes)
    results = list(tercet.live(model, source, video=tmp_path / "overlay.mp4", exclude=exclude))
    assert [r.frame for r in results if r.hidden] == [r.frame for r in results if not r.actions] == [3, 4, 6]
    assert black_seconds(tmp_path / "overlay.mp4") == halves(1, 5) + halves(6, 7)
    assert tercet.Session(model, hide_outside=False).step(room(0)).actions


def test_a_model_carries_its_lookout_which_settles_doubtful_pictures(tmp_path, frames_data, monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained=False, **given: create(name, **given))
    monkeypatch.setattr(lookout, "_OFFSET", 99)
    trained = tercet.train(frames_data, tmp_path / "run", set=TINY | {"weights": "pretrained"}).model
    model = tercet.load(tercet.ensemble([trained, trained], tmp_path / "two"))
    assert model.lookout(np.zeros((96, 128, 3), np.uint8)) == pytest.approx(99, abs=1)
    video = write_operation(tmp_path / "v.mp4", 1)
    assert model.predict(video).outside == []
    monkeypatch.setattr(outside, "_OFFSET", outside._OFFSET - glance(Image.fromarray(tissue([0, 0]))).outside - 1)
    assert model.predict(video).outside and not find_outside(VideoFile(video), 1)


@pytest.fixture(scope="module")
def ward(tmp_path_factory):
    root = tmp_path_factory.mktemp("ward")
    videos = {f"case0{n}": write_video(root / f"case0{n}.mp4", range(120), [99 + n] * 120, rate=1) for n in (1, 2)}
    return always(root / "p", **videos)


def workbook(path, *sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
            for cell in sheet[sheet.max_row]:
                cell.number_format = "h:mm" if isinstance(cell.value, datetime.time) else "General"
    book.save(path)
    return path


HEADER = ["video", "start", "end"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("video,start,end\ncase01,35,35\n", "under 1 s"),
        ("video,start,end\ncase01,0.30,0.45\n", "minutes and seconds"),
        ("video,start,end\ncase01,0.3,1.45\n", "minutes and seconds"),
        ("video,start,end\ncase01,0:30:00,0:45:00\n", "case01 ends at 0:02:00"),
        ('video,start,end,note\ncase02,0,5,"face\ncase01,30,45,\n', "opens a quote"),
        ("video,start,end\n", "has no rows"),
        ([[HEADER, ["case02", 30, 45]], [["video", "von", "bis"], ["case01", 30, 45]]], "sheet 'Sheet2' has no header"),
        ([[HEADER, ["case01", datetime.time(0, 1), datetime.time(0, 2)]]], "minutes:seconds or hours:minutes"),
    ],
)
def test_an_exclusion_that_would_miss_is_refused(tmp_path, ward, content, message):
    table = tmp_path / "t.csv"
    table.write_text(content) if isinstance(content, str) else (table := workbook(tmp_path / "t.xlsx", *content))
    with pytest.raises(TercetError, match=message):
        tercet.report(ward, tmp_path / "out", exclude=table)
    with pytest.raises(TercetError, match=message):
        tercet.find("*", ward, clips=tmp_path / "out", exclude=table)
    assert not (tmp_path / "out").exists()


def test_what_is_excluded_is_listed_and_has_no_subtitle(tmp_path, ward, capsys):
    (table := tmp_path / "t.csv").write_text("video,start,end\ncase01,30.5,45\ncase01,0:01:50,0:05:00\n")
    tercet.report(ward, tmp_path / "r", exclude=table)
    assert "case01: hidden as excluded: 0:00:30 to 0:00:45, 0:01:50 to 0:02:00" in capsys.readouterr().err
    assert "case01,0:00:30.5,0:00:45,excluded" in (tmp_path / "r/hidden.csv").read_text()
    cues = [line for line in (tmp_path / "r/operations/case01/case01.vtt").read_text().splitlines() if "-->" in line]
    assert cues == ["00:00:00.000 --> 00:00:30.000", "00:00:45.000 --> 00:01:50.000"]
    with pytest.raises(TercetError, match="no row for case02"):
        tercet.report(ward / "case02.csv", tmp_path / "r", exclude=table)


def packets(path):
    with av.open(str(path)) as file:
        return [bytes(packet) for packet in file.demux(video=0) if packet.size]


def test_by_default_a_report_holds_the_sources_pictures_and_nothing_else_of_it(tmp_path):
    with av.open(str(tmp_path / "raw.mp4"), "w") as file:
        video, audio = file.add_stream("libx264", rate=5), file.add_stream("aac", rate=8000)
        video.width, video.height = 320, 180
        for number in range(15):
            file.mux(video.encode(av.VideoFrame.from_ndarray(tissue(number // 5), format="rgb24")))
        sound = av.AudioFrame.from_ndarray(np.zeros((2, 8000), np.float32), format="fltp", layout="stereo")
        sound.sample_rate = 8000
        file.mux([*video.encode(), *audio.encode(sound), *audio.encode()])
    source = remuxed(tmp_path / "raw.mp4", tmp_path / "Surname_1961/v.mp4", title="Surname", handler_name="Surname")
    content = source.read_bytes()
    matrix, turned = content.index(b"tkhd") + 44, struct.pack(">9i", 0, 1 << 16, 0, -1 << 16, 0, 0, 0, 0, 1 << 30)
    # The encoder's note within the stream stands in for a recorder's.
    source.write_bytes((content[:matrix] + turned + content[matrix + 36 :]).replace(b"videolan", b"Surname!"))
    predictions = always(tmp_path / "Surname", v=source)
    tercet.report(predictions, tmp_path / "r")
    assert not [path for path in (tmp_path / "r").iterdir() if b"Surname" in path.read_bytes()]
    with av.open(str(tmp_path / "r/video.mp4")) as copy:
        assert [stream.type for stream in copy.streams] == ["video"]
    both = [[image for _, image in VideoFile(path).read(5, np.asarray)] for path in (source, tmp_path / "r/video.mp4")]
    np.testing.assert_array_equal(*both)
    command("report", predictions, "--out", tmp_path / "r", "--link")
    assert '"./../Surname_1961/v.mp4"' in (tmp_path / "r/index.html").read_text()
    assert "video.mp4" not in json.loads((tmp_path / "r/report.json").read_text())["files"]


def test_pictures_that_a_trimmed_file_still_holds_are_not_copied(tmp_path):
    pictures = [room(0)] * 4 + [tissue(0)] * 8
    source = write_video(tmp_path / "v.mp4", np.arange(-4, 8) / 2, pictures, size=(320, 180), rate=2)
    assert len(packets(source)) == 12 and len(brightness(source)) == 8
    tercet.report(always(tmp_path / "p", v=source), tmp_path / "r")
    assert len(packets(tmp_path / "r/video.mp4")) == 8
