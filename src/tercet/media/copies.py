"""Playable copies and clips of a source: pictures only, and black wherever the user asked to leave them out."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from PIL import Image

from tercet.console import progress
from tercet.media import video
from tercet.media.encode import Picture, remux, video_writer
from tercet.media.sources import Source, VideoFile
from tercet.media.times import Spans, overlaps

_LONGEST_SIDE = 1280
_BROWSER_CODECS = {".mp4": ("h264",), ".m4v": ("h264",), ".webm": ("vp8", "vp9")}


def browser_plays(source: Source) -> bool:
    """Whether common browsers play this file, and on the same clock as Tercet."""
    if not isinstance(source, VideoFile):
        return False
    with video.open_video(source.path) as (file, stream):
        first = next(file.decode(stream), None)
        return (
            first is not None
            and stream.codec_context.name in _BROWSER_CODECS.get(source.path.suffix.lower(), ())
            and any(name in file.format.name for name in ("mp4", "webm"))
            and first.format.name in ("yuv420p", "yuvj420p")
            and not first.interlaced_frame
            and abs(first.time or 0) < 0.05
        )


def write_playable(source: Source, folder: Path, fps: float, end: float, hidden: Spans) -> str | None:
    """Write the pictures up to `end` into a folder, and return the file's name. None if there were none.

    Where nothing is to be left out and browsers play the source, its pictures are copied as they are.
    """
    if isinstance(source, VideoFile) and not hidden and browser_plays(source) and _shows_all_by(source, end):
        name = f"video{'.webm' if source.path.suffix.lower() == '.webm' else '.mp4'}"
        remux(source.path, folder / name)
        return name
    return "video.mp4" if write_copy(source, folder / "video.mp4", fps, 0, end, hidden) else None


def _shows_all_by(source: VideoFile, end: float) -> bool:
    """A file that was trimmed without re-encoding still holds pictures that no player shows, and nobody looked at."""
    with video.open_video(source.path) as (file, stream):
        packets = (packet for packet in file.demux(stream) if packet.size)
        return all(not p.is_discard and p.pts is not None and 0 <= p.pts * p.time_base < end for p in packets)


def write_copy(source: Source, path: Path, fps: float, start: float, end: float, hidden: Spans) -> bool:
    """Write the pictures from `start` to `end`, with `start` as time 0. `fps` is a frame folder's rate.

    Returns whether there were any.
    """
    if isinstance(source, VideoFile):
        with video.open_video(source.path) as (_, stream):
            fps = 1 / video.period(stream)
    last = None
    with (
        video_writer(path, fps, longest_side=_LONGEST_SIDE) as write,
        progress(f"Copying {source.name}", round(end - start)) as advance,
    ):
        for since, until, picture in _pictures(source, fps, start, end):
            black = _black(picture.width, picture.height)
            reached = last[0] if last else start
            if since - reached > 0.5 / fps:  # A gap among a folder's frames.
                write(black, reached - start)
            last = min(until, end), black if overlaps(since, until, hidden) else picture
            write(last[1], max(since - start, 0))
            advance(int(last[0]) - int(reached))
        if last and last[0] - max(since, start) > 1.5 / fps:  # A held picture must last to the end.
            write(last[1], last[0] - start - 1 / fps)
    return last is not None


@lru_cache(1)
def _black(width: int, height: int) -> Image.Image:
    return Image.new("RGB", (width, height))


def _pictures(source: Source, fps: float, start: float, end: float) -> Iterator[tuple[float, float, Picture]]:
    start, end = start + video.TIME_SLACK_S, end - video.TIME_SLACK_S
    if isinstance(source, VideoFile):
        for shown in video.decode(source.path, start - video.TIME_SLACK_S):
            if shown.start >= end:
                return
            if shown.end > start:
                as_it_is = not (shown.frame.rotation or shown.frame.interlaced_frame)  # Which spares two conversions.
                yield shown.start, shown.end, shown.frame if as_it_is else video.to_image(shown.frame)
    else:
        wanted = [number for number in sorted(source.files) if number / fps < end and (number + 1) / fps > start]
        for number, image in source.read(fps, lambda image: image, wanted):
            yield number / fps, (number + 1) / fps, image
