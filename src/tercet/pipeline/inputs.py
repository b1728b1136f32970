"""The videos that a stage may read. Test videos are never among them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from tercet.console import say
from tercet.data.cache import CachedVideo, Frames, cache_frames
from tercet.data.dataset import Dataset, Video
from tercet.errors import TercetError, listing
from tercet.files import digest
from tercet.media.times import damage_note, spans_of
from tercet.models.layout import Layout
from tercet.vocabulary import Vocabulary


def soft_file(stage: Path, output: str) -> Path:
    return stage / f"{output}.npy"


@dataclass(frozen=True)
class Inputs:
    vocabulary: Vocabulary
    fps: float
    phases: tuple[str, ...]
    train: tuple[Video, ...] = ()
    validation: tuple[Video, ...] = ()
    more: tuple[Dataset, ...] = ()
    """Further datasets to train on, each with its own classes and frame rate."""
    unlabelled: Dataset | None = None
    """Unlabelled frames, which only a student trains on, once a teacher has given them `soft` labels."""
    teacher: Path | None = None
    """A finished model to learn from."""
    soft: Path | None = None
    """The folder of the stage whose soft targets replace the hard ones, for the outputs that it covers."""
    compile: bool | None = None
    accumulate: int = 1
    decoded: dict[tuple[Video, int], CachedVideo] = field(default_factory=dict)
    """The cached frames by video and image size. A run's stages share them, so each video's files are checked once."""

    def __getstate__(self) -> dict[str, object]:
        """Pickle without `decoded`, since the receiving process may be on another machine with its own frame cache."""
        return vars(self) | {"decoded": {}}

    @property
    def datasets(self) -> list[Dataset]:
        """All the training datasets, with the main dataset first."""
        return [Dataset(Path(), "", self.vocabulary, self.fps, list(self.train), self.phases), *self.more]

    @property
    def pictured(self) -> list[Video]:
        """The training videos that have pictures, in the order of the training rows."""
        return [video for dataset in self.datasets for video in dataset.videos if video.source]

    @property
    def sizes(self) -> list[int]:
        """The number of training rows in each dataset."""
        return [sum(len(video.frames) for video in dataset.videos if video.source) for dataset in self.datasets]

    def without_more(self) -> "Inputs":
        return replace(self, more=(), soft=None)

    def with_unlabelled(self, soft: Path | None = None) -> "Inputs":
        """Return a copy with these `soft` labels, and with any unlabelled frames as the last further dataset."""
        return replace(self, more=(*self.more, *filter(None, [self.unlabelled])), soft=soft)

    def targets(self, layout: Layout) -> dict[str, np.ndarray]:
        """Return each output's targets for the training rows."""
        videos = [(dataset, video) for dataset in self.datasets for video in dataset.videos if video.source]
        return {
            name: np.load(soft_file(self.soft, name))
            if self.soft and soft_file(self.soft, name).exists()
            else np.concatenate([output.targets(*each, layout.classes[name], self.vocabulary) for each in videos])
            for name, output in layout.outputs.items()
        }

    def cached(self, videos: Sequence[Video], size: int) -> list[CachedVideo]:
        rates = {video: dataset.fps for dataset in self.more for video in dataset.videos}
        new = [video for video in videos if (video, size) not in self.decoded]
        for fps in {rates.get(video, self.fps) for video in new}:
            own = [video for video in new if rates.get(video, self.fps) == fps]
            for video, each in zip(own, cache_frames(own, fps, size).cached, strict=True):
                self.decoded[video, size] = self.decoded[each.video, size] = each
                if len(lost := np.setdiff1d(video.frames, each.video.frames)):
                    say(f"Warning: {damage_note(video.name, spans_of(lost, fps))}")
        return [self.decoded[video, size] for video in videos]

    def frames(self, videos: Sequence[Video], size: int) -> Frames:
        """Return the cached picture of every labelled frame of these videos."""
        cached = self.cached(videos, size)
        if changed := [video.name for video, each in zip(videos, cached, strict=True) if each.video is not video]:
            raise TercetError(f"{listing(changed)}: has frames that no longer decode. Run the command again.")
        return Frames(cached)

    def undamaged(self, size: int) -> "Inputs":
        """Return a copy without the frames that fail to decode. Finding them means decoding every frame."""
        videos = [
            video
            for video in (*self.with_unlabelled().pictured, *self.validation)
            if video.source and video.source.has_clock
        ]
        sound = dict(zip(videos, (each.video for each in self.with_unlabelled().cached(videos, size)), strict=True))

        def of(dataset: Dataset) -> Dataset:
            return replace(dataset, videos=[sound.get(video, video) for video in dataset.videos])

        train, validation = (tuple(sound.get(video, video) for video in each) for each in (self.train, self.validation))
        unlabelled = self.unlabelled and of(self.unlabelled)
        return replace(self, train=train, validation=validation, more=tuple(map(of, self.more)), unlabelled=unlabelled)

    def names(self) -> dict[str, list]:
        roles = {"train": self.train, "validation": self.validation}
        more = {"more": [[video.name for video in dataset.videos] for dataset in self.more]} if self.more else {}
        soft = {"soft": [self.soft.name]} if self.soft else {}
        return {role: [video.name for video in videos] for role, videos in roles.items()} | more | soft

    def content(self, size: int) -> str:
        cached = self.frames([*self.pictured, *self.validation], size).cached
        classes = [(dataset.vocabulary.to_json(), dataset.fps, dataset.phases) for dataset in self.datasets]
        return digest(classes, [digest(each.content, each.video.label_hash()) for each in cached])
