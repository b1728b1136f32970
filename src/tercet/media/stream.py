"""A live source: a camera, an RTSP address, or a file played in real time. Only its newest frame is kept."""

import re
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import av

from tercet.console import say
from tercet.errors import TercetError
from tercet.media.sources import Recording, VideoFile

_TIMEOUT_S = 5.0
_RETRY_S = 0.25, 5.0
_MAC_RATES = "30", "25", "60", "15"
_SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "srt", "tcp", "udp", "http", "https")


def printable(address: str) -> str:
    """Return only an address's scheme, host and port: a password can be in the user part, the path or the query."""
    match = re.fullmatch(r"(\w+://)(.*@)?([\w.\-]+|\[[\da-fA-F:]+\])?(:\d+(?=/|$))?.*", address, re.DOTALL)
    if match and match[2] and "/" in match[2]:  # That @ could be in a password or in the path: show neither side.
        return f"{match[1]}..."
    return f"{match[1]}{match[3] or ''}{match[4] or ''}" if match else re.sub(r"^.*@", "...@", address)


@dataclass(frozen=True)
class Captured:
    frame: av.VideoFrame
    time: float
    """Seconds since the stream's first frame."""
    arrived: float
    """When the frame arrived, by `time.monotonic`."""
    connection: int
    """The connection's number, which goes up with each reconnection."""
    number: int = 0
    """How many frames came before this one."""


def is_file(source: str) -> bool:
    return len(source) < 255 and Path(source).is_file()


class Stream:
    """A live source that is read on its own thread, so that a slow reader finds the newest frame and never a queue."""

    def __init__(self, given: str | Recording, *, every_frame: bool = False) -> None:
        """Start reading. With `every_frame`, a recording waits for its reader to take each frame. A camera cannot."""
        source = given if isinstance(given, str) else str(given.path)
        self.source, self.name = source, printable(source)
        self.is_file = is_file(source)
        self._recording = VideoFile(Path(given)) if isinstance(given, str) else given
        self._waits, self._taken = every_frame and self.is_file, True
        self._camera = not self.is_file and re.fullmatch(r"(/dev/video)?(\d+)|camera:(.+)", source)
        if not (self.is_file or self._camera or source.split("://")[0].lower() in _SCHEMES):
            raise TercetError(
                f"{self.name}: expected a video file, a camera's number, camera:NAME, or an rtsp:// address."
            )
        if self._camera and self._camera[2] and sys.platform == "win32":
            raise TercetError("Windows knows a camera by its name. Give it as Device Manager does: camera:NAME.")
        self._changed, self._stop = threading.Condition(), threading.Event()
        self._newest: Captured | None = None
        self._error: BaseException | None = None
        self._ended = False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def next(self, not_before: float, timeout: float) -> Captured | None:
        """Wait for a frame of this time or later. Raises EOFError when the source has ended."""

        def ready() -> Captured | None:
            return self._newest if self._newest and self._newest.time >= not_before else None

        with self._changed:
            self._changed.wait_for(lambda: self._ended or ready(), timeout)
            if self._ended and not ready():
                raise self._error or EOFError
            if captured := ready():
                self._taken = True
                self._changed.notify_all()
            return captured

    def close(self) -> None:
        self._stop.set()
        with self._changed:
            self._changed.notify_all()
        self._thread.join(2 * _TIMEOUT_S)

    def _run(self) -> None:
        try:
            for number, captured in enumerate(self._play() if self.is_file else self._receive()):
                with self._changed:
                    self._changed.wait_for(lambda: self._taken or not self._waits or self._stop.is_set())
                    self._newest, self._taken = replace(captured, number=number), False
                    self._changed.notify_all()
                if self._stop.is_set():
                    break
        except Exception as error:  # Raised again on the reader's thread.
            self._error = error
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def _play(self) -> Iterator[Captured]:
        started = None
        for shown in (each for each in self._recording.decode() if each.end > each.start):
            started = started or time.monotonic()
            if self._stop.wait(max(started + shown.start - time.monotonic(), 0)):
                return
            yield Captured(shown.frame, shown.start, time.monotonic(), 0)

    def _receive(self) -> Iterator[Captured]:
        started, connection, pause = None, 0, _RETRY_S[0]
        while not self._stop.is_set():
            reason, received = "it ended", False
            try:
                with self._open() as container:
                    for frame in _decode_past_damage(container):
                        now = time.monotonic()
                        started, received = started or now, True
                        yield Captured(frame, now - started, now, connection)
            except (av.FFmpegError, OSError, ValueError) as error:
                reason = getattr(error, "strerror", None) or type(error).__name__  # Its full text has the address.
            if started is None:
                raise TercetError(f"{self.name}: could not get a picture ({reason}). Check the address and the device.")
            if received:
                connection, pause = connection + 1, _RETRY_S[0]
                say(f"{self.name}: lost the stream ({reason}). Reconnecting.")
            self._stop.wait(pause)
            pause = min(2 * pause, _RETRY_S[1])

    def _open(self) -> av.container.InputContainer:
        if not self._camera:
            # A short look at the stream, so that no backlog builds before its first frame.
            options = {"rtsp_transport": "tcp", "analyzeduration": "200000"}
            return av.open(self.source, options=options, timeout=_TIMEOUT_S, metadata_errors="ignore")
        name = self._camera[2] or self._camera[3]
        driver, device = {"darwin": ("avfoundation", name), "win32": ("dshow", f"video={name}")}.get(
            sys.platform, ("v4l2", f"/dev/video{name}" if name.isdigit() else name)
        )
        # AVFoundation refuses any rate that the camera lacks, and most lack FFmpeg's default of 29.97.
        for rate in _MAC_RATES if driver == "avfoundation" else ():
            with suppress(OSError, av.FFmpegError):
                return av.open(device, format=driver, options={"framerate": rate}, timeout=_TIMEOUT_S)
        return av.open(device, format=driver, timeout=_TIMEOUT_S)


def _packets(container: av.container.InputContainer, stream: av.VideoStream) -> Iterator[av.Packet]:
    """Yield a stream's packets, with retries: a macOS camera says to try again until it has its next picture."""
    last = time.monotonic()
    while True:
        try:
            for packet in container.demux(stream):
                yield packet
                last = time.monotonic()
            return
        except BlockingIOError:
            if time.monotonic() - last > _TIMEOUT_S:
                raise
            time.sleep(0.002)


def _decode_past_damage(container: av.container.InputContainer) -> Iterator[av.VideoFrame]:
    for stream in container.streams.video[:1]:
        for packet in _packets(container, stream):
            try:
                yield from stream.decode(packet)
            except av.InvalidDataError:
                continue  # A lost packet spoils a moment of picture, not the connection.
