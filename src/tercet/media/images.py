"""Images: reading a file, and the one resize that training and inference share."""

from pathlib import Path

import numpy as np
from PIL import Image

from tercet.errors import TercetError

IMAGE_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp"})


def read_image(path: Path) -> Image.Image:
    try:
        with Image.open(path) as image:
            if image.mode.startswith("I"):  # 16-bit grey, which Pillow would cut off at 255.
                return Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8)).convert("RGB")
            if image.mode == "F":
                raise TercetError(f"{path}: holds floating-point values, of no known range. Save it as 8 or 16 bits.")
            return image.convert("RGB")
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise TercetError(f"{path}: not a readable image ({error}). Replace the file.") from None


def opens(path: Path) -> bool:
    try:
        Image.open(path).close()
    except (OSError, Image.DecompressionBombError):
        return False
    return True


def resize(image: Image.Image, size: int, antialias: bool = True) -> np.ndarray:
    """Resize the whole frame to a [size, size, 3] uint8 square.

    Without `antialias`, each pixel blends only the 4 source pixels nearest to it.
    """
    if antialias:
        return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR))
    pixels = np.asarray(image)
    for _ in range(2):  # Rows, then columns.
        places = ((np.arange(size) + 0.5) * len(pixels) / size - 0.5).clip(0, len(pixels) - 1)
        before, share = places.astype(int), (places % 1)[:, None, None]
        blended = pixels[before] * (1 - share) + pixels[np.minimum(before + 1, len(pixels) - 1)] * share
        pixels = blended.swapaxes(0, 1)
    return np.ascontiguousarray(pixels + 0.5, np.uint8)
