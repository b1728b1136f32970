"""The one dataset type that every label format is read into."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from tercet.data.names import video_key
from tercet.errors import TercetError
from tercet.media.sources import Source
from tercet.vocabulary import Vocabulary

NO_PHASE = -1


@dataclass(frozen=True)
class Problem:
    """An error makes the labels unusable. An obstacle stops training, and any score that it would make wrong."""

    level: Literal["error", "obstacle", "warning"]
    message: str
    video: str | None = None
    """The one video whose labels it makes wrong, if it spares the others."""


@dataclass(eq=False)
class Video:
    """One operation's labelled frames, in rising order of frame id."""

    name: str
    frames: np.ndarray
    """[N] int64. Frame n is at n / fps seconds."""
    labels: np.ndarray
    """[N, triplets] bool."""
    source: Source | None = None
    phases: np.ndarray | None = None
    """[N] index into the dataset's phases, or NO_PHASE."""
    official_id: str | None = None
    patient: str | None = None
    origin: str = ""
    """Where its labels begin, such as "row 12", for messages."""

    @property
    def ids(self) -> list[str]:
        """Its official id and its fingerprint, as far as it has them."""
        ids = [self.official_id, self.source.fingerprint if self.source else None]
        return [each for each in ids if each]


@dataclass(eq=False)
class Dataset:
    root: Path
    format: str
    vocabulary: Vocabulary
    fps: float
    videos: list[Video]
    phases: tuple[str, ...] = ()
    problems: list[Problem] = field(default_factory=list)
    """What the reader noticed. `check` adds to these."""

    def __getitem__(self, name: str) -> Video:
        return self._by_key[video_key(name)]

    def named(self, name: str) -> Video | None:
        """The video of this name, however it is spelled."""
        return self._by_key.get(video_key(name))

    @cached_property
    def _by_key(self) -> dict[str, Video]:
        return {video_key(video.name): video for video in self.videos}

    def only(self, frames: Mapping[str, np.ndarray]) -> "Dataset":
        """The labels of just these frames of just these videos."""
        videos = []
        for video in (video for video in self.videos if video.name in frames):
            rows = np.isin(video.frames, frames[video.name])
            phases = None if video.phases is None else video.phases[rows]
            videos.append(replace(video, frames=video.frames[rows], labels=video.labels[rows], phases=phases))
        return replace(self, videos=videos)

    def require_sound_labels(self, scored: Collection[str] = ()) -> None:
        """Refuse labels that cannot be trusted, or that would give a wrong score for the videos of these names."""
        concerned = {None, *scored} if scored else set()
        wrong = [p for p in self.problems if p.level == "error" or (p.level == "obstacle" and p.video in concerned)]
        refuse(self.root, wrong)


def class_counts(videos: Iterable[Video]) -> np.ndarray:
    """Positive frames per triplet."""
    return np.sum([video.labels.sum(axis=0) for video in videos], axis=0)


def refuse(root: Path, problems: Sequence[Problem], most: int = 20) -> None:
    """Raise one error that lists these problems, if there are any."""
    if problems:
        lines = [f"  {problem.message}" for problem in problems[:most]]
        if len(problems) > most:
            lines.append(f"  and {len(problems) - most} more, which `tercet check` lists")
        raise TercetError("\n".join([f"{root}: the dataset needs mending first.", *lines]))
