"""One video's predictions, with all that is needed to show them: classes, rate, thresholds and hidden spans."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from tercet.data.dataset import Dataset
from tercet.errors import TercetError
from tercet.media.times import Spans, merged, spans_of, touched, without
from tercet.outputs.base import Output, Values
from tercet.predictions.card import Card
from tercet.predictions.decisions import Rules
from tercet.predictions.folder import Predictions
from tercet.predictions.redaction import Hidden
from tercet.predictions.scores import Scores
from tercet.predictions.segments import Segment, exact_segments
from tercet.predictions.thresholds import thresholds_of
from tercet.vocabulary import CHOLEC, PARTS, Vocabulary


@dataclass(frozen=True, eq=False)
class Operation:
    name: str
    frames: np.ndarray
    scores: np.ndarray
    fps: float
    rules: Rules
    card: Card | None
    outputs: dict[Output, Values] = field(default_factory=dict)
    hidden: Hidden = field(default_factory=Hidden)

    def hiding(self, hidden: Hidden) -> "Operation":
        """Return a copy whose hidden frames score 0, as black ones do, and so are part of no action."""
        if not hidden.spans:
            return replace(self, hidden=hidden)
        shown = ~touched(self.frames / self.fps, (self.frames + 1) / self.fps, hidden.spans)
        outputs = {output: values.only(shown) for output, values in self.outputs.items()}
        return replace(self, scores=self.scores * shown[:, None], outputs=outputs, hidden=hidden)

    @property
    def vocabulary(self) -> Vocabulary:
        return self.rules.vocabulary

    @property
    def threshold_note(self) -> str:
        return self.rules.thresholds.note

    @property
    def duration(self) -> float:
        return float(self.frames[-1] + 1) / self.fps

    @property
    def not_to_show(self) -> Spans:
        """The spans that are hidden, and those that were never scored, since nothing has checked what they show."""
        unscored = without([(0.0, self.duration)], spans_of(self.frames, self.fps))
        return merged([*self.hidden.spans, *unscored])

    @cached_property
    def segments(self) -> list[Segment]:
        return self.rules.segments(self.name, self.frames, self.scores, self.fps)

    @cached_property
    def timelines(self) -> dict[Output, list[Segment]]:
        """The segments of each further output that has any, with names such as `phase/preparation`."""
        return {
            output: exact_segments(self.name, self.frames, runs, self.fps, output.titles(values.classes), values.rows)
            for output, values in self.outputs.items()
            if (runs := output.runs(values)) is not None
        }


def read_operation(
    predictions: Predictions,
    name: str,
    threshold: float | None,
    dataset: Dataset | None = None,
    outputs: Sequence[Output] = (),
) -> Operation:
    """Read one video's predictions, with only these further `outputs`.

    Another tool's table with no class names follows the dataset's classes, or else CholecT50's.
    """
    operation = operation_of(predictions, name, predictions.scores(name, dataset), threshold, dataset)
    return replace(operation, outputs=predictions.outputs(name, operation.frames, outputs))


def operation_of(
    predictions: Predictions, name: str, scores: Scores, threshold: float | None, dataset: Dataset | None
) -> Operation:
    card, path = predictions.card(name), predictions.files[name]
    vocabulary = card.vocabulary if card else dataset.vocabulary if dataset else CHOLEC
    if scores.classes and scores.classes != vocabulary.names:
        known = dict(zip(vocabulary.names, vocabulary.triplets, strict=True))
        triplets = [known.get(each) or each.split("/") for each in scores.classes]
        count = min(len(triplets[0]), len(PARTS))
        vocabulary = Vocabulary.of(triplets, vocabulary.parts if count == len(vocabulary.parts) else PARTS[-count:])
    if scores.probabilities.shape[1] != len(vocabulary):
        raise TercetError(f"{path}: has {scores.probabilities.shape[1]} unnamed classes. Add a header that names them.")
    if scores.probabilities.min() < 0 or scores.probabilities.max() > 1:
        raise TercetError(f"{path}: expected probabilities from 0 to 1, to hold against a threshold.")
    fps = predictions.manifest.videos[name].fps if card else dataset.fps if dataset else 1.0
    if not card and scores.times is not None and scores.times[-1] > 0:
        fps = float(scores.frames[-1] / scores.times[-1])
    rules = Rules(vocabulary, thresholds_of(card, vocabulary, threshold))
    return Operation(name, scores.frames, scores.probabilities, fps, rules, card)
