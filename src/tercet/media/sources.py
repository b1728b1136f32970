"""The two things that hold an operation's frames: a video file and a folder of numbered images."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image

from tercet.errors import TercetError, listing
from tercet.files import children, digest
from tercet.media import video
from tercet.media.images import IMAGE_SUFFIXES, read_image
from tercet.media.threads import in_order

T = TypeVar("T")
_FINGERPRINT_SAMPLES = 16
_FINGERPRINT_BYTES = 65_536
_WORKERS = min(os.cpu_count() or 1, 8)
_NUMBERED = re.compile(r"(.*?)(\d{1,12})")


def _stamp(path: Path) -> tuple[str, int, int, int]:
    status = path.stat()
    return str(path.absolute()), status.st_size, status.st_mtime_ns, status.st_ctime_ns


@dataclass(frozen=True)
class VideoFile:
    path: Path

    @property
    def name(self) -> str:
        return self.path.stem

    @cached_property
    def duration(self) -> float:
        return video.duration(self.path)

    def frame_ids(self, fps: float) -> np.ndarray:
        return np.arange(video.sample_count(self.duration, fps))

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
