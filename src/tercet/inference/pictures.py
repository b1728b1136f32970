"""Pictures that a caller holds in memory."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tercet.errors import TercetError
from tercet.media.images import IMAGE_SUFFIXES, read_image
from tercet.media.sources import Source

Pictures = Image.Image | np.ndarray | Iterable[Image.Image | np.ndarray]


def is_in_memory(given: object) -> bool:
    """Return whether an input is pictures in memory or a single image file, rather than a video or frame folder."""
    if isinstance(given, str | os.PathLike):
        return Path(given).suffix.lower() in IMAGE_SUFFIXES and not Path(given).is_dir()
    return not isinstance(given, Source)


def as_image(given: Any) -> Image.Image:
    if isinstance(given, Image.Image):
        return given if given.mode == "RGB" else given.convert("RGB")
    if isinstance(given, str | os.PathLike):
        return read_image(Path(given))
    pixels = given.cpu().numpy() if hasattr(given, "cpu") and "uint8" in str(given.dtype) else given
    if not isinstance(pixels, np.ndarray) or pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or not pixels.size:
        found = f"{given.dtype} {list(given.shape)}" if hasattr(given, "dtype") else type(given).__name__
        raise TercetError(f"Expected a [height, width, 3] uint8 RGB frame, or a Pillow image; found {found}.")
    return Image.fromarray(pixels)


def pictures_in(given: Any) -> Iterator[Image.Image]:
    """Iterate lazily over one picture or several, as RGB images."""
    is_one = isinstance(given, str) or not isinstance(given, Iterable) or getattr(given, "ndim", 4) != 4
    return map(as_image, [given] if is_one else given)
