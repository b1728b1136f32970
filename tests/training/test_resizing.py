"""Progressive resizing."""

import numpy as np
import pytest
from helpers import TINY, tissue
from PIL import Image

import tercet
from tercet.media.images import resize
from tercet.models.frame import FrameModel
from tercet.training.resizing import shrunk


@pytest.mark.parametrize(("size", "small"), [(224, 128), (384, 224), (160, 96), (112, 64), (64, 64), (40, 40)])
def test_a_small_picture_is_the_one_that_a_model_of_that_size_would_get(size, small):
    pixels = np.stack([tissue(seed, (size, size)) for seed in range(2)])
    expected = np.stack([resize(Image.fromarray(each), small) for each in pixels])
    assert np.abs(shrunk(pixels).astype(int) - expected).max() <= 2


@pytest.mark.parametrize(
    ("backbone", "sides"), [("test_convnext", [64] * 3 + [96]), ("test_vit", [96] * 4)], ids=["any size", "one size"]
)
def test_the_first_steps_are_small_and_the_model_keeps_its_size(tmp_path, boxed_data, monkeypatch, backbone, sides):
    forward, seen = FrameModel.forward, []

    def noting(model, images):
        seen.extend([images.shape[2]] * bool(model.training and images.any()))  # The plan's trial is of blank frames.
        return forward(model, images)

    monkeypatch.setattr(FrameModel, "forward", noting)
    changes = {"backbone": backbone, "image_size": 96, "progressive": 0.75, "epochs": 4, "epoch_share": 0.01}
    model = tercet.load(tercet.train(boxed_data, tmp_path / "run", set=TINY | changes | {"calibrate": False}).model)
    assert seen == sides and model.resizings == [(96, True)] and "boxes" in model.card.outputs
