"""The video that `live` writes, with the actions drawn on it."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import av

from tercet.media.captions import Caption
from tercet.media.encode import black_like, video_writer
from tercet.media.outside import MARGIN_S
from tercet.media.video import upright


@contextmanager
def recording(path: Path, hides: Callable[[float], bool]) -> Iterator[Callable[[av.VideoFrame, float, Caption], None]]:
    """Yield a function that takes a frame, its time and what to draw on it.

    Frames wait before they are written, so that those just before the camera leaves the body can be black too.
    """
    waiting: deque[tuple[av.VideoFrame, float, Caption]] = deque()
    with video_writer(path, 25, as_it_goes=True) as write:

        def write_oldest() -> None:
            frame, seconds, caption = waiting.popleft()
            picture, hidden = upright(frame), hides(seconds)
            write(black_like(picture) if hidden else picture, seconds, None if hidden else caption)

        def add(frame: av.VideoFrame, seconds: float, caption: Caption) -> None:
            waiting.append((frame, seconds, caption))
            while seconds - waiting[0][1] > MARGIN_S:
                write_oldest()

        try:
            yield add
        finally:
            while waiting:
                write_oldest()
