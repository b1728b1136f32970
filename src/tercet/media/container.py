"""Opening a video file, and putting its packets on the clock that a player shows. Nothing here decodes."""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import av
from av.container import InputContainer
from av.format import Flags
from av.video.stream import VideoStream

from tercet.errors import TercetError

_NOT_RECORDINGS = ("tty", "image2", "concat", "hls", "dash", "gif", "apng", "bin", "xbin", "adf", "idf")
"""Formats to refuse: FFmpeg also makes video of text, of single pictures, and of lists of other files."""
_PRIMING_S = 0.1
"""Sound that starts up to this many seconds before the video is only its encoder's priming."""
_RESTART_S = 10.0
"""A clock that leaps by more seconds than this has restarted, as FFmpeg and the players built on it also assume."""
_BACKWARDS_S = 1.0
_FRAMING_BYTES = {"mpegts": 7 * 188, "matroska": 64, "flv": 64, "avi": 1024, "asf": 512}
"""The bytes that each container may itself put between two frames. Any more is data that could not be read."""
_OTHER_FRAMING_BYTES, _BYTES_PER_PACKET, _FRAMING_SHARE = 8192, 16, 0.03
_ASF_FRAMES = 32
_AVI_CHUNK_HEADER = 8
_AVI_SEGMENT_BYTES = 2**30 - 2**26
"""Beyond this byte offset, a long AVI file has indexes of its own between its frames."""
_UNFINISHED_AVI_FRAMES = 2**30


@contextmanager
def open_video(path: Path) -> Iterator[tuple[InputContainer, VideoStream]]:
    try:
        # A playlist in disguise must not make FFmpeg open a connection.
        with av.open(str(path.absolute()), options={"protocol_whitelist": "file"}, metadata_errors="ignore") as file:
            streams = [s for s in file.streams.video if not s.disposition & av.stream.Disposition.attached_pic]
            if not streams or file.format.name in _NOT_RECORDINGS or file.format.name.endswith("_pipe"):
                raise TercetError(f"{path}: has no video stream. Give a file that holds video.")
            if streams[0].codec_context is None:
                raise TercetError(f"{path}: its video is in a format that FFmpeg does not know. Export it again.")
            streams[0].thread_type = "AUTO"
            yield file, streams[0]
    except av.FFmpegError as error:
        raise TercetError(f"{path}: not a readable video ({error.strerror}). Copy or export it again.") from None


def kind_of(file: InputContainer) -> str:
    """Return the container format's name, such as mov (which is also MP4), matroska, mpegts or avi."""
    return file.format.name.split(",")[0]


def period(stream: VideoStream) -> float:
    return 1 / float(stream.guessed_rate or stream.average_rate or 25)


def only_counts(file: InputContainer) -> bool:
    """Return whether the container only stores frames in decoding order, with no presentation times."""
    return kind_of(file) == "avi" or Flags.no_timestamps in Flags(file.format.flags)


def origin(file: InputContainer, stream: VideoStream) -> float:
    """Return the seconds at which a player's clock starts: with the file's first stream, which may be its sound."""
    if only_counts(file) or file.start_time is None:
        return 0.0
    first, own = file.start_time / av.time_base, (stream.start_time or 0) * float(stream.time_base or 0)
    return own if 0 < own - first < _PRIMING_S else first


class Timed(NamedTuple):
    packet: av.Packet
    time: float | None
    """The packet's presentation time or, where the container `only_counts`, its `turn`. None if it has no such time."""
    turn: float
    """The packet's decoding time, in seconds."""
    follows_loss: bool


