"""Playable copies and clips of a source: pictures only, and black wherever the user asked to leave them out."""

from collections.abc import Callable
from pathlib import Path

from tercet.console import progress
from tercet.media.captions import Caption
from tercet.media.container import open_video
from tercet.media.encode import Picture, black_like, remux, video_writer
from tercet.media.sources import Source
from tercet.media.threads import ahead
from tercet.media.times import TIME_SLACK_S, Spans, overlaps

_LONGEST_SIDE, _PREVIEW_SIDE, _PREVIEW_FPS = 1280, 854, 10


def write_playable(source: Source, folder: Path, fps: float, end: float, hidden: Spans) -> str | None:
    """Write the pictures up to `end` into a folder, and return the file's name. None if there were none.

    Where nothing is to be left out and browsers play the source, its pictures are copied as they are.
    """
    if not hidden and source.plays_in_browsers and _shows_all_by(source.path, end):
        name = f"video{'.webm' if source.path.suffix.lower() == '.webm' else '.mp4'}"
        remux(source.path, folder / name)
        return name
    return "video.mp4" if write_copy(source, folder / "video.mp4", fps, 0, end, hidden) else None


def _shows_all_by(path: Path, end: float) -> bool:
    """Return whether a player shows every one of a file's frames before `end` seconds.

    A file that was trimmed without re-encoding still holds pictures that no player shows, and nobody looked at.
    """
    with open_video(path) as (file, stream):
        packets = (packet for packet in file.demux(stream) if packet.size)
        return all(not p.is_discard and p.pts is not None and 0 <= p.pts * p.time_base < end for p in packets)


def write_copy(
    source: Source,
    path: Path,
    fps: float,
    start: float,
    end: float,
    hidden: Spans,
    captions: Callable[[float], Caption] | None = None,
    *,
    preview: bool = False,
) -> bool:
    """Write the pictures from `start` to `end`, with `start` as time 0. `fps` is a frame folder's rate.

    Returns whether there were any. `captions` gives what to draw at each time. A `preview` is smaller and has fewer
    frames, so that it is written while someone waits.
    """
    fps, written = source.own_rate(fps), -1
    last: tuple[float, Picture] | None = None
    with (
        video_writer(
            path, fps, longest_side=_PREVIEW_SIDE if preview else _LONGEST_SIDE, pixel_aspect=source.pixel_aspect
        ) as write,
        progress(f"Copying {source.name}", round(end - start)) as advance,
    ):
        for since, until, picture in ahead(source.shown(fps, start + TIME_SLACK_S, end - TIME_SLACK_S)):
            if preview and last and not hidden and since - last[0] < 0.5 / fps and int(since * _PREVIEW_FPS) == written:
                last = min(until, end), last[1]
                continue
            black, written = black_like(picture), int(since * _PREVIEW_FPS)
            reached = last[0] if last else start
            if since - reached > 0.5 / fps:  # A gap among a folder's frames.
                write(black, reached - start)
            last = min(until, end), black if overlaps(since, until, hidden) else picture
            write(last[1], max(since - start, 0), captions(since) if captions and last[1] is picture else None)
            advance(int(last[0]) - int(reached))
        if last and last[0] - max(since, start) > 1.5 / fps:  # A held picture must last to the end.
            write(last[1], last[0] - start - 1 / fps)
    return last is not None
