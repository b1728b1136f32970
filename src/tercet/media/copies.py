"""Playable copies and clips of a source: pictures only, and black wherever the user asked to leave them out."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from PIL import Image

from tercet.console import progress
from tercet.media import video
from tercet.media.encode import video_writer
from tercet.media.sources import Source, VideoFile

Spans = Sequence[tuple[float, float]]
_LONGEST_SIDE = 1280
_BROWSER_CODECS = {".mp4": ("h264",), ".m4v": ("h264",), ".webm": ("vp8", "vp9")}


def overlaps(start: float, end: float, spans: Spans) -> bool:
    return any(start < after and first < end for first, after in spans)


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


def write_copy(source: Source, path: Path, fps: float, start: float, end: float, hidden: Spans) -> bool:
    """Write the pictures from `start` to `end`, with `start` as time 0. `fps` is a frame folder's rate.

    Returns whether there were any.
    """
    if isinstance(source, VideoFile):
        with video.open_video(source.path) as (_, stream):
            fps = 1 / video.period(stream)
    last = None
    with video_writer(path, fps) as write, progress(f"Copying {source.name}", round(end - start)) as advance:
        for since, until, image in _pictures(source, fps, start, end):
            image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE), Image.Resampling.BILINEAR)
            black = Image.new("RGB", image.size)
            reached = last[0] if last else start
            if since - reached > 0.5 / fps:  # A gap among a folder's frames.
                write(black, reached - start)
            last = min(until, end), black if overlaps(since, until, hidden) else image
            write(last[1], max(since - start, 0))
            advance(int(last[0]) - int(reached))
        if last and last[0] - max(since, start) > 1.5 / fps:  # A held picture must last to the end.
            write(last[1], last[0] - start - 1 / fps)
    return last is not None


def _pictures(source: Source, fps: float, start: float, end: float) -> Iterator[tuple[float, float, Image.Image]]:
    start, end = start + video.TIME_SLACK_S, end - video.TIME_SLACK_S
    if isinstance(source, VideoFile):
        for shown in video.decode(source.path, start - video.TIME_SLACK_S):
            if shown.start >= end:
                return
            if shown.end > start:
                yield shown.start, shown.end, video.to_image(shown.frame)
    else:
        wanted = [number for number in sorted(source.files) if number / fps < end and (number + 1) / fps > start]
        for number, image in source.read(fps, lambda image: image, wanted):
            yield number / fps, (number + 1) / fps, image
