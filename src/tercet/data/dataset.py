"""The one dataset type that every label format is read into."""

import itertools
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from tercet.data.names import video_key
from tercet.data.problems import Problem, refuse
from tercet.errors import counted
from tercet.files import digest
from tercet.media.features import FeatureFile
from tercet.media.sources import Source
from tercet.vocabulary import Vocabulary

NO_PHASE = -1
Pattern = tuple[str | None, ...]
"""A name for each of a vocabulary's parts, or None where it is unknown."""


@dataclass(frozen=True, eq=False)
class BoxLabels:
    """A video's boxes, in rising order of frame id."""

    frames: np.ndarray
    kinds: list[Pattern]
    xywh: np.ndarray
    """[boxes, 4] x, y, width and height, as fractions of the picture, from the top left."""

    def __len__(self) -> int:
        return len(self.frames)

    def within(self, frames: np.ndarray) -> "BoxLabels":
        kept = np.isin(self.frames, frames)
        return BoxLabels(self.frames[kept], list(itertools.compress(self.kinds, kept)), self.xywh[kept])


@dataclass(eq=False)
class Video:
    """One operation's labelled frames, in rising order of frame id."""

    name: str
    frames: np.ndarray
    """[N] int64 frame ids. Frame n is at n / fps seconds."""
    labels: np.ndarray
    """[N, triplets] bool: whether each triplet is present in each frame."""
    source: Source | None = None
    phases: np.ndarray | None = None
    """[N] each frame's index into the dataset's phases, or NO_PHASE."""
    official_id: str | None = None
    patient: str | None = None
    origin: str = ""
    """Where its labels begin, such as "row 12", for messages."""
    partial: dict[Pattern, np.ndarray] = field(default_factory=dict)
    """An [N] bool mask for each partly named action. A pattern with no name at all marks frames as not labelled."""
    boxes: BoxLabels | None = None
    about: dict[str, str] = field(default_factory=dict)
    """The user's own columns, such as `surgeon`."""
    drafted: bool = False
    """Whether any of the video's labels began as a model's predictions."""

    @property
    def fully_labelled(self) -> np.ndarray:
        """Return an [N] bool mask of the frames whose `labels` are complete, with no partial label."""
        return ~np.any([np.zeros(len(self.frames), bool), *self.partial.values()], axis=0)

    def only(self, frames: np.ndarray) -> "Video":
        """Return a copy with the labels of only these frames."""
        rows = np.isin(self.frames, frames)
        return replace(
            self,
            frames=self.frames[rows],
            labels=self.labels[rows],
            phases=None if self.phases is None else self.phases[rows],
            partial={pattern: holds[rows] for pattern, holds in self.partial.items()},
            boxes=self.boxes and self.boxes.within(frames),
        )

    def label_hash(self) -> str:
        arrays = [self.frames, self.labels, self.phases, *self.partial.values()]
        arrays += [self.boxes.frames, self.boxes.xywh] if self.boxes else []
        names = [*self.partial, *(self.boxes.kinds if self.boxes else [])]
        return digest(names, *(array.tobytes() for array in arrays if array is not None))

    @property
    def ids(self) -> list[str]:
        """Return the video's official id and its source's fingerprint, leaving out any that it lacks."""
        ids = [self.official_id, self.source.fingerprint if self.source else None]
        return [each for each in ids if each]


@dataclass(eq=False, repr=False)
class Dataset:
    root: Path
    format: str
    vocabulary: Vocabulary
    fps: float
    videos: list[Video]
    phases: tuple[str, ...] = ()
    problems: list[Problem] = field(default_factory=list)
    """The problems that the reader found. `check` reports these and more."""

    def __repr__(self) -> str:
        return f"<Dataset in {self.root}: {counted(len(self.videos), 'video')}, {len(self.vocabulary)} classes>"

    @property
    def has_features(self) -> bool:
        """Return whether any video has a file of features in place of pictures."""
        return any(isinstance(video.source, FeatureFile) for video in self.videos)

    def __getitem__(self, name: str) -> Video:
        return self._by_key[video_key(name)]

    def named(self, name: str) -> Video | None:
        """Return the video of this name, however it is spelled, or None."""
        return self._by_key.get(video_key(name))

    @cached_property
    def _by_key(self) -> dict[str, Video]:
        return {video_key(video.name): video for video in self.videos}

    def only(self, frames: Mapping[str, np.ndarray]) -> "Dataset":
        """Return a copy with only the given videos, and only the given frames of each."""
        return replace(self, videos=[video.only(frames[video.name]) for video in self.videos if video.name in frames])

    def require_sound_labels(self, scored: Collection[str] = ()) -> None:
        """Refuse labels that cannot be trusted, or that would give a wrong score for the videos of these names."""
        concerned = {None, *scored} if scored else set()
        wrong = [p for p in self.problems if p.level == "error" or (p.level == "obstacle" and p.video in concerned)]
        refuse(self.root, wrong)


def class_counts(videos: Iterable[Video]) -> np.ndarray:
    """Count each triplet's positive frames over these videos."""
    return np.sum([video.labels.sum(axis=0) for video in videos], axis=0)
