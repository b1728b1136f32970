"""Progressive resizing: a run's first steps train on small pictures, and its last on the model's own size."""

import numpy as np
import torch
from torch.nn.functional import interpolate

_SIDE = 4 / 7
"""A small picture's side, as a share of the full one. It has a third of the pixels."""
_STRIDE, _SMALLEST = 32, 64
"""A side is a multiple of a backbone's usual stride, so that its last feature map covers the whole picture."""


def small_side(size: int) -> int:
    return min(max(_STRIDE * round(size * _SIDE / _STRIDE), _SMALLEST), size)


def shrunk(pixels: np.ndarray) -> np.ndarray:
    """Resize [B, S, S, 3] uint8 pixels to their `small_side`."""
    images = torch.from_numpy(pixels).permute(0, 3, 1, 2)
    small = interpolate(images, small_side(pixels.shape[1]), mode="bilinear", antialias=True)
    return small.permute(0, 2, 3, 1).contiguous().numpy()
