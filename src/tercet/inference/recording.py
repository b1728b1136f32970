"""The video that `live` writes, with the actions drawn on it."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import av
from PIL import Image, ImageDraw, ImageFont

from tercet.media.encode import video_writer
from tercet.media.outside import MARGIN_S
from tercet.media.video import to_image

_BOX_COLOUR = "#5ee6ff"


class Overlay(NamedTuple):
    actions: Mapping[str, float]
    """Those going on, the likeliest first, with their probabilities."""
    outputs: Mapping[str, Any]


@contextmanager
def recording(path: Path, hides: Callable[[float], bool]) -> Iterator[Callable[[av.VideoFrame, float, Overlay], None]]:
    """Yield a function that takes a frame, its time and what to draw on it.

    Frames wait before they are written, so that those just before the camera leaves the body can be black too.
    """
    waiting: deque[tuple[av.VideoFrame, float, Overlay]] = deque()
    with video_writer(path, 25, as_it_goes=True) as write:

        def write_oldest() -> None:
            frame, seconds, overlay = waiting.popleft()
            image = to_image(frame)
            write(Image.new("RGB", image.size) if hides(seconds) else _with_overlay(image, overlay), seconds)

        def add(frame: av.VideoFrame, seconds: float, overlay: Overlay) -> None:
            waiting.append((frame, seconds, overlay))
            while seconds - waiting[0][1] > MARGIN_S:
                write_oldest()

        try:
            yield add
        finally:
            while waiting:
                write_oldest()


def _with_overlay(image: Image.Image, overlay: Overlay) -> Image.Image:
    size = max(image.height // 24, 10)
    lines = [f"{name}: {said}" for name, said in overlay.outputs.items() if isinstance(said, str)]
    text = "\n".join(lines + [f"{name}  {score:.0%}" for name, score in list(overlay.actions.items())[:6]])
    draw, small = ImageDraw.Draw(image), ImageFont.load_default(size * 0.7)
    for box in overlay.outputs.get("boxes", []):
        left, top = box["x"] * image.width, box["y"] * image.height
        right, bottom = left + box["w"] * image.width, top + box["h"] * image.height
        draw.rectangle((left, top, right, bottom), outline=_BOX_COLOUR, width=max(size // 8, 1))
        place = min(left + 4, image.width - small.getlength(box["action"])), bottom - size
        draw.text(place, box["action"], _BOX_COLOUR, small, stroke_width=1, stroke_fill="black")
    draw.text((size, size), text, "white", ImageFont.load_default(size), stroke_width=2, stroke_fill="black")
    notice = "Research software, not a medical device"
    draw.text((size, image.height - 1.5 * size), notice, "white", small, stroke_width=1, stroke_fill="black")
    return image
