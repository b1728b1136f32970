"""Writing H.264 video that any browser plays. It carries no audio and no metadata from any source."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from fractions import Fraction
from pathlib import Path

import av
from PIL import Image

from tercet.files import atomic

_TICKS_PER_S = 90_000


@contextmanager
def video_writer(path: Path, fps: float, *, as_it_goes: bool = False) -> Iterator[Callable[[Image.Image, float], None]]:
    """Yield a function that takes an image and its time in seconds. `fps` is the usual rate of those times.

    The file appears when it is whole. `as_it_goes` is for a recording, which must play however it was stopped.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    flags = {"movflags": "+frag_keyframe+empty_moov" if as_it_goes else "+faststart"}
    with (
        nullcontext(path) if as_it_goes else atomic(path) as target,
        av.open(str(target.absolute()), "w", format="mp4", options=flags) as file,
    ):
        rate = Fraction(fps).limit_denominator(1001)
        # No reordered frames: with uneven times they make the container misstate its length.
        options = {"preset": "veryfast", "bf": "0", "g": str(max(round(2 * fps), 10))}
        stream = file.add_stream("libx264", rate=rate, options=options)
        stream.pix_fmt = "yuv420p"
        stream.time_base = stream.codec_context.time_base = Fraction(1, _TICKS_PER_S)
        last = -1

        def mux(frame: av.VideoFrame | None) -> None:
            for packet in stream.encode(frame):
                packet.duration = round(_TICKS_PER_S / fps)
                file.mux(packet)

        def write(image: Image.Image, seconds: float) -> None:
            nonlocal last
            if last < 0:
                stream.width, stream.height = (max(side // 2 * 2, 2) for side in image.size)
            frame = av.VideoFrame.from_image(image)
            frame.pts = last = max(round(seconds * _TICKS_PER_S), last + 1)
            frame.time_base = stream.codec_context.time_base
            mux(frame)

        try:
            yield write
        finally:
            if last >= 0:
                mux(None)
