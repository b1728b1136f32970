"""An operation is known by its pictures, whatever its file or its name."""

import itertools
import json
import shutil

import numpy as np
import pytest
from helpers import TINY, at_half_size, remuxed, tissue, write_operation, write_predictions
from PIL import Image

import tercet
from tercet import TercetError
from tercet.media.identity import Identity, picture_hash, telling_seconds
from tercet.media.sources import FrameFolder, VideoFile
from tercet.media.survey import identify, thumbnail


def pictures(source, fps=1):
    return [image for _, image in source.read(fps, lambda image: image)]


def copy_of(path, kind, folder):
    folder.mkdir(parents=True, exist_ok=True)
    if kind == "remuxed":
        return remuxed(path, folder / f"{path.stem}.mkv")
    if kind == "re-encoded":
        return at_half_size(pictures(VideoFile(path), 3), folder / path.name, rate=3)
    (folder := folder / path.stem).mkdir()
    for number, image in enumerate(pictures(VideoFile(path))):
        image.save(folder / f"{number}.jpg", quality=40)
    return folder


KINDS = pytest.mark.parametrize("kind", ["remuxed", "re-encoded", "frames"])


def test_the_real_operations_are_told_apart_and_known_at_half_size(real, tmp_path):
    sources = [video.source for video in tercet.load_dataset(real / "cholect50-clips").videos]
    boxes = real / "tool-boxes/JPEGImages"
    for name, paths in itertools.groupby(sorted(boxes.iterdir()), lambda path: path.name[:3]):
        sources.append(FrameFolder(boxes, name, {int(path.stem[4:]) // 25: path.name for path in paths}))
    ours = [identify(source, 1) for source in sources]
    copies = [identify(VideoFile(at_half_size(pictures(each), tmp_path / f"{each.name}.mp4")), 1) for each in sources]
    for others in (ours, copies):
        assert np.array_equal([[one.matches(other) for other in others] for one in ours], np.eye(8))


def test_copies_choose_the_same_seconds_whatever_their_length():
    whole, start = telling_seconds(np.arange(5000), 16), telling_seconds(np.arange(300), 16)
    assert len(whole) <= 32 and whole[-1] > 4000 and len(np.intersect1d(whole, start)) >= 16


def test_a_shared_title_card_or_blank_pictures_make_no_match():
    def identity(seeds):
        return Identity.of({n: picture_hash(thumbnail(Image.fromarray(tissue(seed)))) for n, seed in enumerate(seeds)})

    assert not identity([0] * 8 + [*range(10, 18)]).matches(identity([0] * 8 + [*range(20, 28)]))
    assert identity(range(16)).matches(identity(range(9, 30)))
    assert picture_hash(np.full((96, 128, 3), 120, np.uint8)) is None and not Identity.of({}).matches(Identity.of({}))


def test_a_hash_is_24_bytes_and_never_changes():
    picture = (
        np.arange(96 * 128 * 3).reshape(96, 128, 3) ** 2 % 101 + 60 * (np.arange(96)[:, None, None] % 13 > 5) + 30
    ).astype(np.uint8)
    assert (
        picture_hash(picture // np.array([1, 3, 2], np.uint8)).hex()
        == "6e793b61c72306242ef80953e8cd5f6fdc1c06040605080e"
    )


def test_the_same_shapes_in_other_colours_are_another_video():
    frames = [thumbnail(Image.fromarray(tissue(seed))) for seed in range(8)]
    red, blue = (Identity.of({n: picture_hash(each[..., ::way]) for n, each in enumerate(frames)}) for way in (1, -1))
    assert red.matches(red) and not red.matches(blue)


@pytest.fixture(scope="module")
def ward(tmp_path_factory):
    """A dataset of two operations, a model of the first, and its predictions of both."""
    root = tmp_path_factory.mktemp("ward")
    for seed, name in enumerate("ab"):
        write_operation(root / f"data/videos/{name}.mp4", 12, seed)
    (root / "data/labels.csv").write_text("video,start,end,verb,patient\na,0,5,cut,MRN-4711\nb,2,9,cut,MRN-0815\n")
    (root / "split.yaml").write_text("{train: [a]}")
    tercet.predict(
        tercet.train(root / "data", root / "run", split=root / "split.yaml", set=TINY).model, root / "data", root / "p"
    )
    return root


def labelled(folder, name, patient=""):
    (folder / "labels.csv").write_text(f"video,start,end,verb,patient\n{name},2,9,cut,{patient}\n")
    return folder


@KINDS
def test_a_copy_of_a_training_video_is_no_test_video(tmp_path, ward, kind):
    copy = copy_of(ward / "data/videos/a.mp4", kind, tmp_path / "data/videos")
    copy.rename(copy.with_stem("new"))
    tercet.predict(ward / "run", labelled(tmp_path / "data", "new"), tmp_path / "p")
    with pytest.raises(TercetError, match="was trained on new"):
        tercet.evaluate(tmp_path / "p", tmp_path / "data")
    shutil.copy(ward / "data/videos/a.mp4", tmp_path / "data/videos")
    (tmp_path / "data/labels.csv").write_text("video,start,end,verb\na,0,5,cut\nnew,0,5,cut\n")
    assert "are the same video" in tercet.check(tmp_path / "data").problems[0].message
    with pytest.raises(TercetError, match="are the same video"):
        tercet.train(tmp_path / "data", tmp_path / "run", split="2-fold")


def test_another_video_of_a_training_patient_is_no_test_video(tmp_path, ward):
    assert tercet.evaluate(ward / "p/b.csv", labelled(tmp_path, "b", "MRN-0815")).videos == ["b"]
    with pytest.raises(TercetError, match="trained on the patient of b"):
        tercet.evaluate(ward / "p/b.csv", labelled(tmp_path, "b", "mrn-4711"))
    assert "mrn-4711" not in (ward / "run/model/model.json").read_text().lower()


@KINDS
def test_a_copy_serves_as_the_source_under_any_name(tmp_path, ward, kind):
    copy = copy_of(ward / "data/videos/b.mp4", kind, tmp_path / "data/videos")
    assert tercet.evaluate(ward / "p/b.csv", labelled(tmp_path / "data", "b")).frames == 12
    copy.rename(copy.with_stem("renamed"))
    write_operation(copy.parent / "b.mp4", 12, seed=7)
    (found,) = tercet.find("*", ward / "p/b.csv", source=copy.parent, clips=tmp_path / "clips", threshold=1e-6)
    assert identify(VideoFile(tmp_path / found.clip), 1).matches(identify(VideoFile(ward / "data/videos/b.mp4"), 1))


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("change", ["replaced", "trimmed"])
def test_predictions_are_not_matched_to_another_video_of_their_name(tmp_path, ward, change, version):
    predictions, videos = shutil.copytree(ward / "p", tmp_path / "p"), tmp_path / "data/videos"
    if version == 1:
        manifest = json.loads((predictions / "predictions.json").read_text())
        del manifest["videos"]["b"]["identity"], manifest["videos"]["b"]["outside"]
        (predictions / "predictions.json").write_text(json.dumps(manifest | {"version": 1}))
    if change == "replaced":
        write_operation(videos / "b.mp4", 12, seed=7)
    else:
        at_half_size(pictures(VideoFile(ward / "data/videos/b.mp4"))[3:], videos / "b.mp4")
    for attempt in (
        lambda: tercet.evaluate(predictions / "b.csv", labelled(tmp_path / "data", "b")),
        lambda: tercet.report(predictions / "b.csv", tmp_path / "r", source=videos),
        lambda: tercet.find("*", predictions / "b.csv", source=videos, clips=tmp_path / "c"),
    ):
        with pytest.raises(TercetError, match="does not show the pictures"):
            attempt()


def test_one_operation_does_not_count_twice_in_a_score(tmp_path, ward):
    sources = {
        "b": shutil.copy(ward / "data/videos/b.mp4", (videos := tmp_path / "videos").mkdir() or videos / "b.mp4")
    }
    sources["c"] = remuxed(sources["b"], videos / "c.mkv")
    (tmp_path / "labels.csv").write_text("video,start,end,verb\nb,0,5,cut\nc,0,5,cut\n")
    tables = dict.fromkeys(sources, (range(12), np.ones((12, 1))))
    predictions = write_predictions(tmp_path / "p", tables, tercet.load_dataset(tmp_path).vocabulary, sources)
    with pytest.raises(TercetError, match="are the same video"):
        tercet.evaluate(predictions, tmp_path)
