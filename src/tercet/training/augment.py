"""Augmentation of a whole batch at once, with separate random parameters for each frame.

All geometry is one resampling and all colour is one matrix, so a frame is read twice however much is done to it.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from tercet.runtime import Runtime
from tercet.training.settings import Settings

_LUMA = np.array([0.299, 0.587, 0.114])


class Views(NamedTuple):
    """The augmentation parameters of each frame in a batch."""

    warp: np.ndarray
    """The [B, 2, 3] affine maps from positions in the new picture to positions in the old, each from -1 to 1."""
    colour: np.ndarray
    """The [B, 3, 3] matrices that map the old RGB values to the new."""
    tint: np.ndarray
    """The [B, 3] offsets that are added to the new RGB values."""
    contrast: np.ndarray
    """The [B] factors by which contrast is scaled."""

    def of(self, rows: np.ndarray) -> "Views":
        return Views(*(each[rows] for each in self))


class Augment(Settings):
    """The augmentation settings. Each amount is the largest change in either direction."""

    chance: float = Field(0.5, ge=0, le=1)
    """The probability of each group of changes.

    The groups are: shift, scale and rotation together; brightness; contrast; saturation; colour.
    """
    horizontal_flip: float = Field(0.5, ge=0, le=1)
    vertical_flip: float = Field(0.0, ge=0, le=1)
    rotate: float = Field(15.0, ge=0, le=180)
    """The largest rotation, in degrees."""
    shift: float = Field(0.0625, ge=0, le=1)
    """The largest shift, as a share of the frame's side."""
    scale: float = Field(0.1, ge=0, lt=1)
    brightness: float = Field(0.0, ge=0, lt=1)
    contrast: float = Field(0.0, ge=0, lt=1)
    saturation: float = Field(0.0, ge=0, le=1)
    colour: float = Field(0.02, ge=0, le=1)
    """The largest offset of each colour channel, as a share of its range."""

    def draw(self, count: int, random: np.random.Generator) -> Views:
        def change(*amounts: float) -> np.ndarray:
            applies = random.random(count) < self.chance
            return random.uniform(-1, 1, (len(amounts), count)) * np.array(amounts)[:, None] * applies

        angle, zoom, right, down = change(math.radians(self.rotate), self.scale, 2 * self.shift, 2 * self.shift)
        cos, sin = np.cos(angle) / (1 + zoom), np.sin(angle) / (1 + zoom)
        flips = np.where(random.random((count, 2)) < (self.horizontal_flip, self.vertical_flip), -1, 1)
        saturation = 1 + change(self.saturation)[0, :, None, None]
        brightness = 1 + change(self.brightness)[0, :, None, None]
        changes = (
            np.moveaxis(np.array([[cos, -sin, right], [sin, cos, down]]), -1, 0) * flips[:, :, None],
            brightness * (saturation * np.eye(3) + (1 - saturation) * _LUMA),
            255 * change(*[self.colour] * 3).T,
            1 + change(self.contrast)[0],
        )
        return Views(*(each.astype(np.float32) for each in changes))


def augment(pixels: np.ndarray, views: Views, runtime: Runtime) -> Tensor:
    """Augment [B, S, S, 3] uint8 pixels, and return them as [B, 3, S, S] floats on the device."""
    images, (warp, colour, tint, contrast) = runtime.images(pixels), map(runtime.put, views)
    with torch.autocast(images.device.type, enabled=False):
        grid = torch.nn.functional.affine_grid(warp, list(images.shape), align_corners=False)
        moved = torch.nn.functional.grid_sample(images, grid, align_corners=False).flatten(2)
        contrast = contrast[:, None, None]
        offset = tint[:, None] + (1 - contrast) * moved.mean(dim=(1, 2), keepdim=True)
        coloured = torch.baddbmm(offset, moved.mT, contrast * colour.mT)
    return coloured.clamp_(0, 255).view(pixels.shape).permute(0, 3, 1, 2)
