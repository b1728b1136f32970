"""Decoding timed packets into the frames that can be trusted: those that no lost or damaged packet has touched."""

import heapq
import itertools
import math
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import av

from tercet.media.container import Clock, Timed, only_counts, period
from tercet.media.times import sample_count

REORDERING = 16
"""The most packets, either way, within which a frame's neighbour in display order is looked for."""
_H26X = "h264", "hevc"
"""The codecs that can skip frames cheaply, and whose groups of pictures are nearly always closed."""
_FORGOTTEN_AFTER = 256
"""A packet that has given no frame after this many further packets never will."""


class Decoded(NamedTuple):
    frame: av.VideoFrame
    time: float
    follows_damage: bool
    """Whether frames may be missing just before this one."""


def _from(packets: Iterator[Timed], start: float) -> Iterator[Timed]:
    """Drop the packets that no frame from `start` on needs. An open group of pictures needs two key frames."""
    groups = deque[list[Timed]]([[]], maxlen=2)
    for each in packets if start > 0 else ():
        if each.packet.is_keyframe and each.turn < start:
            groups.append([])
        groups[-1].append(each)
        if each.turn >= start:
            break
    return itertools.chain(*groups, packets)


def _with_use(clock: Clock, fps: float | None, start: float) -> Iterator[tuple[Timed, bool]]:
    """Yield each packet, and whether its frame could be on screen at the time of a sample."""
    packets, upcoming = itertools.tee(_from(clock.packets(), start))
    nearby = deque(itertools.islice(upcoming, REORDERING if fps else 0), maxlen=2 * REORDERING)
    for each in packets:
        nearby.extend(itertools.islice(upcoming, 1))
        now = math.inf if each.time is None or not fps else each.time
        later = [other.time for other in nearby if not other.packet.is_discard and (other.time or 0) > now]
        yield (
            each,
            not (fps and later and now > 0) or sample_count(now, fps) != sample_count(min(filter(None, later)), fps),
        )


def decoded(clock: Clock, fps: float | None, *, strict: bool, start: float = 0.0) -> Iterator[Decoded | None]:
    """Yield the frames in display order, and then None if the last ones are missing.

    With `fps`, the decoder skips each frame that no other refers to and that is gone by the next sample's time.
    `strict` has it report a damaged frame, which it would otherwise patch up from the one before. It may pass over
    what comes before `start`.
    """
    codec, counts, step = clock.stream.codec_context, only_counts(clock.file), period(clock.stream)
    codec.options = {"err_detect": "explode"} if strict else {}
    skips = fps if codec.name in _H26X and not counts else None
    sent: dict[int, Timed] = {}
    turns: list[float] = []
    losses: list[float] = []  # By packets' numbers: n for a damaged one, and n - 0.5 for any that are lost before n.
    given = deque[int](maxlen=REORDERING)  # The packets of the last frames.
    key, failed, doubt, time = -1, -1, math.inf, -step
    for number, (each, used) in enumerate(itertools.chain(_with_use(clock, skips, start), [(None, True)])):
        if each is not None:
            # Decoders hand `pts` on from a packet to its frame, so it can say which packet that was.
            sent[number], each.packet.pts = each, number
            sent.pop(number - _FORGOTTEN_AFTER, None)
            if counts:
                heapq.heappush(turns, each.turn)
            if each.follows_loss or each.packet.is_corrupt:
                losses.append(number - 0.5 * (not each.packet.is_corrupt))
                doubt = min(doubt, losses[-1])
            if each.packet.is_keyframe and each.packet.is_discard:
                key = number
        if skips:
            codec.skip_frame = "DEFAULT" if used else "NONREF"
        try:
            frames = codec.decode(each.packet if each else None)
        except av.FFmpegError:
            # With several threads, the packet at fault is one of the last few.
            frames, failed, doubt = [], number, min(doubt, number)
        for frame in frames:
            if frame.pts is None or (own := sent.pop(frame.pts, None)) is None:
                continue
            if own.packet.is_keyframe:
                # In an open group of pictures, frames that follow a key frame's packet are shown before it. After
                # damage they may be dropped unseen, so only the next key frame can put the count right.
                is_open = counts and codec.has_b_frames and codec.name not in _H26X
                if is_open and (losses or failed > key):
                    failed = max(failed, frame.pts)
                key = frame.pts
                losses = [loss for loss in losses if loss >= key]
                while turns and turns[0] < own.turn + (sum(each > key for each in given) - 0.5) * step:
                    heapq.heappop(turns)
            given.append(frame.pts)
            time = heapq.heappop(turns) if turns else time + step if own.time is None else own.time
            if frame.is_corrupt:
                failed, doubt = number, min(doubt, number)
            # Where only their order gives frames their times, one that waited for lost ones would come too early.
            spoiling = math.inf if counts and codec.has_b_frames else frame.pts
            if key > failed and not any(loss <= spoiling for loss in losses):
                yield Decoded(frame, time, doubt < math.inf)
                doubt = min(losses, default=math.inf)
    if doubt < math.inf:
        yield None
