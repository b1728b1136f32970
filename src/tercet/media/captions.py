"""Drawing actions and boxes over video. A caption is drawn once, and then costs each frame only its own pixels."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFont

_WHITE, _BLACK, _CYAN = 1, 2, 3
_YUV = np.array([[0, 0, 0], [235, 128, 128], [16, 128, 128], [191, 151, 67]], np.uint8)
"""The YUV value of each ink colour, in limited-range BT.709."""
_MOST_LINES = 6


@dataclass(eq=False)
class Caption:
    actions: Mapping[str, float]
    """The actions in progress, the likeliest first, with their probabilities."""
    outputs: Mapping[str, Any]
    """The further outputs by name, such as the phase and the boxes, in the form that a live result has."""
    _pixels: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = field(default_factory=list)
    """The rows, columns and values of the caption's pixels in each colour plane."""

    def stamp(self, frame: av.VideoFrame) -> None:
        """Draw the caption on a yuv420p frame, which must be of the same size each time."""
        if not self._pixels:
            inks = np.asarray(self._drawn(frame.width, frame.height))
            for plane, grid in enumerate((inks, inks[::2, ::2], inks[::2, ::2])):
                rows, columns = np.nonzero(grid)
                self._pixels.append((rows, columns, _YUV[grid[rows, columns], plane]))
        frame.make_writable()  # Its decoder may still need it as it was.
        for own, (rows, columns, values) in zip(frame.planes, self._pixels, strict=True):
            np.frombuffer(memoryview(own), np.uint8)[rows * own.line_size + columns] = values

    def _drawn(self, width: int, height: int) -> Image.Image:
        image, size = Image.new("P", (width, height)), max(height // 24, 10)
        draw, small = ImageDraw.Draw(image), ImageFont.load_default(size * 0.7)
        for box in self.outputs.get("boxes", []):
            left, top = box["x"] * width, box["y"] * height
            right, bottom = left + box["w"] * width, top + box["h"] * height
            draw.rectangle((left, top, right, bottom), outline=_CYAN, width=max(size // 8, 1))
            place = min(left + 4, width - small.getlength(box["action"])), bottom - size
            draw.text(place, box["action"], _CYAN, small, stroke_width=1, stroke_fill=_BLACK)
        lines = [f"{name}: {said}" for name, said in self.outputs.items() if isinstance(said, str)]
        lines += [f"{name}  {score:.0%}" for name, score in list(self.actions.items())[:_MOST_LINES]]
        draw.text(
            (size, size), "\n".join(lines), _WHITE, ImageFont.load_default(size), stroke_width=2, stroke_fill=_BLACK
        )
        notice = "Research software, not a medical device"
        draw.text((size, height - 1.5 * size), notice, _WHITE, small, stroke_width=1, stroke_fill=_BLACK)
        return image
