"""Scoring one set of predictions."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tercet.data.dataset import Dataset
from tercet.data.load import load_dataset
from tercet.errors import TercetError, counted
from tercet.evaluation import diagnosis, further, uncertainty
from tercet.evaluation.align import Aligned, Matched, align_classes, match
from tercet.evaluation.events import Events, events
from tercet.evaluation.protocols import ComponentAP, Protocol, component_ap, protocol_named
from tercet.evaluation.verdict import verdict
from tercet.files import PathLike
from tercet.metrics import mean_present, top_k_hits
from tercet.predictions.memory import GivenScores, open_scores
from tercet.results import Tabular, bars
from tercet.vocabulary import COMPONENTS

if TYPE_CHECKING:
    from matplotlib.axes import Axes


TOP_K = (1, 5, 10, 20)


@dataclass(frozen=True)
class ClassResult:
    ap: float | None
    """The class's AP in percent, or None if it has no positive frame."""
    frames: int
    videos: int


@dataclass(frozen=True)
class OverFolds:
    """The mean and sample standard deviation of the folds' APs. A class counts once in every fold that has it."""

    folds: int
    mean_ap: dict[str, float]
    deviation: dict[str, float | None]


@dataclass(frozen=True, repr=False)
class Evaluation(Tabular):
    """The scores of one set of predictions, in percent unless stated. A component not in the vocabulary is None."""

    protocol: str
    mean_ap: dict[str, float | None]
    """Each component's mean AP over all the videos together."""
    over_folds: OverFolds | None
    """The mean AP over folds. It is None unless several models made the predictions, as in a cross-validation."""
    intervals: dict[str, uncertainty.Interval] | None
    """Each mean AP's 95% interval, from resampling videos. It is None if there are too few videos."""
    chance: float | None
    """The triplet AP of a constant score. None, like all else about triplets, where the labels have none."""
    top_k: dict[int, float]
    by_frequency: dict[str, diagnosis.Group] | None
    """The AP of head, tail and unseen classes, or None if the predictions do not record the training frequencies."""
    calibration: diagnosis.Calibration | None
    """The calibration of the triplet scores, as shares from 0 to 1 rather than in percent."""
    wrong_parts: dict[str, int]
    per_class: dict[str, dict[str, ClassResult]]
    videos: list[str]
    frames: int
    not_scored: list[str]
    notes: list[str]
    outputs: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The figures of `phase` and `detection`, where they are both predicted and labelled."""
    events: Events | None = None
    """The timeline's agreement with the labels, from 0 to 1. It is None for scores that are not probabilities."""
    verdict: list[str] = field(default_factory=list)
    """A summary of `events` in plain sentences."""

    def to_json(self) -> dict[str, Any]:
        content = asdict(self)
        return {**content.pop("outputs"), **content}

    def __repr__(self) -> str:
        figures = ", ".join(f"{key.upper()} {ap:.1f}" for key, ap in self.mean_ap.items() if ap is not None)
        return f"<Evaluation of {counted(len(self.videos), 'video')}, {self.protocol} protocol. AP: {figures}>"

    def records(self) -> list[dict[str, Any]]:
        """Return a row for each class that occurs, with the whole triplets first."""
        classes = ((key, name, each) for key, own in reversed(self.per_class.items()) for name, each in own.items())
        return [{"component": key, "name": name, **asdict(each)} for key, name, each in classes if each.frames]

    def plot(self, axes: "Axes | None" = None) -> "Axes":
        """Plot each triplet's AP, with the commonest triplet first."""
        classes = sorted(self.per_class.get("ivt", {}).items(), key=lambda item: -item[1].frames)
        return bars({name: each.ap for name, each in classes if each.ap is not None}, "AP (%)", axes)


def evaluate(
    predictions: GivenScores,
    labels: PathLike | Dataset,
    *,
    protocol: str = "official",
    overlap: bool = False,
    allow_seen: bool = False,
    resamples: int = uncertainty.RESAMPLES,
) -> Evaluation:
    """Score predictions against a dataset's labels.

    They are a path, what `model.predict` returned, a list of those, or arrays of [frames, classes] by video.

    `overlap` leaves out labelled frames that have no prediction, and `allow_seen` admits videos that the model was
    trained or validated on. Without them, either is an error.
    """
    rules, opened = protocol_named(protocol), open_scores(predictions)
    matched = match(opened, load_dataset(labels, opened.fps), overlap=overlap, allow_seen=allow_seen)
    outputs = further.output_scores(matched)
    if not further.has_triplets(matched) and ((parts := further.part_aps(matched)) or outputs):
        return replace(_without_triplets(matched, rules, parts), outputs=outputs)
    result, timeline = score(align_classes(matched), rules, resamples), events(matched)
    sentences = list(verdict(timeline, matched.dataset.vocabulary.parts[0])) if timeline else []
    return replace(result, outputs=outputs, events=timeline, verdict=sentences)


