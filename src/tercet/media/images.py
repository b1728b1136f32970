"""Images: reading a file, and the one resize that training and inference share."""

from pathlib import Path

import numpy as np
from PIL import Image

from tercet.errors import TercetError

IMAGE_SUFFIXES = frozenset({".png", ".jpg", ".jpeg"})


def read_image(path: Path) -> Image.Image:
    try:
        with Image.open(path) as image:
            return image.convert("RGB")
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise TercetError(f"{path}: not a readable image ({error}). Replace the file.") from None


def resize(image: Image.Image, size: int) -> np.ndarray:
    """The whole frame as a [size, size, 3] uint8 square, antialiased."""
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR))
