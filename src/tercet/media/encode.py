"""Writing video that browsers play. Only its owner can read it, and it has no sound and no metadata from any source."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from fractions import Fraction
from functools import lru_cache
from pathlib import Path

import av
from av.video.frame import PictureType
from av.video.reformatter import Colorspace, VideoReformatter
from PIL import Image

from tercet.files import atomic
from tercet.media.captions import Caption
from tercet.media.container import open_video
from tercet.media.video import colour_matrix

Picture = Image.Image | av.VideoFrame
_TICKS_PER_S = 90_000
_BT709, _LIMITED_RANGE = 1, 1
_PICTURE_UNITS = "filter_units=pass_types=1-5|7-8"
"""A bitstream filter that keeps only H.264's slices and parameter sets. Other units can hold captions or notes."""


def black_like(picture: Picture) -> Image.Image:
    return _black(picture.width, picture.height)


@lru_cache(1)
def _black(width: int, height: int) -> Image.Image:
    return Image.new("RGB", (width, height))


@contextmanager
def _private_video(
    path: Path, container: str, options: dict[str, str], *, as_it_goes: bool = False
) -> Iterator[av.container.OutputContainer]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with nullcontext(path) if as_it_goes else atomic(path) as target:
        target.touch(0o600, exist_ok=False)
        with av.open(str(target.absolute()), "w", format=container, options=options) as file:
            yield file


def remux(source: Path, path: Path) -> None:
    """Copy an MP4's or a WebM file's pictures, and nothing else, without decoding them."""
    kind, options = ("webm", {}) if path.suffix == ".webm" else ("mp4", {"movflags": "+faststart"})
    with open_video(source) as (file, stream), _private_video(path, kind, options) as copy:
        copied = copy.add_stream_from_template(stream, opaque=True)
        base = stream.time_base or Fraction(1, _TICKS_PER_S)
        units = av.bitstream.BitStreamFilterContext(_PICTURE_UNITS if kind == "mp4" else "null", stream, copied)
        for whole in (each for each in file.demux(stream) if each.size):
            for packet in units.filter(whole):
                packet.stream, packet.time_base = copied, base
                copy.mux(packet)


@contextmanager
def video_writer(
    path: Path, fps: float, *, as_it_goes: bool = False, longest_side: float = math.inf, pixel_aspect: float = 1.0
) -> Iterator[Callable[..., None]]:
    """Yield a function that takes a picture, its time in seconds, and any caption. `fps` is those times' usual rate.

    The file appears when it is whole. `as_it_goes` is for a recording, which must play however it was stopped.
    `pixel_aspect` is the width of the pictures' pixels over their height. The file's are square.
    """
    flags = {"movflags": "+frag_keyframe+empty_moov" if as_it_goes else "+faststart"}
    with _private_video(path, "mp4", flags, as_it_goes=as_it_goes) as file:
        rate = Fraction(fps).limit_denominator(1001)
        # No reordered frames: with uneven times they make the container misstate its length.
        options = {"preset": "veryfast", "bf": "0", "a53cc": "0", "g": str(max(round(2 * fps), 10))}
        stream = file.add_stream("libx264", rate=rate, options=options)
        stream.pix_fmt = "yuv420p"
        stream.time_base = stream.codec_context.time_base = Fraction(1, _TICKS_PER_S)
        codec = stream.codec_context
        codec.colorspace, codec.color_primaries, codec.color_trc = _BT709, _BT709, _BT709
        codec.color_range = _LIMITED_RANGE
        codec.thread_type, reformatter, last = "AUTO", VideoReformatter(), -1

        def mux(frame: av.VideoFrame | None) -> None:
            for packet in stream.encode(frame):
                packet.duration = round(_TICKS_PER_S / fps)
                file.mux(packet)

        def write(picture: Picture, seconds: float, caption: Caption | None = None) -> None:
            nonlocal last
            given = picture if isinstance(picture, av.VideoFrame) else av.VideoFrame.from_image(picture)
            if last < 0:
                sides = given.width * pixel_aspect, given.height
                scale = min(longest_side / max(sides), 1)
                stream.width, stream.height = (max(round(scale * n) // 2 * 2, 2) for n in sides)
            frame = reformatter.reformat(
                given,
                stream.width,
                stream.height,
                "yuv420p",
                src_colorspace=colour_matrix(picture) if isinstance(picture, av.VideoFrame) else None,
                dst_colorspace=Colorspace.ITU709,
                dst_color_range=_LIMITED_RANGE,
            )
            if caption:
                caption.stamp(frame)
            frame.pict_type = PictureType.NONE
            frame.pts = last = max(round(seconds * _TICKS_PER_S), last + 1)
            frame.time_base = stream.codec_context.time_base
            mux(frame)

        try:
            yield write
        finally:
            if last >= 0:
                mux(None)