def _without_triplets(matched: Matched, protocol: Protocol, parts: dict[str, float]) -> Evaluation:
    if protocol.pooled:
        raise TercetError(f"{matched.dataset.root}: has no triplets, and is scored by video. Leave out --protocol.")
    return Evaluation(
        protocol=protocol.name,
        mean_ap={key: parts.get(key) for key in COMPONENTS},
        over_folds=None,
        intervals=None,
        chance=None,
        top_k={},
        by_frequency=None,
        calibration=None,
        wrong_parts={},
        per_class={},
        videos=[video.name for video in matched.videos.values()],
        frames=sum(len(video.frames) for video in matched.videos.values()),
        not_scored=matched.not_scored,
        notes=[*matched.notes, "The labels have no triplets, so only what they do have is scored."],
    )


def component_aps(aligned: Aligned, protocol: Protocol) -> dict[str, ComponentAP]:
    labels, scores = [pair.labels for pair in aligned.pairs], [pair.scores for pair in aligned.pairs]
    aps = {
        key: component_ap(key, aligned.vocabulary, labels, scores, protocol) for key in aligned.vocabulary.components
    }
    if not aps["ivt"].support.any():
        raise TercetError("No scored frame is labelled with an action, so there is no AP. Score other videos.")
    return aps


def score(aligned: Aligned, protocol: Protocol, resamples: int = uncertainty.RESAMPLES) -> Evaluation:
    aps = component_aps(aligned, protocol)
    triplets = aps["ivt"]
    tables = list(zip(triplets.labels, triplets.scores, strict=True))
    lengths = np.array([[len(pair.frames)] for pair in aligned.pairs])
    shares = triplets.support.sum(0, keepdims=True) / lengths.sum() if protocol.pooled else triplets.support / lengths
    return Evaluation(
        protocol=protocol.name,
        mean_ap={key: aps[key].mean if key in aps else None for key in COMPONENTS},
        over_folds=_over_models(aligned, protocol),
        intervals=_intervals(aps, len(aligned.pairs), resamples),
        chance=100 * float(mean_present(mean_present(np.where(shares > 0, shares, np.nan), axis=0))),
        top_k={k: 100 * sum(top_k_hits(*table, k) for table in tables) / int(triplets.support.sum()) for k in TOP_K},
        by_frequency=diagnosis.by_frequency(aligned, triplets),
        calibration=diagnosis.calibration(triplets),
        wrong_parts=diagnosis.wrong_parts(aligned, protocol.scored(aligned.vocabulary)),
        per_class={key: _classes(ap) for key, ap in aps.items()},
        videos=[pair.video for pair in aligned.pairs],
        frames=int(lengths.sum()),
        not_scored=aligned.not_scored,
        notes=aligned.notes + uncertainty.too_few(len(aligned.pairs)),
    )


def mean_and_deviation(values: Sequence[float]) -> tuple[float, float | None]:
    return float(np.mean(values)), float(np.std(values, ddof=1)) if len(values) > 1 else None


def over_folds(folds: Sequence[Mapping[str, float | None]]) -> dict[str, tuple[float, float | None]]:
    """Return each AP's mean and sample standard deviation over the folds that have it."""
    columns = {key: [ap for fold in folds if (ap := fold.get(key)) is not None] for key in COMPONENTS}
    return {key: mean_and_deviation(values) for key, values in columns.items() if values}


def _over_models(aligned: Aligned, protocol: Protocol) -> OverFolds | None:
    scored, groups = protocol.scored(aligned.vocabulary), defaultdict(list)
    for pair in aligned.pairs:
        groups[pair.card.id if pair.card else None].append(pair)
    folds = [replace(aligned, pairs=each) for each in groups.values() if any(p.labels[:, scored].any() for p in each)]
    if len(folds) < 2:
        return None
    summary = over_folds([{key: ap.mean for key, ap in component_aps(fold, protocol).items()} for fold in folds])
    return OverFolds(len(folds), {k: mean for k, (mean, _) in summary.items()}, {k: d for k, (_, d) in summary.items()})


def _intervals(aps: dict[str, ComponentAP], videos: int, resamples: int) -> dict[str, uncertainty.Interval] | None:
    if videos < uncertainty.MIN_VIDEOS:
        return None
    weights, intervals = uncertainty.resample(videos, resamples), {}
    for key, ap in aps.items():
        low, high = uncertainty.interval(ap.mean, [uncertainty.video_variance(ap.resampled(weights), videos)])
        intervals[key] = max(low, 0.0), min(high, 100.0)
    return intervals


def _classes(component: ComponentAP) -> dict[str, ClassResult]:
    return {
        name: ClassResult(None if math.isnan(ap) else 100 * ap, int(support.sum()), int(np.count_nonzero(support)))
        for name, ap, support in zip(component.names, component.per_class.tolist(), component.support.T, strict=True)
    }
