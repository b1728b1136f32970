"""The two things that hold an operation's frames: a video file and a folder of numbered images."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import ClassVar, TypeVar

import numpy as np
from PIL import Image

from tercet.errors import TercetError, listing
from tercet.files import children, digest
from tercet.media import video
from tercet.media.encode import Picture
from tercet.media.images import IMAGE_SUFFIXES, opens, read_image
from tercet.media.threads import in_order
from tercet.media.times import Spans, spans_of

T = TypeVar("T")
_FINGERPRINT_SAMPLES = 16
_FINGERPRINT_BYTES = 65_536
_WORKERS = min(os.cpu_count() or 1, 32)
_NUMBERED = re.compile(r"(.*?)(\d{1,12})")


def _stamp(path: Path) -> tuple[str, int, int, int]:
    status = path.stat()
    return str(path.absolute()), status.st_size, status.st_mtime_ns, status.st_ctime_ns


@dataclass(frozen=True)
class VideoFile:
    path: Path
    has_clock: ClassVar[bool] = True
    """Whether it can be read at any rate. A folder has only its frames, and is told their rate."""

    @property
    def name(self) -> str:
        return self.path.stem

    @cached_property
    def duration(self) -> float:
        return video.duration(self.path)

    def frame_ids(self, fps: float) -> np.ndarray:
        return np.arange(video.sample_count(self.duration, fps))

    def pictured(self, fps: float) -> Spans:
        """The time that it has pictures for."""
        return [(0.0, self.duration)]

    def own_rate(self, fps: float) -> float:
        with video.open_video(self.path) as (_, stream):
            return 1 / video.period(stream)

    @property
    def can_seek(self) -> bool:
        return video.can_seek(self.path)

    @property
    def plays_in_browsers(self) -> bool:
        return video.browsers_play(self.path)

    def faults(self, frames: np.ndarray, fps: float) -> list[str]:
        """Why these labelled frames cannot all be read."""
        try:
            length = self.duration
        except TercetError as error:
            return [str(error)]
        message = f"{self.path}: ends at {length:.1f} s, before its last labelled frame, {frames[-1]}."
        return [message] if frames[-1] / fps >= length else []

    def unused(self, frames: np.ndarray) -> list[str]:
        """What it holds beside these labelled frames, where that may be a mistake."""
        return []

    def shown(self, fps: float, start: float, end: float) -> Iterator[tuple[float, float, Picture]]:
        """Every picture between two times, with the times at which it comes and goes."""
        for each in video.decode(self.path, start - video.TIME_SLACK_S):
            if each.start >= end:
                return
            if each.end > start:
                yield each.start, each.end, video.upright(each.frame)

    @cached_property
    def fingerprint(self) -> str:
        """Recognises the content under any name."""
        size = self.path.stat().st_size
        chunks = []
        with self.path.open("rb") as file:
            for offset in np.linspace(0, max(size - _FINGERPRINT_BYTES, 0), _FINGERPRINT_SAMPLES, dtype=np.int64):
                file.seek(int(offset))
                chunks.append(file.read(_FINGERPRINT_BYTES))
        return "content:" + digest(size, *chunks)

    def stamp(self) -> str:
        """Changes whenever the file does."""
        return digest(_stamp(self.path))

    def read(
        self, fps: float, prepare: Callable[[Image.Image], T], wanted: Sequence[int] | None = None
    ) -> Iterator[tuple[int, T]]:
        """Yield (frame id, prepare(image)) in rising order."""
        for number, frame in video.sample(self.path, fps, wanted):
            yield number, prepare(video.to_image(frame))


@dataclass(frozen=True)
class FrameFolder:
    """Images named by frame id, as in `000017.png` or `frame_17.jpg`. `strays` are images named some other way."""

    path: Path
    name: str
    files: dict[int, str] = field(repr=False)
    strays: tuple[str, ...] = ()
    has_clock: ClassVar[bool] = False
    can_seek: ClassVar[bool] = True
    plays_in_browsers: ClassVar[bool] = False

    @classmethod
    def scan(cls, path: Path) -> "FrameFolder":
        images = [entry for entry in children(path) if entry.suffix.lower() in IMAGE_SUFFIXES]
        matches = {image.name: match for image in images if (match := _NUMBERED.fullmatch(image.stem))}
        prefixes = Counter(match[1].casefold() for match in matches.values())
        # "000030 copy 2" is a stray copy of frame 30, not frame 2 of another video.
        stems = {image.stem.casefold() for image in images}
        series = [prefix for prefix in prefixes if re.split(r"[ (]", prefix)[0] not in stems]
        if len(series) > 1:
            raise TercetError(
                f"{path}: holds more than one series of images ({listing(f'{prefix}<number>' for prefix in series)}). "
                "Put each video's frames in a folder of its own."
            )
        files: dict[int, str] = {}
        for name, match in matches.items():
            if match[1].casefold() in series and files.setdefault(int(match[2]), name) != name:
                raise TercetError(f"{path}: {files[int(match[2])]} and {name} are the same frame. Keep one of them.")
        used = set(files.values())
        strays = tuple(image.name for image in images if image.name not in used)
        return cls(path, path.absolute().name if path.name != ".." else path.resolve().name, files, strays)

    def frame_ids(self, fps: float) -> np.ndarray:
        return np.array(sorted(self.files), dtype=np.int64)

    def pictured(self, fps: float) -> Spans:
        return spans_of(self.frame_ids(fps), fps)

    def own_rate(self, fps: float) -> float:
        return fps

    def faults(self, frames: np.ndarray, fps: float) -> list[str]:
        faults = []
        if missing := [number for number in frames.tolist() if number not in self.files]:
            faults.append(f"{self.path}: {len(missing)} labelled frames have no image ({listing(missing)}). Add them.")
        labelled = [self.files[number] for number in frames.tolist() if number in self.files]
        if broken := [name for name in labelled if not opens(self.path / name)]:
            faults.append(f"{self.path}: cannot open {listing(broken)}. Replace them.")
        return faults

    def unused(self, frames: np.ndarray) -> list[str]:
        unlabelled = len(self.files.keys() - set(frames.tolist()))
        notes = [f"{self.path}: {unlabelled} images have no label and are not used."] if unlabelled else []
        return notes + [f"{self.path}: not named by a frame id, so not used: {listing(self.strays)}."] * bool(
            self.strays
        )

    def shown(self, fps: float, start: float, end: float) -> Iterator[tuple[float, float, Picture]]:
        wanted = [number for number in sorted(self.files) if number / fps < end and (number + 1) / fps > start]
        for number, image in self.read(fps, lambda image: image, wanted):
            yield number / fps, (number + 1) / fps, image

    @cached_property
    def fingerprint(self) -> str:
        """Recognises the content under any name."""
        names = [self.files[number] for number in sorted(self.files)]
        chosen = np.unique(np.linspace(0, len(names) - 1, min(len(names), _FINGERPRINT_SAMPLES), dtype=int))
        return "content:" + digest(*((self.path / names[index]).read_bytes() for index in chosen))

    def stamp(self) -> str:
        """Changes whenever an image does."""
        return digest([_stamp(self.path / name) for name in self.files.values()])

    def read(
        self, fps: float, prepare: Callable[[Image.Image], T], wanted: Sequence[int] | None = None
    ) -> Iterator[tuple[int, T]]:
        """Yield (frame id, prepare(image)) in rising order."""

        def load(number: int) -> tuple[int, T]:
            if number not in self.files:
                raise TercetError(f"{self.path}: has no image for frame {number}.")
            return number, prepare(read_image(self.path / self.files[number]))

        return in_order(load, sorted(self.files) if wanted is None else wanted, _WORKERS)


Source = VideoFile | FrameFolder


def sources_in(folder: Path) -> list[Source]:
    """The videos and frame folders at any depth in a folder, or the folder itself if it holds frames."""
    entries = children(folder)
    videos = [VideoFile(path) for path in entries if path.suffix.lower() in video.VIDEO_SUFFIXES and not path.is_dir()]
    folders = [path for path in entries if path.suffix.lower() not in IMAGE_SUFFIXES and path.is_dir()]
    deeper = [source for path in folders for source in sources_in(path)]
    if videos:  # Images beside videos are thumbnails.
        return [*videos, *deeper]
    frames = FrameFolder.scan(folder)
    if frames.files and deeper:
        raise TercetError(f"{folder}: holds both numbered images and {deeper[0].path}. Move one of them elsewhere.")
    return [frames] if frames.files else deeper


def by_name(sources: Sequence[Source]) -> dict[str, Source]:
    """Index sources by name. Two with one name, in any letter case, would overwrite each other's results."""
    ordered = sorted(sources, key=lambda source: source.name.casefold())
    for one, other in itertools.pairwise(ordered):
        if one.name.casefold() == other.name.casefold():
            raise TercetError(f"{one.path} and {other.path} are both named '{one.name}'. Rename one of them.")
    return {source.name: source for source in sources}
