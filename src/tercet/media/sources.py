"""The two things that hold an operation's frames: video files, and a folder of numbered images."""

import math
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

from tercet.console import clock
from tercet.errors import TercetError, listing
from tercet.files import children, digest, file_print, file_stamp
from tercet.media import video
from tercet.media.container import open_video, period
from tercet.media.encode import Picture
from tercet.media.features import FeatureFile
from tercet.media.images import IMAGE_SUFFIXES, opens, read_image
from tercet.media.numbering import other_scale
from tercet.media.threads import in_order
from tercet.media.times import TIME_SLACK_S, Spans, in_words, merged, sample_count, spans_of, without

T = TypeVar("T")
_FINGERPRINT_SAMPLES = 16
_WORKERS = min(os.cpu_count() or 1, 32)
_NUMBERED = re.compile(r"(.*?)(\d{1,12})")


class Recording:
    """One or more video files, played one after the other on one clock."""

    path: Path
    has_clock: ClassVar[bool] = True
    """Whether the source can be read at any rate. A frame folder has only its frames, and is told their rate."""

    @property
    def name(self) -> str:
        raise NotImplementedError

    @property
    def parts(self) -> tuple[Path, ...]:
        raise NotImplementedError

    @property
    def location(self) -> Path:
        """The path at which to find the recording again, which is safe to write in outputs."""
        return self.path

    def _timed_parts(self) -> Iterator[tuple[Path, float, video.Facts]]:
        """Yield each file, the time at which it begins, and its facts."""
        offset = 0.0
        for part in self.parts:
            yield part, offset, (known := video.facts(part))
            offset += known.length
        if offset > video.MAX_HOURS * 3600:
            raise TercetError(f"{self.name}: runs past the limit of {video.MAX_HOURS} hours. Split it.")

    @property
    def duration(self) -> float:
        return self.pictured(1)[-1][1]

    @property
    def extents(self) -> Spans:
        """The times at which each of the recording's files begins and ends."""
        return [(offset, offset + known.end) for _, offset, known in self._timed_parts()]

    def pictured(self, fps: float) -> Spans:
        """Return the spans that the recording has pictures for, ignoring any damage that only decoding finds."""
        return merged((offset + known.start, offset + known.end) for _, offset, known in self._timed_parts()) or [
            (0, 0)
        ]

    def frame_ids(self, fps: float) -> np.ndarray:
        return np.concatenate([np.arange(*(sample_count(edge, fps) for edge in span)) for span in self.pictured(fps)])

    def own_rate(self, fps: float) -> float:
        with open_video(self.parts[0]) as (_, stream):
            return 1 / period(stream)

    @property
    def pixel_aspect(self) -> float:
        with open_video(self.parts[0]) as (_, stream):
            return float(stream.sample_aspect_ratio or 1)

    @property
    def _seek_after(self) -> float:
        return max(known.seek_after for *_, known in self._timed_parts())

    @property
    def can_seek(self) -> bool:
        return math.isfinite(self._seek_after)

    @property
    def plays_in_browsers(self) -> bool:
        """Whether browsers can play the file at `path` as it is."""
        return self.parts == (self.path,) and video.browsers_play(self.path)

    def faults(self, frames: np.ndarray, fps: float) -> list[str]:
        """Return the reasons, if any, why these labelled frames cannot all be read."""
        try:
            length = self.duration
        except TercetError as error:
            return [str(error)]
        message = f"{self.path}: {self.name} ends at {length:.1f} s, before its last labelled frame, {frames[-1]}."
        return [message] if frames[-1] / fps >= length else []

    def notes(self, frames: np.ndarray | None = None) -> list[str]:
        """Return notes on what a user may not expect of this source. `frames` are the labelled frame ids."""
        restarts = [clock(offset + time) for _, offset, known in self._timed_parts() for time in known.restarts]
        blank = without([(0, self.duration)], self.pictured(1))
        return [f"{self.name}: its own clock starts again at {listing(restarts)}. Times run on."] * bool(restarts) + [
            f"{self.name}: has no picture from {in_words(blank)}. Times are a player's."
        ] * bool(blank)

    def decode(self, start: float = 0.0, fps: float | None = None) -> Iterator[video.Shown]:
        """Decode each file in turn as `video.decode` does, with times on the whole recording's clock."""
        for part, offset, known in self._timed_parts():
            if start < offset + known.end:
                # A later part's frames are skipped only if the samples fall on its own clock's too.
                in_step = fps is not None and abs(offset * fps - round(offset * fps)) < 1e-6
                for each in video.decode(part, start - offset, fps if in_step else None):
                    yield video.Shown(offset + each.start, offset + each.end, each.frame)

    def shown(self, fps: float, start: float, end: float) -> Iterator[tuple[float, float, Picture]]:
        """Yield every picture between two times, with the times at which it appears and disappears."""
        for each in self.decode(start - TIME_SLACK_S, None):
            if each.start >= end:
                return
            if each.end > start:
                yield each.start, each.end, video.upright(each.frame)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the content, which identifies the source under any name."""
        prints = [file_print(part) for part in self.parts]
        return "content:" + (prints[0] if len(prints) == 1 else digest(prints))

    def stamp(self) -> str:
        """Return a hash that changes whenever one of the files does."""
        return digest(*map(file_stamp, self.parts))

    def read(
        self, fps: float, prepare: Callable[[Image.Image], T], wanted: Sequence[int] | None = None
    ) -> Iterator[tuple[int, T]]:
        """Yield (frame id, prepare(image)) in rising order. A damaged frame is left out."""
        ids, seek_after = (self.frame_ids(fps).tolist(), math.inf) if wanted is None else (wanted, self._seek_after)
        for number, frame in video.sample(self.decode, fps, ids, seek_after):
            yield number, prepare(video.to_image(frame))


@dataclass(frozen=True)
class VideoFile(Recording):
    path: Path

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def parts(self) -> tuple[Path, ...]:
        return (self.path,)


@dataclass(frozen=True)
class ListedRecording(Recording):
    """An operation listed in `operations.csv`, which is its `path`.

    Its files' names may be a patient's, and stay private.
    """

    path: Path
    operation: str
    files: tuple[Path, ...] = field(repr=False)

    @property
    def name(self) -> str:
        return self.operation

    @property
    def parts(self) -> tuple[Path, ...]:
        return self.files


@dataclass(frozen=True)
class FrameFolder:
    """Images named by frame id, as in `000017.png` or `frame_17.jpg`. `strays` are images named some other way."""

    path: Path
    name: str
    files: dict[int, str] = field(repr=False, hash=False)
    strays: tuple[str, ...] = ()
    listed_in: Path | None = None
    """The `operations.csv` that gave the folder its name, if any."""
    extents: ClassVar[Spans] = ()
    pixel_aspect: ClassVar[float] = 1.0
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

    @property
    def location(self) -> Path:
        return self.listed_in or self.path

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
        if scale := other_scale(self.frame_ids(fps), frames):
            faults.append(
                f"{self.path}: has {len(self.files):,} images for labels that end at frame {frames[-1]}, so they seem "
                f"to be numbered at {scale * fps:g} a second, and the labels at {fps:g}. Keep every {scale}th image, "
                "and number those as the labels are."
            )
        elif frames[0] == 0 and len(frames) > 1 and np.array_equal(self.frame_ids(fps), frames + 1):
            faults = [f"{self.path}: its images are numbered from 1, and its labels from 0. Number both from 0."]
        return faults

    def notes(self, frames: np.ndarray | None = None) -> list[str]:
        unlabelled = 0 if frames is None else len(self.files.keys() - set(frames.tolist()))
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
        """A hash of the content, which identifies the source under any name."""
        names = [self.files[number] for number in sorted(self.files)]
        chosen = np.unique(np.linspace(0, len(names) - 1, min(len(names), _FINGERPRINT_SAMPLES), dtype=int))
        return "content:" + digest(*((self.path / names[index]).read_bytes() for index in chosen))

    def stamp(self) -> str:
        """Return a hash that changes whenever one of the images does."""
        return digest([file_stamp(self.path / name) for name in self.files.values()])

    def read(
        self, fps: float, prepare: Callable[[Image.Image], T], wanted: Sequence[int] | None = None
    ) -> Iterator[tuple[int, T]]:
        """Yield (frame id, prepare(image)) in rising order."""

        def load(number: int) -> tuple[int, T]:
            if number not in self.files:
                raise TercetError(f"{self.path}: has no image for frame {number}.")
            return number, prepare(read_image(self.path / self.files[number]))

        return in_order(load, sorted(self.files) if wanted is None else wanted, _WORKERS)


Source = Recording | FrameFolder | FeatureFile
