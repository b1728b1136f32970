"""Augmentation of a whole batch at once, with its own draw for each frame.

All geometry is one resampling and all colour is one matrix, so a frame is read twice however much is done to it.
"""

import math

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from tercet.runtime import Runtime
from tercet.training.settings import Settings

_LUMA = np.array([0.299, 0.587, 0.114])


class Augment(Settings):
    """Each amount is the largest change in either direction."""

    chance: float = Field(0.5, ge=0, le=1)
    """Of each group of changes: shift, scale and rotation together; brightness; contrast; saturation; colour."""
    horizontal_flip: float = Field(0.5, ge=0, le=1)
    vertical_flip: float = Field(0.0, ge=0, le=1)
    rotate: float = Field(15.0, ge=0, le=180)
    """Degrees."""
    shift: float = Field(0.0625, ge=0, le=1)
    """As a share of the frame's side."""
    scale: float = Field(0.1, ge=0, lt=1)
    brightness: float = Field(0.0, ge=0, lt=1)
    contrast: float = Field(0.0, ge=0, lt=1)
    saturation: float = Field(0.0, ge=0, le=1)
    colour: float = Field(0.02, ge=0, le=1)
    """An offset for each channel, as a share of its range."""

    def draw(self, count: int, random: np.random.Generator) -> np.ndarray:
        """[count, 6, 4] for each frame: a 2 × 3 sampling grid, a 3 × 4 colour map, and a contrast."""

        def change(*amounts: float) -> np.ndarray:
            applies = random.random(count) < self.chance
            return random.uniform(-1, 1, (len(amounts), count)) * np.array(amounts)[:, None] * applies

        angle, zoom, right, down = change(math.radians(self.rotate), self.scale, 2 * self.shift, 2 * self.shift)
        cos, sin = np.cos(angle) / (1 + zoom), np.sin(angle) / (1 + zoom)
        flips = np.where(random.random((count, 2)) < (self.horizontal_flip, self.vertical_flip), -1, 1)
        saturation = 1 + change(self.saturation)[0, :, None, None]
        brightness = 1 + change(self.brightness)[0, :, None, None]
        drawn = np.zeros((count, 6, 4), np.float32)
        drawn[:, :2, :3] = np.moveaxis(np.array([[cos, -sin, right], [sin, cos, down]]), -1, 0) * flips[:, :, None]
        drawn[:, 2:5, :3] = brightness * (saturation * np.eye(3) + (1 - saturation) * _LUMA)
        drawn[:, 2:5, 3] = 255 * change(*[self.colour] * 3).T
        drawn[:, 5, 0] = 1 + change(self.contrast)[0]
        return drawn


def augment(pixels: np.ndarray, drawn: np.ndarray, runtime: Runtime) -> Tensor:
    """Apply `Augment.draw`'s changes: [B, S, S, 3] uint8 → [B, 3, S, S] floats on the device."""
    images, changes = runtime.images(pixels), runtime.put(drawn)
    with torch.autocast(images.device.type, enabled=False):
        grid = torch.nn.functional.affine_grid(changes[:, :2, :3], list(images.shape), align_corners=False)
        moved = torch.nn.functional.grid_sample(images, grid, align_corners=False).flatten(2)
        contrast = changes[:, 5, :1, None]
        offset = changes[:, None, 2:5, 3] + (1 - contrast) * moved.mean(dim=(1, 2), keepdim=True)
        coloured = torch.baddbmm(offset, moved.mT, contrast * changes[:, 2:5, :3].mT)
    return coloured.clamp_(0, 255).view(pixels.shape).permute(0, 3, 1, 2)
