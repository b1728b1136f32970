import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY, write_boxed_dataset, write_frames_dataset, write_video, write_voc
from playwright.sync_api import sync_playwright

import tercet

SHARED = Path(os.environ.get("TERCET_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
os.environ.setdefault("OMP_NUM_THREADS", "1")  # Tests run side by side.
os.environ["HF_HUB_OFFLINE"] = "1"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no CUDA device")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["TERCET_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def real():
    if not SHARED.is_dir():
        pytest.skip("the real data is not here; TERCET_TEST_DATA names its folder")
    return SHARED


@pytest.fixture(scope="session")
def frames_data(tmp_path_factory):
    """Six videos of 24 tiny frames, in CholecT50's layout."""
    return write_frames_dataset(tmp_path_factory.mktemp("frames") / "data")


@pytest.fixture(scope="session")
def video_data(tmp_path_factory):
    """Three synthetic MP4 files of 24 s."""
    return tercet.make_synthetic(tmp_path_factory.mktemp("videos") / "data", videos=3, seconds=24)


@pytest.fixture(scope="session")
def models(video_data, tmp_path_factory):
    """A small trained model of each kind, made when it is first asked for."""
    root = tmp_path_factory.mktemp("models")
    tcn = {"kind": "tcn", "stages": 2, "layers": 3, "width": 16, "epochs": 3, "optimizer": {"lr": 0.01}}
    temporal = {
        "frame": None,
        "smoothed": None,
        "offline": tcn,
        "tcn": tcn | {"causal": True},
        "decoder": {"kind": "decoder", "layers": 2, "epochs": 3, "batch_size": 16, "optimizer": {"lr": 0.003}},
    }

    class Models(dict):
        def __missing__(self, kind):
            changes = TINY | {"temporal": temporal[kind]} | ({"smoothing": None} if kind == "frame" else {})
            self[kind] = tercet.train(video_data, root / kind, set=changes, stage_folder=root / "stages").model
            return self[kind]

    return Models()


@pytest.fixture(scope="session")
def boxed_data(tmp_path_factory):
    return write_boxed_dataset(tmp_path_factory.mktemp("boxed") / "data")


@pytest.fixture(scope="session")
def boxed_run(boxed_data, tmp_path_factory):
    """A model with phases and boxes, tested on case0. It also learned from a VOC set, which has case0 as `copy`."""
    root = tmp_path_factory.mktemp("boxed-run")
    more = write_voc(root / "voc", {"other": 7, "copy": 0}, side=128)
    changes = TINY | {
        "image_size": 64,
        "epochs": 14,
        "head_prior": 0.7,
        "augment.rotate": 0,
        "augment.vertical_flip": 0,
    }
    return tercet.train(boxed_data, root / "run", more=[more], split="leave-one-out", fold=1, set=changes)


@pytest.fixture
def ward(tmp_path):
    """A folder with two flat videos of 8 s, at 5 frames a second, and no labels yet."""
    for name, level in (("a", 50), ("b", 150)):
        write_video(tmp_path / "videos" / f"{name}.mp4", np.arange(40) / 5, [level] * 40, rate=5)
    return tmp_path


@pytest.fixture(scope="session")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)