@dataclass
class Clock:
    """One pass through a file's packets, which gives each its time and records what it finds out about the file."""

    path: Path
    file: InputContainer
    stream: VideoStream
    end: float = 0.0
    """The end of the video read so far, in seconds."""
    end_of_all: float = 0.0
    """The end of all the streams read so far, sound included, in seconds."""
    first_turn: float = 0.0
    restarts: list[float] = field(default_factory=list)
    miscounted: bool = False
    """Whether frames may have been lost from a file whose times come only from counting its frames."""

    def __post_init__(self) -> None:
        self._kind, self._period, self._shift = kind_of(self.file), period(self.stream), -origin(self.file, self.stream)
        if Flags.no_timestamps in Flags(self.file.format.flags) and not self.stream.codec_context.framerate:
            raise TercetError(
                f"{self.path}: does not say how many frames a second it has. Find that out from its recorder, and wrap "
                "it with, for 30: ffmpeg -r 30 -i FILE -c copy FILE.mp4"
            )
        entries = self.stream.index_entries if self._kind == "avi" else ()
        self._turns = {each.pos + _AVI_CHUNK_HEADER: each.timestamp for each in entries}
        self._has_index = len(self._turns) > self.stream.frames / 2 > 0

    def declared_end(self) -> float | None:
        """Return the end time that the header states, or None if this container's header cannot be trusted.

        Unless it is an MP4 or AVI file, ask once its packets have been read.
        """
        stream, base = self.stream, float(self.stream.time_base or 0)
        if self._kind == "avi":
            return stream.frames * base if 0 < stream.frames < _UNFINISHED_AVI_FRAMES else None
        if self._kind == "mov" and stream.duration:
            return ((stream.start_time or 0) + stream.duration) * base - origin(self.file, self.stream)
        if self._kind in ("matroska", "flv") and self.file.duration:
            stated, first = self.file.duration / av.time_base, origin(self.file, self.stream)
            # Some FLV writers count from their first packet, and not from 0.
            from_zero = self._kind == "matroska" or abs(stated - first - self.end_of_all) < self._period
            return stated - first if from_zero else stated + self.first_turn
        return None

    def _demuxed(self) -> Iterator[tuple[av.Packet, float]]:
        """Yield each packet of the video, with the number of bytes before it that could not be read."""
        # An MP4 file has every packet's place and time in its header, so it loses none.
        packets = self.file.demux(self.stream) if self._kind == "mov" else self.file.demux()
        # ASF gives the place of the block that a frame begins in, so there the bytes add up only over several frames.
        explained, surpluses = 0.0, deque[float](maxlen=_ASF_FRAMES if self._kind == "asf" else 1)
        for packet in (each for each in packets if each.size):
            if packet.pts is not None and packet.time_base:
                ends = float((packet.pts + (packet.duration or 0)) * packet.time_base) + self._shift
                self.end_of_all = max(self.end_of_all, ends)
            if packet.stream.index == self.stream.index:
                unread = 0.0
                if packet.pos is not None and self._kind != "mov":
                    framing = _FRAMING_BYTES.get(self._kind, _OTHER_FRAMING_BYTES)
                    unread = max(packet.pos - explained - max(surpluses, default=math.inf) - framing, 0)
                    surpluses.append(packet.pos - explained)
                yield packet, unread
            explained += packet.size * (1 + _FRAMING_SHARE * (self._kind == "mpegts")) + _BYTES_PER_PACKET

    def packets(self) -> Iterator[Timed]:
        counts, base, step = only_counts(self.file), float(self.stream.time_base or 0), self._period
        last: float | None = None
        read, flagged, skipped = 0, False, 0
        for packet, unread in self._demuxed():
            stamp = packet.dts if packet.dts is not None else None if counts else packet.pts
            if self._has_index:  # FFmpeg numbers an AVI file's frames as it finds them, and passes over damage.
                skipped = self._turns.get(packet.pos or 0, (stamp or 0) + skipped) - (stamp or 0)
                stamp = (stamp or 0) + skipped
            elif counts and unread and (packet.pos or 0) < _AVI_SEGMENT_BYTES:
                self.miscounted = True
            turn = (0.0 if last is None else last + step) if stamp is None else stamp * base + self._shift
            self.first_turn = min(self.first_turn, turn)
            gap = 0.0 if last is None else turn - last
            restarted = self._has_restarted(gap, unread, read / max(last or 0, 1))
            if restarted:
                self._shift, turn = self._shift + step - gap, turn + step - gap
                self.restarts.append(self.end)
            time = turn if counts else None if packet.pts is None else packet.pts * base + self._shift
            if self._kind == "matroska" and time is not None:  # Its turns are FFmpeg's guesses, which lag.
                gap = time - self.end + step
            # A gap alone is a frame that is held, as at a variable rate.
            lost = gap > 1.5 * step and (bool(unread) or flagged or packet.is_corrupt)
            yield Timed(packet, time, turn, restarted or (lost and last is not None))
            if not packet.is_discard:
                lasts = step if counts else (packet.duration or 0) * base or step
                self.end = max(self.end, (turn if time is None else time) + lasts)
            last, read, flagged = turn, read + packet.size, packet.is_corrupt

    def _has_restarted(self, gap: float, unread: float, bytes_per_s: float) -> bool:
        """Return whether a gap in the timestamps is a restart of the clock, as where recordings were joined.

        A leap over about as much unreadable data as that time would take is damage instead.
        """
        may_leap = Flags.ts_discont in Flags(self.file.format.flags)
        return may_leap and (gap < -_BACKWARDS_S or (gap > _RESTART_S and unread < 0.2 * gap * bytes_per_s))

    def is_cut_off(self) -> bool:
        """Return whether an MP4 file's header lists packets past the end of the file."""
        entries = self.stream.index_entries
        return not len(entries) or entries[-1].pos + entries[-1].size > self.path.stat().st_size

    def run_through(self) -> None:
        deque(self.packets(), maxlen=0)
