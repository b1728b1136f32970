"""The pictures behind predictions: where they are, and which of them must not be shown."""

from contextlib import suppress

from tercet.data.dataset import Dataset
from tercet.data.inputs import find_sources
from tercet.data.names import by_key, video_key
from tercet.errors import TercetError, listing
from tercet.files import PathLike
from tercet.media.sources import Source
from tercet.media.survey import find_outside
from tercet.media.times import Spans, merged, spans_of
from tercet.predictions.folder import Predictions
from tercet.predictions.operation import read_operation
from tercet.predictions.redaction import Hidden, Redaction


class Footage:
    def __init__(
        self, predictions: Predictions, source: PathLike | None, redaction: Redaction, dataset: Dataset | None = None
    ) -> None:
        self.predictions, self.redaction, self.dataset = predictions, redaction, dataset
        self.given = by_key(find_sources([source]).values()) if source else None
        self._sources: dict[str, Source | None] = {}
        if self.given and not any(map(self.source, predictions.files)):
            found = listing(each.name for each in self.given.values())
            raise TercetError(f"{source}: has {found}, but the predictions are of {listing(predictions.files)}.")
        self._pictured: dict[str, Spans | None] = {}
        others = [*predictions.manifest.videos, *(self.given or ())]
        redaction.require_effect(self._pictured_time, predictions.files, others)

    def source(self, video: str) -> Source | None:
        """Return a video's source, found among those given by its name or its pictures.

        If none were given, return the dataset's source, or else the one that was predicted from.
        """
        if video not in self._sources:
            self._sources[video] = self._find(video)
        return self._sources[video]

    def _find(self, video: str) -> Source | None:
        entry = self.predictions.manifest.videos.get(video)
        if self.given is None:
            labelled = self.dataset.named(video) if self.dataset else None
            if labelled and labelled.source:
                self.predictions.require_made_from(video, labelled.source)
                return labelled.source
            found = entry.at_its_path(video) if entry else None
            return found if entry and found and entry.is_of(found, by_name=True) else None
        named = self.given.get(video_key(video))
        if entry is None or (named and entry.is_of(named, by_name=True)):
            return named
        # An exact copy is quick to find, and is the better source where a re-encoded one lies beside it.
        for each in sorted(self.given.values(), key=lambda each: each.fingerprint != entry.fingerprint):
            with suppress(TercetError):  # A broken file is not the video.
                if entry.is_of(each):
                    return each
        if named:
            self.predictions.require_made_from(video, named)
        return None

    def _names(self, video: str) -> list[str]:
        source = self.source(video) if self.given else None
        return [video, source.name] if source else [video]

    def _pictured_time(self, name: str) -> Spans | None:
        if (key := video_key(name)) not in self._pictured:
            video = next((each for each in self.predictions.files if key in map(video_key, self._names(each))), None)
            self._pictured[key] = None if video is None else self._time_of(video)
        return self._pictured[key]

    def _time_of(self, video: str) -> Spans:
        if (source := self.source(video)) and source.has_clock:
            return source.pictured(1)
        operation = read_operation(self.predictions, video, None, self.dataset)
        return merged([*spans_of(operation.frames, operation.fps), *(source.pictured(operation.fps) if source else [])])

    def hidden(self, video: str, fps: float, length: float, *, pictures: bool = True) -> Hidden:
        """Return what to hide of a video. If `pictures` will be written, survey a source that prediction did not."""
        entry = self.predictions.manifest.videos.get(video)
        outside = list(entry.outside or ()) if entry else []
        source = self.source(video) if pictures and self.redaction.hide_outside else None
        if source and not (entry and entry.has_surveyed(source)):
            outside += find_outside(source, fps)
        return self.redaction.hidden(self._names(video), outside, length)
