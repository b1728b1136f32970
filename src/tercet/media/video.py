"""A video file's frames, each with the time at which a player shows it, and sampling them by that time."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.video.reformatter import Colorspace
from PIL import Image

from tercet.errors import TercetError
from tercet.media.container import Clock, kind_of, open_video, origin, period
from tercet.media.decoding import REORDERING, decoded
from tercet.media.times import sample_count

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".wmv", ".flv", ".mxf"}
    | {".asf", ".vob", ".h264", ".264", ".hevc", ".h265", ".dv", ".3gp", ".ogv"}
)
"""The usual suffixes of video files. A file with another suffix counts too, if it opens as video."""
MAX_HOURS = 48
MAX_FPS = 240
_TRUNCATED_S = 2.0
_LATE_START_S = 0.5
"""A first frame that comes within this many seconds is on screen from the start."""
_SEEK_AFTER_S = 1.0, 20.0
"""The bounds on the estimated key frame interval, in seconds. Across a longer gap, seeking beats decoding."""
_MATRICES = {
    1: Colorspace.ITU709,
    4: Colorspace.FCC,
    5: Colorspace.ITU601,
    6: Colorspace.ITU601,
    7: Colorspace.SMPTE240M,
}
"""The colour matrix for each colour space tag of a frame, which is a number from ITU-T H.273."""
_UNTAGGED = 2
_BROWSER_CODECS = {".mp4": ("h264",), ".m4v": ("h264",), ".webm": ("vp8", "vp9")}


@dataclass(frozen=True)
class Shown:
    """A decoded frame, and when it is on screen, in seconds."""

    start: float
    end: float
    frame: av.VideoFrame


def colour_matrix(frame: av.VideoFrame) -> Colorspace | None:
    """Return a frame's colour matrix. Without a tag, players take HD to be BT.709 and anything less BT.601."""
    if frame.colorspace == _UNTAGGED:
        return Colorspace.ITU709 if frame.width >= 1280 or frame.height > 576 else Colorspace.ITU601
    return _MATRICES.get(frame.colorspace)


def to_image(frame: av.VideoFrame) -> Image.Image:
    """Convert a decoded frame to the image that a player shows: 8-bit RGB, deinterlaced and upright."""
    pixels: np.ndarray = frame.to_ndarray(format="rgb24", src_colorspace=colour_matrix(frame))
    if frame.interlaced_frame:
        # One field is one instant; half the lines are still more than a model looks at.
        pixels = np.repeat(pixels[::2], 2, axis=0)[: frame.height]
    return Image.fromarray(np.ascontiguousarray(np.rot90(pixels, round(frame.rotation / 90))))


def upright(frame: av.VideoFrame) -> av.VideoFrame | Image.Image:
    """Return a frame upright and deinterlaced, to encode again. One that already is so is spared two conversions."""
    return to_image(frame) if frame.rotation or frame.interlaced_frame else frame


def require_rate(fps: float | None) -> None:
    if fps is not None and not 0 < fps <= MAX_FPS:
        raise TercetError(f"Expected a frame rate above 0 and up to {MAX_FPS}; found {fps:g}.")


class Facts(NamedTuple):
    """What is known of a file from its header or its packets, and from decoding its first frame."""

    start: float
    """The time at which the file's pictures begin, in seconds."""
    end: float
    length: float
    """The file's length: its `end`, or what its header states if the file stops a moment short of that."""
    restarts: tuple[float, ...]
    """The times at which the file's own clock restarts."""
    seek_after: float
    """The shortest gap, in seconds, that is quicker to seek across than to decode. Infinite without an index."""
    strict: bool
    """Whether decoding rejects flawed frames. False for a recorder whose every frame has some harmless flaw."""


