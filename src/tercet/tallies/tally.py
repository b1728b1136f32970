"""One operation's actions, instruments and phases, added up."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tercet.data.dataset import Dataset, Video
from tercet.media.times import merged, touched
from tercet.predictions.operation import Operation
from tercet.predictions.segments import Segment, exact_segments
from tercet.vocabulary import UNKNOWN, is_absent


class Subject(NamedTuple):
    """The action, instrument, phase or kind of time that a figure measures."""

    kind: str
    """One of `action`, `instrument` and `phase`, or `time` for OBSERVED and IDLE."""
    parts: tuple[str, ...]

    @property
    def name(self) -> str:
        return "/".join(self.parts)


OBSERVED, IDLE = Subject("time", ("observed",)), Subject("time", ("idle",))
KINDS = "time", "phase", "instrument", "action"


class Figure(NamedTuple):
    seconds: float
    times: int | None = None
    """The number of unbroken stretches that make up `seconds`."""
    first: float | None = None
    last: float | None = None
    """`first` is when the first stretch begins, and `last` is when the last one ends, in seconds."""


@dataclass(frozen=True)
class Tally:
    operation: str
    parts: tuple[str, ...]
    """The parts that the vocabulary's classes have, such as instrument, verb and target."""
    figures: dict[Subject, Figure]
    """The figure for each subject that occurs. Within each kind, the longest comes first."""
    about: Mapping[str, str] = field(default_factory=dict)

    def of(self, kind: str) -> dict[Subject, Figure]:
        return {subject: figure for subject, figure in self.figures.items() if subject.kind == kind}


def _figures(
    parts: tuple[str, ...],
    triplets: Mapping[str, tuple[str, ...]],
    actions: Iterable[Segment],
    phases: Iterable[Segment],
) -> dict[Subject, Figure]:
    spans = defaultdict(list)
    for each in actions:
        spans[Subject("action", triplet := triplets[each.action])].append((each.start, each.end))
        if parts[0] == "instrument" and triplet[0] != UNKNOWN and not is_absent("instrument", triplet[0]):
            spans[Subject("instrument", triplet[:1])].append((each.start, each.end))
    for each in phases:
        spans[Subject("phase", (each.action.removeprefix("phase/"),))].append((each.start, each.end))
    figures = {}
    for subject, own in spans.items():
        own = merged(own)
        figures[subject] = Figure(round(sum(end - start for start, end in own), 3), len(own), own[0][0], own[-1][1])
    return dict(sorted(figures.items(), key=lambda item: (KINDS.index(item[0].kind), -item[1].seconds, item[0])))


def _times(observed: np.ndarray, idle: np.ndarray, fps: float) -> dict[Subject, Figure]:
    return {OBSERVED: Figure(int(observed.sum()) / fps), IDLE: Figure(int(idle.sum()) / fps)}


def tally_predictions(operation: Operation, about: Mapping[str, str] | None = None) -> Tally:
    """Tally an operation's predictions, using the same segments that `find` gives."""
    middles, parts = (operation.frames + 0.5) / operation.fps, operation.vocabulary.parts
    observed = ~touched(middles - 0.5 / operation.fps, middles + 0.5 / operation.fps, operation.hidden.spans)
    busy = touched(middles, middles, [(each.start, each.end) for each in operation.segments])
    phases = [each for output, own in operation.timelines.items() if output.name == "phase" for each in own]
    figures = _figures(parts, operation.rules.triplets, operation.segments, phases)
    return Tally(operation.name, parts, _times(observed, observed & ~busy, operation.fps) | figures, about or {})


def tally_labels(dataset: Dataset, video: Video) -> Tally:
    partial = {tuple(name or UNKNOWN for name in each): rows for each, rows in video.partial.items() if any(each)}
    triplets = {"/".join(triplet): triplet for triplet in (*dataset.vocabulary.triplets, *partial)}
    active = np.column_stack([video.labels, *partial.values()])
    actions = exact_segments(video.name, video.frames, active, dataset.fps, list(triplets))
    in_phase = (np.full(len(video.frames), -1) if video.phases is None else video.phases)[:, None] == np.arange(
        len(dataset.phases)
    )
    phases = exact_segments(video.name, video.frames, in_phase, dataset.fps, dataset.phases)
    busy, parts = active.any(axis=1), dataset.vocabulary.parts
    times = _times(video.fully_labelled | busy, video.fully_labelled & ~busy, dataset.fps)
    about = video.about | ({"patient": video.patient} if video.patient else {})
    return Tally(video.name, parts, times | _figures(parts, triplets, actions, phases), about)
