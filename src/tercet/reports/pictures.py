"""Single frames for a page, with or without a triplet's activation map."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from tercet.media.images import resize
from tercet.media.sources import Source
from tercet.media.times import Spans, touched

if TYPE_CHECKING:
    from tercet.inference.predictor import Model

_LONGEST_SIDE = 480


def showable(frames: np.ndarray, fps: float, source: Source, hidden: Spans) -> np.ndarray:
    """Return a mask of the frames that the source has and that are at least a frame away from any hidden span."""
    return np.isin(frames, source.frame_ids(fps)) & ~touched((frames - 1) / fps, (frames + 1) / fps, hidden)


def stills(source: Source, fps: float, frames: Iterable[int]) -> Iterator[tuple[int, Image.Image]]:
    return source.read(fps, lambda image: image, sorted(set(frames)))


def thumbnail(image: Image.Image) -> Image.Image:
    """Return a small copy of an image, with none of its file's metadata."""
    small = Image.fromarray(np.asarray(image))
    small.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    return small


def with_activation_map(image: Image.Image, model: "Model", action: str) -> Image.Image:
    """Return a thumbnail overlaid with an action's activation map, from the model's first frame model."""
    from matplotlib import colormaps

    from tercet.models.activation import activation_map

    frame_model, small = model.network.each()[0].frame, thumbnail(image)
    pixels = model.runtime.images(resize(image, *frame_model.spec.resizing)[None].copy())[0]
    with model.runtime.autocast():
        shares = activation_map(frame_model, pixels, model.classes.index(action)).float().relu()
    heat = np.asarray(Image.fromarray(shares.cpu().numpy()).resize(small.size, Image.Resampling.BICUBIC))
    level = heat.clip(min=0) / max(heat.max(), 1e-12)
    colour, weight = 255 * colormaps["viridis"](level)[..., :3], 0.45
    return Image.fromarray(((1 - weight) * np.asarray(small) + weight * colour).astype(np.uint8))
