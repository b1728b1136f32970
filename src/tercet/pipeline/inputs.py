"""The videos that a stage may read. Test videos are never among them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tercet.data.cache import CachedVideo, Frames, cache_frames
from tercet.data.dataset import Video
from tercet.files import digest
from tercet.vocabulary import Vocabulary


@dataclass(frozen=True)
class Inputs:
    vocabulary: Vocabulary
    fps: float
    phases: tuple[str, ...]
    train: tuple[Video, ...] = ()
    validation: tuple[Video, ...] = ()
    compile: bool | None = None
    accumulate: int = 1
    decoded: dict[tuple[Video, int], CachedVideo] = field(default_factory=dict)
    """Shared by a run's stages, so that each video's files are looked at once."""

    def __getstate__(self) -> dict[str, object]:
        """Another process may be on another machine, with a cache of its own."""
        return vars(self) | {"decoded": {}}

    def frames(self, videos: Sequence[Video], size: int) -> Frames:
        if new := [video for video in videos if (video, size) not in self.decoded]:
            self.decoded.update({(each.video, size): each for each in cache_frames(new, self.fps, size).cached})
        return Frames([self.decoded[video, size] for video in videos])

    def names(self) -> dict[str, list[str]]:
        return {"train": [video.name for video in self.train], "validation": [video.name for video in self.validation]}

    def content(self, size: int) -> str:
        hashes = []
        for each in self.frames(self.train + self.validation, size).cached:
            arrays = each.video.frames, each.video.labels, each.video.phases
            hashes.append(digest(each.content, *(array.tobytes() for array in arrays if array is not None)))
        return digest(self.vocabulary.to_json(), self.fps, self.phases, hashes)
