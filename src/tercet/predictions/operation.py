"""One video's predictions, with all that is needed to show them: classes, rate, thresholds and source."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from tercet.data.dataset import Dataset, Problem
from tercet.data.load import find_sources
from tercet.data.names import by_key, video_key
from tercet.data.spans import read_spans
from tercet.errors import TercetError, listing, suggestion
from tercet.files import PathLike
from tercet.media.sources import Source, VideoFile
from tercet.predictions.card import Card
from tercet.predictions.folder import Predictions
from tercet.predictions.segments import Segment, segment
from tercet.predictions.thresholds import thresholds_of
from tercet.vocabulary import CHOLEC, PARTS, Vocabulary


@dataclass(frozen=True, eq=False)
class Operation:
    name: str
    frames: np.ndarray
    scores: np.ndarray
    fps: float
    vocabulary: Vocabulary
    card: Card | None
    thresholds: list[float]
    threshold_note: str

    @property
    def duration(self) -> float:
        return float(self.frames[-1] + 1) / self.fps

    @cached_property
    def segments(self) -> list[Segment]:
        return segment(self.name, self.frames, self.scores, self.fps, self.vocabulary.names, self.thresholds)


def operations(
    predictions: Predictions, threshold: float | None, dataset: Dataset | None = None
) -> Iterator[Operation]:
    """Read each video in turn. Another tool's bare table follows the dataset's classes, or else CholecT50's."""
    for name, path in predictions.files.items():
        scores, card = predictions[name], predictions.card(name)
        vocabulary = card.vocabulary if card else dataset.vocabulary if dataset else CHOLEC
        if scores.classes and scores.classes != vocabulary.names:
            known = dict(zip(vocabulary.names, vocabulary.triplets, strict=True))
            triplets = [known.get(each) or each.split("/") for each in scores.classes]
            count = min(len(triplets[0]), len(PARTS))
            vocabulary = Vocabulary.of(triplets, vocabulary.parts if count == len(vocabulary.parts) else PARTS[-count:])
        if scores.probabilities.shape[1] != len(vocabulary):
            raise TercetError(
                f"{path}: has {scores.probabilities.shape[1]} unnamed classes. Add a header that names them."
            )
        if scores.probabilities.min() < 0 or scores.probabilities.max() > 1:
            raise TercetError(f"{path}: expected probabilities from 0 to 1, to hold against a threshold.")
        fps = predictions.manifest.videos[name].fps if card else dataset.fps if dataset else 1.0
        if not card and scores.times is not None and scores.times[-1] > 0:
            fps = float(scores.frames[-1] / scores.times[-1])
        cuts, note = thresholds_of(card, vocabulary, threshold)
        yield Operation(name, scores.frames, scores.probabilities, fps, vocabulary, card, cuts, note)


class Footage:
    """Finds the pictures behind predictions, and the spans of them that must not be shown."""

    def __init__(
        self,
        predictions: Predictions,
        source: PathLike | None,
        exclude: PathLike | None,
        dataset: Dataset | None = None,
    ) -> None:
        self.predictions, self.dataset = predictions, dataset
        self.given = by_key(find_sources([source]).values()) if source else None
        self.hidden: dict[str, list[tuple[float, float]]] = {}
        names = [*predictions.files, *predictions.manifest.videos]
        known = {video_key(name) for name in names} | set(self.given or ())
        problems: list[Problem] = []
        for span, _ in read_spans(Path(exclude), problems) if exclude else []:
            self.hidden.setdefault(video_key(span.video), []).append((span.start, span.end))
            if video_key(span.video) not in known:  # A slip here would show what was meant to be hidden.
                problems.append(
                    Problem("error", f"{span.where}: no video '{span.video}'. {suggestion(span.video, names)}")
                )
        if problems:
            raise TercetError("\n".join(problem.message for problem in problems))
        if self.given and not any(map(self.source, predictions.files)):
            found = listing(each.name for each in self.given.values())
            raise TercetError(f"{source}: has {found}, but the predictions are of {listing(predictions.files)}.")

    def spans(self, video: str) -> list[tuple[float, float]]:
        source = self.source(video)
        keys = {video_key(video), video_key(source.name if source else video)}
        return sorted(span for key in keys for span in self.hidden.get(key, []))

    def source(self, video: str) -> Source | None:
        """The source given, by name or content. With none given: the dataset's, or the one that was predicted."""
        entry = self.predictions.manifest.videos.get(video)
        if self.given is None:
            if self.dataset and (labelled := self.dataset.named(video)) and labelled.source:
                return labelled.source
            if not entry or not (path := Path(entry.source)).exists():
                return None
            found = VideoFile(path) if path.is_file() else find_sources([path]).popitem()[1]
            return found if found.fingerprint == entry.fingerprint else None
        if named := self.given.get(video_key(video)):
            return named
        return next((each for each in self.given.values() if entry and each.fingerprint == entry.fingerprint), None)
