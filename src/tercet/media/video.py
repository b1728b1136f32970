"""Decoding a video file and sampling it by timestamp."""

import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import Colorspace
from av.video.stream import VideoStream
from PIL import Image

from tercet.errors import TercetError

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".wmv", ".flv", ".mxf"}
)
MAX_HOURS = 48
MAX_FPS = 240
TIME_SLACK_S = 1e-3
"""Containers round timestamps to as coarse as a millisecond."""
_TRUNCATED_S = 2.0
_SEEK_AFTER_S = 1.0, 20.0
"""Seeking beats decoding across a gap longer than that between key frames, taken to be within these bounds."""
_MATRICES = {
    1: Colorspace.ITU709,
    4: Colorspace.FCC,
    5: Colorspace.ITU601,
    6: Colorspace.ITU601,
    7: Colorspace.SMPTE240M,
}
"""By a frame's tag, which is a number from ITU-T H.273."""
_UNTAGGED = 2
_BROWSER_CODECS = {".mp4": ("h264",), ".m4v": ("h264",), ".webm": ("vp8", "vp9")}
_REORDERING = 8
"""How many packets away the next frame in display order is looked for."""


@dataclass(frozen=True)
class Shown:
    """A decoded frame, and when it is on screen, in seconds from the video's first frame."""

    start: float
    end: float
    frame: av.VideoFrame


@contextmanager
def open_video(path: Path) -> Iterator[tuple[InputContainer, VideoStream]]:
    try:
        # A playlist in disguise must not make FFmpeg open a connection.
        with av.open(str(path.absolute()), options={"protocol_whitelist": "file"}, metadata_errors="ignore") as file:
            streams = [s for s in file.streams.video if not s.disposition & av.stream.Disposition.attached_pic]
            if not streams:
                raise TercetError(f"{path}: has no video stream. Give a file that holds video.")
            streams[0].thread_type = "AUTO"
            yield file, streams[0]
    except av.FFmpegError as error:
        raise TercetError(f"{path}: not a readable video ({error.strerror}). Copy or export it again.") from None


def colour_matrix(frame: av.VideoFrame) -> Colorspace | None:
    """The one that the frame is tagged with. Without a tag, players take HD to be BT.709 and anything less BT.601."""
    if frame.colorspace == _UNTAGGED:
        return Colorspace.ITU709 if frame.width >= 1280 or frame.height > 576 else Colorspace.ITU601
    return _MATRICES.get(frame.colorspace)


def to_image(frame: av.VideoFrame) -> Image.Image:
    """A decoded frame as a player shows it: 8-bit RGB, deinterlaced and upright."""
    pixels: np.ndarray = frame.to_ndarray(format="rgb24", src_colorspace=colour_matrix(frame))
    if frame.interlaced_frame:
        # One field is one instant; half the lines are still more than a model looks at.
        pixels = np.repeat(pixels[::2], 2, axis=0)[: frame.height]
    return Image.fromarray(np.ascontiguousarray(np.rot90(pixels, round(frame.rotation / 90))))


def upright(frame: av.VideoFrame) -> av.VideoFrame | Image.Image:
    """A frame to encode again: as it is if it can be, which spares two conversions."""
    return to_image(frame) if frame.rotation or frame.interlaced_frame else frame


def period(stream: VideoStream) -> float:
    return 1 / float(stream.guessed_rate or stream.average_rate or 25)


def _declared_seconds(stream: VideoStream) -> float | None:
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    return None


def require_rate(fps: float | None) -> None:
    if fps is not None and not 0 < fps <= MAX_FPS:
        raise TercetError(f"Expected a frame rate above 0 and up to {MAX_FPS}; found {fps:g}.")


def _check_length(path: Path, seconds: float) -> None:
    if seconds > MAX_HOURS * 3600:
        raise TercetError(f"{path}: runs past the limit of {MAX_HOURS} hours. Cut it into parts.")


def duration(path: Path) -> float:
    """Seconds of video, found without decoding."""
    with open_video(path) as (file, stream):
        seconds = _declared_seconds(stream)
        if seconds is None:
            first, last = math.inf, -math.inf
            for count, packet in enumerate(packet for packet in file.demux(stream) if packet.size):
                base = float(packet.time_base)
                start = count * period(stream) if packet.pts is None else packet.pts * base
                first, last = min(first, start), max(last, start + ((packet.duration or 0) * base or period(stream)))
            seconds = max(last - first, 0.0)
    _check_length(path, seconds)
    return seconds


