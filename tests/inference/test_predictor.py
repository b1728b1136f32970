import json
import shutil

import numpy as np
import pytest
from helpers import TINY, command, videos_in, write_video

import tercet
from tercet import TercetError
from tercet.media.sources import VideoFile
from tercet.models.store import read_spec
from tercet.predictions.folder import Predictions


@pytest.fixture
def video(video_data):
    return video_data / "videos/synthetic-01.mp4"


def test_the_command_writes_what_the_api_returns(tmp_path, models, video):
    command("predict", models["frame"], video, "--out", tmp_path, "--features", "--online")
    written, scores = (
        Predictions.open(tmp_path)["synthetic-01"],
        tercet.load(models["frame"]).predict(video, features=True),
    )
    assert (tmp_path / "synthetic-01.csv").read_text().startswith("frame,time_s,grasper/retract/gallbladder,")
    assert written.frames.tolist() == written.times.tolist() == list(range(24))
    np.testing.assert_allclose(written.probabilities, scores.probabilities, rtol=1e-5)
    np.testing.assert_allclose(np.load(tmp_path / "features/synthetic-01.npz")["features"], scores.features, atol=1e-5)


def test_a_real_video_gives_32_rows(real, models):
    assert len(tercet.load(models["offline"]).predict(real / "videos/cholecystectomy-480p.mp4")) == 32


def test_a_video_and_its_frames_give_the_same_scores(tmp_path, models, video):
    for number, image in VideoFile(video).read(1, lambda image: image):
        image.save(tmp_path / f"{number}.png")
    model = tercet.load(models["tcn"])
    np.testing.assert_array_equal(model.predict(tmp_path).probabilities, model.predict(video).probabilities)


def test_a_temporal_model_keeps_its_rate_when_frames_come_faster(models, video):
    model = tercet.load(models["decoder"], precision="fp32")
    faster = model.predict(video, fps=5)
    np.testing.assert_allclose(faster.probabilities[::5], model.predict(video).probabilities, atol=1e-5)
    assert faster.times[7] == 1.4
    with pytest.raises(TercetError, match="whole multiple"):
        model.predict(video, fps=2.5)


def test_online_refuses_a_model_that_sees_the_future(tmp_path, models, video):
    for attempt in (
        lambda: tercet.predict(models["offline"], video, tmp_path / "p", online=True),
        lambda: tercet.Session(models["offline"]),
        lambda: tercet.export(models["offline"], tmp_path / "p"),
    ):
        with pytest.raises(TercetError, match="looks at later frames"):
            attempt()
    assert not (tmp_path / "p").exists()


def test_scoring_on_training_videos_is_refused_under_any_name(tmp_path, models, video_data):
    data = shutil.copytree(video_data, tmp_path / "data")
    (data / "videos/synthetic-01.mp4").rename(data / "videos/new.mp4")
    (data / "labels/synthetic-01.json").rename(data / "labels/new.json")
    tercet.predict(models["frame"], data / "videos/new.mp4", tmp_path / "p", challenge=True)
    shutil.rmtree(data / "videos")
    with pytest.raises(TercetError, match="trained on new"):
        tercet.evaluate(tmp_path / "p", data)
    result = tercet.evaluate(tmp_path / "p", data, allow_seen=True)
    assert result.not_scored == ["synthetic-02", "synthetic-03"] and "too high" in result.notes[0]
    assert len(json.loads((tmp_path / "p/new.json").read_text())["23"]["recognition"]) == 8


def test_an_archive_carries_on_past_a_broken_video_and_skips_finished_ones(tmp_path, models, video_data):
    archive, out = shutil.copytree(video_data / "videos", tmp_path / "archive"), tmp_path / "p"
    (archive / "broken.mp4").write_text("not a video")
    done = command("predict", models["frame"], archive, "--out", out, check=False)
    assert (
        done.returncode == 1 and "broken.mp4: not a readable video" in done.stderr and len(list(out.glob("*.csv"))) == 3
    )
    write_video(archive / "broken.mp4", [0, 1])
    write_video(archive / "synthetic-02.mp4", [0, 1, 2])
    again = tercet.predict(models["frame"], archive, out)
    assert (again.written, len(again.skipped), again.failed) == (["broken", "synthetic-02"], 2, {})


def test_predictions_never_overwrite_other_work(tmp_path, models, video, video_data):
    tercet.predict(models["frame"], video, tmp_path / "p")
    namesake = write_video(tmp_path / "elsewhere" / video.name, [0])
    assert "already has" in tercet.predict(models["frame"], namesake, tmp_path / "p").failed["synthetic-01"]
    (tmp_path / "mine.csv").write_text("notes")
    for model, out, message in [
        ("tcn", tmp_path / "p", "another model's predictions"),
        ("frame", tmp_path, "did not write"),
        ("frame", video_data / "p", "never writes into your data"),
    ]:
        with pytest.raises(TercetError, match=message):
            tercet.predict(models[model], video, out)


def test_black_frames_score_zero(tmp_path, models):
    scores = tercet.load(models["tcn"]).predict(write_video(tmp_path / "v.mp4", range(4), [120, 0, 9, 120], rate=1))
    assert scores.probabilities.any(axis=1).tolist() == [True, False, False, True]


def test_an_ensemble_is_the_mean_of_models_of_different_sizes(tmp_path, models, video_data, video):
    larger = tercet.train(video_data, tmp_path / "run", set=TINY | {"members": [{}, {"image_size": 48}]}).model
    joined = tercet.ensemble([models["offline"], larger], tmp_path / "joined")
    together, *alone = (
        tercet.load(m, precision="fp32").predict(video).probabilities for m in (joined, models["offline"], larger)
    )
    np.testing.assert_allclose(together, np.mean(alone, axis=0), atol=1e-6)
    spec = read_spec(joined)
    assert (
        [m.frame.image_size for m in spec.members] == [32, 32, 48]
        and not spec.card.causal
        and videos_in(spec.card.trained_on) == 3
    )


def test_a_damaged_or_later_model_gives_a_message(tmp_path, models):
    model = shutil.copytree(models["frame"], tmp_path / "model")
    (model / "weights.safetensors").write_bytes(b"cut short")
    with pytest.raises(TercetError, match="do not match its id"):
        tercet.load(model)
    (model / "model.json").write_text((model / "model.json").read_text().replace('"version": 3', '"version": 4'))
    with pytest.raises(TercetError, match="Upgrade Tercet"):
        tercet.load(model)


def test_int8_is_close_to_fp32_causal_and_converted_once(tmp_path, video_data, capsys):
    folder = tercet.train(video_data, tmp_path / "run", set=TINY | {"backbone": "test_vit", "epochs": 1}).model
    model, video = tercet.load(folder, precision="int8"), video_data / "videos/synthetic-01.mp4"
    scores = model.predict(video, features=True)
    exact = tercet.load(folder, precision="fp32").predict(video, features=True)
    assert 1e-4 < np.abs(scores.features - exact.features).max() < 0.05 * np.abs(exact.features).max()
    np.testing.assert_allclose(scores.probabilities, exact.probabilities, atol=0.01)
    assert "Converting" in capsys.readouterr().err
    session = tercet.Session(tercet.load(folder, precision="int8"))
    stepped = [session.step(image).probabilities for _, image in VideoFile(video).read(1, np.asarray)]
    np.testing.assert_allclose(stepped, scores.probabilities, atol=1e-6)
    assert "Converting" not in capsys.readouterr().err
    with pytest.raises(TercetError, match="int8 is for the CPU"):
        tercet.load(folder, device="cuda", precision="int8")
