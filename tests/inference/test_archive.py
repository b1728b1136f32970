import threading

import numpy as np
import pytest
from helpers import command, write_operation

import tercet
from tercet import TercetError
from tercet.inference import archive
from tercet.media.sources import VideoFile
from tercet.media.video import decode, to_image


def frames_of(path):
    return np.array([np.asarray(to_image(shown.frame)) for shown in decode(path)], int)


def test_videos_decoded_at_once_give_the_same_files(tmp_path, models, video_data, monkeypatch):
    tercet.predict(models["smoothed"], video_data, tmp_path / "in turn")
    (tmp_path / "broken.mp4").write_text("not a video")
    meeting, read = threading.Barrier(3, timeout=60), VideoFile.read

    def together(source, fps, prepare, wanted=None):
        if wanted is None:
            meeting.wait()
        return read(source, fps, prepare, wanted)

    monkeypatch.setattr(archive, "decoders_for", lambda model: 3)
    monkeypatch.setattr(VideoFile, "read", together)
    done = tercet.predict(models["smoothed"], [tmp_path / "broken.mp4", video_data], tmp_path / "at once")
    assert len(done.written) == 3 and list(done.failed) == ["broken"]
    for name in done.written:
        assert (tmp_path / f"at once/{name}.csv").read_text() == (tmp_path / f"in turn/{name}.csv").read_text()


def test_an_overlay_has_every_frame_with_its_caption_and_nothing_that_is_hidden(tmp_path, boxed_run):
    source = write_operation(tmp_path / "op.mp4", 20, outside=[15], rate=5)
    command("predict", boxed_run.model, source, "--out", tmp_path / "p", "--overlay")
    overlay = tmp_path / "p/overlays/op.mp4"
    drawn, plain = frames_of(overlay), frames_of(source)
    changed = np.abs(drawn - plain).max(axis=3) > 60
    assert len(drawn) == 100 and drawn[70:85].max() < 5 and overlay.stat().st_mode & 0o077 == 0
    assert changed[:60, :25, :80].any(axis=(1, 2)).all() and changed[:60].mean() < 0.2

    stamp, options = overlay.stat().st_mtime_ns, {"overlay": True}
    assert tercet.predict(boxed_run.model, source, tmp_path / "p", **options).skipped == ["op"]
    assert overlay.stat().st_mtime_ns == stamp
    (table := tmp_path / "exclude.csv").write_text("video,start,end\nop,2,4")
    tercet.predict(boxed_run.model, source, tmp_path / "p", exclude=table, **options)
    assert frames_of(overlay)[10:20].max() < 5
    with pytest.raises(TercetError, match="Scores hide nothing"):
        tercet.predict(boxed_run.model, source, tmp_path / "p", exclude=table)


def test_an_overlay_goes_with_its_scores_and_never_replaces_a_users_file(tmp_path, models):
    source, overlay = write_operation(tmp_path / "op.mp4", 4), tmp_path / "p/overlays/op.mp4"
    overlay.parent.mkdir(parents=True)
    overlay.write_text("mine")
    assert "did not write" in tercet.predict(models["frame"], source, tmp_path / "p", overlay=True).failed["op"]
    assert overlay.read_text() == "mine"
    overlay.unlink()
    assert not tercet.predict(models["frame"], source, tmp_path / "p", overlay=True).failed and overlay.exists()
    assert tercet.predict(models["frame"], write_operation(source, 5), tmp_path / "p").written and not overlay.exists()
