"""The video that `live` writes, with the actions drawn on it."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import av
from PIL import Image, ImageDraw, ImageFont

from tercet.media.encode import video_writer
from tercet.media.outside import MARGIN_S
from tercet.media.video import to_image

Actions = Mapping[str, float]
"""Those going on, the likeliest first, with their probabilities."""


@contextmanager
def recording(path: Path, hides: Callable[[float], bool]) -> Iterator[Callable[[av.VideoFrame, float, Actions], None]]:
    """Yield a function that takes a frame, its time and its actions.

    Frames wait before they are written, so that those just before the camera leaves the body can be black too.
    """
    waiting: deque[tuple[av.VideoFrame, float, Actions]] = deque()
    with video_writer(path, 25, as_it_goes=True) as write:

        def write_oldest() -> None:
            frame, seconds, actions = waiting.popleft()
            image = to_image(frame)
            write(Image.new("RGB", image.size) if hides(seconds) else _with_overlay(image, actions), seconds)

        def add(frame: av.VideoFrame, seconds: float, actions: Actions) -> None:
            waiting.append((frame, seconds, actions))
            while seconds - waiting[0][1] > MARGIN_S:
                write_oldest()

        try:
            yield add
        finally:
            while waiting:
                write_oldest()


def _with_overlay(image: Image.Image, actions: Actions) -> Image.Image:
    size = max(image.height // 24, 10)
    text = "\n".join(f"{name}  {score:.0%}" for name, score in list(actions.items())[:6])
    draw = ImageDraw.Draw(image)
    draw.text((size, size), text, "white", ImageFont.load_default(size), stroke_width=2, stroke_fill="black")
    notice, small = "Research software, not a medical device", ImageFont.load_default(size * 0.7)
    draw.text((size, image.height - 1.5 * size), notice, "white", small, stroke_width=1, stroke_fill="black")
    return image
