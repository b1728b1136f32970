"""Scoring the timeline itself: the segments that `find` gives, against the labels."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tercet.data.dataset import Video
from tercet.evaluation.align import Matched
from tercet.predictions.operation import Operation, operation_of
from tercet.predictions.redaction import Redaction
from tercet.predictions.segments import active_frames, follows_on, runs
from tercet.vocabulary import UNKNOWN, Spelling, Vocabulary


@dataclass(frozen=True)
class Agreement:
    """The agreement between the timeline's segments and the labels, from 0 to 1, over labelled frames.

    Precision is 0 where nothing is shown, and recall is 0 where nothing is true.
    """

    precision: float
    recall: float
    f1: float
    true_s: float
    """The labelled duration, in seconds."""
    shown_s: float

    @classmethod
    def of(cls, counts: np.ndarray, fps: float) -> "Agreement":
        """Build an agreement from three frame counts: both shown and true, shown, and true."""
        both, shown, true = counts.tolist()
        return cls(both / max(shown, 1), both / max(true, 1), 2 * both / max(shown + true, 1), true / fps, shown / fps)


@dataclass(frozen=True)
class Events:
    precision: float
    recall: float
    f1: float
    """Precision, recall and F1 are of whole triplets. A segment such as `clipper/?/?` is neither right nor wrong."""
    instruments: Agreement
    """The agreement on the first part (the instrument) alone, so that every segment counts."""
    per_instrument: dict[str, Agreement]
    per_class: dict[str, Agreement]
    """The agreement on each triplet that is labelled or shown."""
    actions: int
    """The number of true actions. An action is a run of labelled frames with one triplet."""
    found: int
    """The number of true actions that a segment of the same triplet overlaps."""
    onset_error_s: float | None
    duration_error_s: float | None
    """The median absolute errors in onset and duration, over found actions whose start, or both ends, are labelled."""


def events(matched: Matched) -> Events | None:
    """Score the timeline against the labels. Return None if the scores are not probabilities, so give no segments."""
    dataset, predictions = matched.dataset, matched.predictions
    classes: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(3, int))
    instruments: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(3, int))
    errors: list[tuple[float | None, float | None] | None] = []
    for name, video in matched.videos.items():
        scores, entry = matched.whole[name], predictions.manifest.videos.get(name)
        if scores.probabilities.min() < 0 or scores.probabilities.max() > 1:
            return None
        operation = operation_of(predictions, name, scores, None, dataset)
        outside = (entry and entry.outside) or []
        operation = operation.hiding(Redaction().hidden([name], outside, operation.duration))
        vocabulary, shown, true = _side_by_side(operation, video, dataset.vocabulary)
        whole, part = video.fully_labelled, vocabulary.part(vocabulary.parts[0])
        rows = np.searchsorted(operation.frames, video.frames[whole])
        for column, counts in enumerate(_counts(shown[rows], true[whole])):
            if counts.any() and UNKNOWN not in vocabulary.triplets[column]:
                classes[vocabulary.names[column]] += counts
        for each, counts in zip(part.names, _counts(part.project(shown[rows]), part.project(true[whole])), strict=True):
            instruments[each] += counts
        errors += _timing(operation, shown, video.frames[whole], true[whole])
    total = Agreement.of(sum(classes.values(), np.zeros(3, int)), dataset.fps)
    found = [each for each in errors if each]
    onsets, durations = ([each[side] for each in found if each[side] is not None] for side in (0, 1))
    return Events(
        total.precision,
        total.recall,
        total.f1,
        instruments=Agreement.of(sum(instruments.values(), np.zeros(3, int)), dataset.fps),
        per_instrument={name: Agreement.of(each, dataset.fps) for name, each in instruments.items() if each.any()},
        per_class={name: Agreement.of(each, dataset.fps) for name, each in classes.items()},
        actions=len(errors),
        found=len(found),
        onset_error_s=float(np.median(np.array(onsets, float))) if onsets else None,
        duration_error_s=float(np.median(np.array(durations, float))) if durations else None,
    )


def _side_by_side(
    operation: Operation, video: Video, labelled: Vocabulary
) -> tuple[Vocabulary, np.ndarray, np.ndarray]:
    """Return a joint vocabulary (labels' classes first), and each frame's shown and true classes in its columns.

    The shown classes have a row for each predicted frame, and the true ones a row for each labelled frame.
    """
    spelled = Spelling(labelled.triplets)
    theirs = {name: spelled(triplet) for name, triplet in operation.rules.triplets.items()}
    used = list(dict.fromkeys(each.action for each in operation.segments))
    columns = {each: n for n, each in enumerate(dict.fromkeys([*labelled.triplets, *(theirs[name] for name in used)]))}
    shown = np.zeros((len(operation.frames), len(columns)), bool)
    for name, active in zip(
        used, active_frames(operation.segments, operation.frames, operation.fps, used).T, strict=True
    ):
        shown[:, columns[theirs[name]]] |= active
    return (
        Vocabulary.of(columns, labelled.parts),
        shown,
        np.pad(video.labels, [(0, 0), (0, len(columns) - len(labelled))]),
    )


def _counts(shown: np.ndarray, true: np.ndarray) -> np.ndarray:
    """Return the [classes, 3] frame counts that `Agreement.of` takes: both shown and true, shown, and true."""
    return np.stack([(shown & true).sum(axis=0), shown.sum(axis=0), true.sum(axis=0)], axis=1)


def _timing(
    operation: Operation, shown: np.ndarray, frames: np.ndarray, true: np.ndarray
) -> Iterator[tuple[float | None, float | None] | None]:
    """Yield each true action's onset and duration errors in seconds, or None if no segment overlaps it.

    The segments that overlap an action are taken together.
    """
    joined, predicted_joined = np.append(follows_on(frames), False), follows_on(operation.frames)
    for column in np.flatnonzero(true.any(axis=0)):
        ours = runs(shown[:, column], predicted_joined)
        starts, ends = operation.frames[ours[:, 0]], operation.frames[ours[:, 1] - 1] + 1
        for first, after in runs(true[:, column], joined[:-1]):
            start, end = frames[first], frames[after - 1] + 1
            touching = slice(np.searchsorted(ends, start, "right"), np.searchsorted(starts, end))
            if touching.start >= touching.stop:
                yield None
                continue
            onset = abs(starts[touching.start] - start) / operation.fps
            duration = abs((ends - starts)[touching].sum() - (end - start)) / operation.fps
            yield onset if joined[first] else None, duration if joined[first] and joined[after] else None
