import json
import os
import shutil
import stat

import numpy as np
import pytest
from helpers import SMALL, write_frames_dataset, write_labels
from PIL import Image

import tercet
from tercet import TercetError
from tercet.data.cache import cache_frames
from tercet.data.dataset import Video
from tercet.data.splits import hold_out, k_folds, make_folds
from tercet.media.images import read_image, resize
from tercet.vocabulary import CHOLEC, CHOLEC_PART_ORDER, CHOLEC_PHASES


def test_the_vocabulary_is_the_official_one(real):
    clips = tercet.load_dataset(real / "cholect50-clips")
    assert (clips.vocabulary, clips.phases) == (CHOLEC, CHOLEC_PHASES)
    maps = np.loadtxt(real / "cholect45-dict/maps.txt", delimiter=",", dtype=int)
    for column, (part, names) in enumerate(CHOLEC_PART_ORDER.items()):
        assert [names[n] for n in maps[:, column + 1]] == [triplet[column] for triplet in CHOLEC.triplets], part


def test_component_sizes_and_projection():
    assert [len(each.names) for each in CHOLEC.components.values()] == [6, 10, 15, 26, 59, 100]
    values, pairs = np.random.default_rng(0).random((5, 100)), CHOLEC.components["it"]
    for column, name in enumerate(pairs.names):
        matching = [n for n, (i, _, t) in enumerate(CHOLEC.triplets) if f"{i}/{t}" == name]
        assert (pairs.project(values)[:, column] == values[:, matching].max(axis=1)).all()


def test_check_on_the_real_clips(real):
    result = tercet.check(real / "cholect50-clips").to_json()
    assert (result["ok"], result["frames"], sum(map(bool, result["classes"].values()))) == (True, 848, 39)
    assert "000030 (1).jpg" in str(result["problems"])
    assert tercet.check(real / "cholect50-labels").to_json()["frames"] == 19_018


def test_cholect45_gives_what_cholect50_gives(tmp_path, frames_data):
    expected, root = tercet.load_dataset(frames_data), tmp_path / "t45"
    shutil.copytree(frames_data / "videos", root / "data")
    (root / "triplet").mkdir()
    (root / "dict").mkdir()
    (root / "dict/triplet.txt").write_text("".join(f"{n}:{','.join(t)}\n" for n, t in enumerate(SMALL.triplets)))
    for video in expected.videos:
        rows = np.column_stack([video.frames, video.labels])[::-1]
        np.savetxt(root / "triplet" / f"{video.name}.txt", rows, "%d", ",")
    found = tercet.load_dataset(root)
    assert found.vocabulary == SMALL and tercet.check(root).ok
    for ours, theirs in zip(found.videos, expected.videos, strict=True):
        assert (ours.frames == theirs.frames).all() and (ours.labels == theirs.labels).all()
        assert ours.ids == theirs.ids