def facts(path: Path) -> Facts:
    try:
        status = path.stat()
    except OSError as error:
        raise TercetError(f"{path}: cannot be read ({error.strerror}).") from None
    return _facts(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(4096)
def _facts(path: Path, *stamp: int) -> Facts:
    with open_video(path) as (file, stream):
        clock = Clock(path, file, stream)
        if kind_of(file) != "mov" or (end := clock.declared_end()) is None or clock.is_cut_off():
            clock.run_through()
            end = clock.end
        declared = clock.declared_end()
        lacking = 0.0 if declared is None else declared - max(end, clock.end_of_all)
        length = end + lacking * (lacking > period(stream) / 2)
        # An AVI file with no index keeps its times only if it has every frame that its header counts.
        if clock.miscounted and (declared is None or end < declared - period(stream) / 2):
            raise TercetError(
                f"{path}: is damaged, and has no index to give the times of the frames after that. Copy the file again."
            )
        if lacking > _TRUNCATED_S:
            raise TercetError(f"{path}: stops at {end:.1f} s of its {declared:.1f} s. Copy the file again.")
        if end > MAX_HOURS * 3600:
            raise TercetError(f"{path}: runs past the limit of {MAX_HOURS} hours. Cut it into parts.")
    for strict in (True, False):
        with open_video(path) as (file, stream):
            stream.thread_type = "SLICE"  # Threads that each take a frame would decode many to give the first.
            if first := next(decoded(Clock(path, file, stream), None, strict=strict), None):
                start = first.time if first.time > _LATE_START_S else 0.0
                return Facts(start, end, length, tuple(clock.restarts), _worth_a_seek(path), strict)
    raise TercetError(f"{path}: its video stream has no frame that decodes. Copy or export it again.")


def _worth_a_seek(path: Path) -> float:
    with open_video(path) as (file, stream):
        if kind_of(file) not in ("mov", "matroska"):  # Only these have an index, and one clock.
            return math.inf
        packets = itertools.islice(file.demux(stream), 1, round(_SEEK_AFTER_S[1] / period(stream)) + 1)
        between = next((count for count, packet in enumerate(packets, 1) if packet.is_keyframe), math.inf)
        return float(np.clip(between * period(stream), *_SEEK_AFTER_S))


def decode(path: Path, start: float = 0.0, fps: float | None = None) -> Iterator[Shown]:
    """Yield frames in display order, from no later than `start` seconds: all, or those that sampling at `fps` needs.

    One ends where the next starts, unless the frames between them are damaged.
    """
    known = facts(path)
    with open_video(path) as (file, stream):
        clock, step = Clock(path, file, stream), period(stream)
        if start > known.start and math.isfinite(known.seek_after) and stream.time_base:
            target = int((start + origin(file, stream)) / stream.time_base)
            file.seek(target, stream=stream)
            # An index has the order of decoding, so it can lead to a key frame that is shown after the target.
            overshot = (next(file.demux(stream)).pts or 0) > target
            file.seek(target - overshot * int(REORDERING * step / stream.time_base), stream=stream)
        held, since, whole = None, 0.0, True
        for each in decoded(clock, fps, strict=known.strict, start=start if math.isinf(known.seek_after) else 0):
            if each is None:
                whole = False
            elif held is None:
                held, since = each, each.time if each.time > _LATE_START_S or each.follows_damage else 0.0
            elif each.time >= held.time:
                yield Shown(since, min(each.time, held.time + step) if each.follows_damage else each.time, held.frame)
                held, since = each, max(each.time, 0.0)
        if held is not None:
            yield Shown(since, max(known.end, since) if whole else held.time + step, held.frame)


def browsers_play(path: Path) -> bool:
    """Return whether common browsers play this file, and on the same clock as Tercet."""
    first = next(decode(path), None)
    with open_video(path) as (file, stream):
        return (
            first is not None
            and stream.codec_context.name in _BROWSER_CODECS.get(path.suffix.lower(), ())
            and any(name in file.format.name for name in ("mp4", "webm"))
            and first.frame.format.name in ("yuv420p", "yuvj420p")
            and not first.frame.interlaced_frame
            and first.start == 0
            and abs((stream.start_time or 0) * float(stream.time_base or 0)) < 0.05
        )


def sample(
    frames_from: Callable[[float, float], Iterator[Shown]], fps: float, wanted: Iterable[int], seek_after: float
) -> Iterator[tuple[int, av.VideoFrame]]:
    """Yield (n, the frame on screen at n / fps seconds), for each of the rising `wanted` that has one.

    `frames_from` takes a time and the rate, as `decode` does.
    """
    frames: Iterator[Shown] = iter(())
    shown: Shown | None = None
    for number in wanted:
        if shown is None or number / fps > shown.end + seek_after:
            frames = frames_from(number / fps, fps)
            shown = next(frames, None)
        while shown is not None and number >= sample_count(shown.end, fps):
            shown = next(frames, None)
        if shown is None:
            return
        if number >= sample_count(shown.start, fps):
            yield number, shown.frame