def _frames(
    file: InputContainer, stream: VideoStream, fps: float | None, first_pts: int | None
) -> Iterator[av.VideoFrame]:
    """With `fps`, the decoder skips each frame that no other refers to and that is gone by the next sample's time."""
    if not (fps and stream.time_base and _seeks_exactly(file) and stream.codec_context.name in ("h264", "hevc")):
        yield from file.decode(stream)
        return
    tick = float(stream.time_base)
    packets, upcoming = itertools.tee(file.demux(stream))
    nearby = deque(itertools.islice(upcoming, _REORDERING), maxlen=2 * _REORDERING)
    for packet in packets:
        nearby.extend(itertools.islice(upcoming, 1))
        later = [p.pts for p in nearby if not p.is_discard and p.pts and packet.pts and p.pts > packet.pts]
        unused = False
        if later and packet.pts and first_pts is not None:
            unused = len({sample_count((pts - first_pts) * tick, fps) for pts in (packet.pts, min(later))}) == 1
        stream.codec_context.skip_frame = "NONREF" if unused else "DEFAULT"
        for frame in stream.decode(packet):
            first_pts = frame.pts if first_pts is None else first_pts
            yield frame


def decode(path: Path, start: float = 0.0, fps: float | None = None) -> Iterator[Shown]:
    """Frames in display order, from no later than `start` seconds: all, or those that sampling at `fps` needs."""
    with open_video(path) as (file, stream):
        declared, usual = _declared_seconds(stream), period(stream)
        frames = _frames(file, stream, fps, None)
        first = next(frames, None)
        if first is None:
            raise TercetError(f"{path}: its video stream has no frames. Copy or export it again.")
        origin = first.time or 0.0
        if start > 0 and first.pts is not None and stream.time_base and _seeks_exactly(file):
            file.seek(first.pts + int(start / stream.time_base), stream=stream)
            frames = _frames(file, stream, fps, first.pts)
            first = next(frames, first)
        held, since = first, (first.time or 0.0) - origin
        for frame in frames:
            time = since + usual if frame.pts is None else frame.time - origin
            if time < since:  # The clock restarted, as it does where recordings were joined.
                origin, time = frame.time - since - usual, since + usual
            _check_length(path, time)
            yield Shown(since, time, held)
            held, since = frame, time
        end = since + (float(held.duration * held.time_base) if held.duration and held.time_base else usual)
        if declared and _seeks_exactly(file):
            if end < declared - _TRUNCATED_S:
                raise TercetError(f"{path}: stops at {end:.1f} s of its {declared:.1f} s. Copy the file again.")
            end = max(end, declared)
        yield Shown(since, end, held)


def _seeks_exactly(file: InputContainer) -> bool:
    """Whether the container has an index and one clock, so that a seek lands at or before its target."""
    return any(name in file.format.name for name in ("mp4", "matroska"))


def browsers_play(path: Path) -> bool:
    """Whether common browsers play this file, and on the same clock as Tercet."""
    with open_video(path) as (file, stream):
        first = next(file.decode(stream), None)
        return (
            first is not None
            and stream.codec_context.name in _BROWSER_CODECS.get(path.suffix.lower(), ())
            and any(name in file.format.name for name in ("mp4", "webm"))
            and first.format.name in ("yuv420p", "yuvj420p")
            and not first.interlaced_frame
            and abs(first.time or 0) < 0.05
        )


def can_seek(path: Path) -> bool:
    with open_video(path) as (file, _):
        return _seeks_exactly(file)


def _worth_a_seek(path: Path) -> float:
    """The shortest gap, in seconds, that is quicker to seek across than to decode."""
    with open_video(path) as (file, stream):
        if not _seeks_exactly(file):
            return math.inf
        packets = itertools.islice(file.demux(stream), 1, round(_SEEK_AFTER_S[1] / period(stream)) + 1)
        between = next((count for count, packet in enumerate(packets, 1) if packet.is_keyframe), math.inf)
        return float(np.clip(between * period(stream), *_SEEK_AFTER_S))


def sample_count(seconds: float, fps: float) -> int:
    """How many of the times 0, 1/fps, 2/fps... come before `seconds`."""
    return max(math.ceil((seconds - TIME_SLACK_S) * fps), 0)


def sample(path: Path, fps: float, wanted: Iterable[int] | None = None) -> Iterator[tuple[int, av.VideoFrame]]:
    """Yield (n, the frame on screen at n / fps seconds), for every n or for those wanted, in rising order."""
    seek_after = math.inf if wanted is None else _worth_a_seek(path)
    frames: Iterator[Shown] = iter(())
    shown: Shown | None = None
    for number in itertools.count() if wanted is None else wanted:
        if shown is None or number / fps > shown.end + seek_after:
            frames = decode(path, number / fps, fps)
            shown = next(frames)
        while number >= sample_count(shown.end, fps):
            following = next(frames, None)
            if following is not None:
                shown = following
            elif wanted is None:
                return
            elif number / fps < shown.end + _TRUNCATED_S:
                break  # A container's stated length can exceed its frames' by a moment.
            else:
                raise TercetError(f"{path}: ends at {shown.end:.1f} s, before frame {number} ({number / fps:g} s).")
        yield number, shown.frame