def test_check_reports_every_problem_at_once_and_train_refuses(tmp_path):
    root = write_frames_dataset(tmp_path / "data", length=4)
    (root / "labels/case0.json").write_text("{")
    (root / "videos/case1/000001.png").unlink()
    (root / "videos/case2/000001.png").write_text("not an image")
    shutil.rmtree(root / "videos/case3")
    shutil.rmtree(root / "videos/case5")
    shutil.copytree(root / "videos/case4", root / "videos/case5")
    messages = "\n".join(problem.message for problem in tercet.check(root).problems)
    for part in ("case0.json, line 1", "1 labelled frames have no", "cannot open", "case3: has labels", "same video"):
        assert part in messages
    with pytest.raises(TercetError, match="needs mending"):
        tercet.train(root, tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.fixture(scope="module")
def cholec(tmp_path_factory):
    root = tmp_path_factory.mktemp("cholec")
    for number in range(1, 112):
        write_labels(root, f"video{number:02}", [0], np.ones((1, 100)), CHOLEC)
    return tercet.load_dataset(root)


def numbers(videos):
    return [int(video.name[5:]) for video in videos]


def test_official_splits(cholec):
    sizes = {"cholect45-cv": [31, 5, 9], "cholect50-cv": [35, 5, 10], "cholect50": [35, 5, 10]}
    for name, expected in (sizes | {"cholect50-challenge": [40, 5, 5]}).items():
        assert all([len(each) for each in fold.names().values()] == expected for fold in make_folds(cholec, name))
    folds = make_folds(cholec, "cholect45-cv")
    assert numbers(folds[0].test) == [79, 2, 51, 6, 25, 14, 66, 23, 50]
    assert numbers(folds[0].validation) == [74, 1, 56, 4, 13]
    assert numbers(folds[4].validation) == [65, 75, 22, 49, 12]
    assert numbers(make_folds(cholec, "cholect50-cv")[0].validation) == [1, 56, 4, 13, 92]


@pytest.mark.parametrize("seed", range(10))
def test_folds_test_each_video_once_and_keep_patients_together(seed):
    random = np.random.default_rng(seed)
    patients = [*range(5), *random.integers(0, 9, random.integers(0, 20))]
    videos = [Video(f"v{n}", np.arange(1), np.ones((1, 1)), patient=f"p{p}") for n, p in enumerate(patients)]
    folds = k_folds(videos, int(random.integers(2, 6)))
    assert sorted(video.name for fold in folds for video in fold.test) == sorted(video.name for video in videos)
    for fold in [*folds, hold_out(videos)]:
        sides = [{video.patient for video in side} for side in (fold.train, fold.validation, fold.test)]
        assert sum(map(len, sides)) == len(set(patients)) and fold.train


@pytest.mark.parametrize(("count", "held"), [(4, 0), (5, 1), (20, 3)])
def test_fifteen_percent_validate_from_five_videos_up(count, held):
    assert len(hold_out([Video(f"v{n}", np.arange(1), np.ones((1, 1))) for n in range(count)]).validation) == held


def test_split_files(tmp_path, frames_data):
    dataset, path = tercet.load_dataset(frames_data), tmp_path / "split.json"

    def folds(content):
        path.write_text(json.dumps(content))
        return [fold.names() for fold in make_folds(dataset, path)]

    expected = {"train": ["case0", "case1"], "validation": ["case2"], "test": ["case3"]}
    assert folds({"Train": ["CASE0", "case1.mp4"], "val": ["case2"], "test": ["case3"]}) == [expected]
    assert folds({"folds": [expected, expected]}) == [expected, expected]
    for content, message in [
        ({"train": ["case0"], "test": ["case0"]}, "both train and test"),
        ({"train": ["case9"]}, "case9"),
        ({"train": ["case0"], "tests": []}, "Did you mean 'test'"),
    ]:
        with pytest.raises(TercetError, match=message):
            folds(content)


def test_the_cache_is_private_notices_changes_and_clears(tmp_path, monkeypatch):
    monkeypatch.setenv("TERCET_CACHE", str(tmp_path / "cache"))
    root = write_frames_dataset(tmp_path / "data", videos=2, length=4)
    image = root / "videos/case1/000062.png"

    def cached():
        return cache_frames(tercet.load_dataset(root).videos, 1, 16)

    first = cached()
    assert (first[np.array([6, 0])][0] == resize(read_image(image), 16)).all()
    path = first.cached[1].path
    assert stat.S_IMODE(path.stat().st_mode) == 0o600 and stat.S_IMODE(path.parent.stat().st_mode) == 0o700
    written = path.stat().st_mtime_ns
    assert cached().cached[1].path.stat().st_mtime_ns == written
    before = image.stat()
    Image.new("RGB", (40, 30), (7, 7, 7)).save(image)
    os.utime(image, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (cached()[np.array([6])] == 7).all()
    (tmp_path / "cache/frames/mine.txt").write_text("not Tercet's")
    assert len(tercet.cache(clear=True)) == 2 and not tercet.cache()
    assert (tmp_path / "cache/frames/mine.txt").exists() and not path.exists()
