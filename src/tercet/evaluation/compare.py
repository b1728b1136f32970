"""Comparing methods on the same frames, with intervals that count both the videos and the seeds."""

import glob
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tercet.data.dataset import Dataset
from tercet.data.load import load_dataset
from tercet.errors import TercetError, counted, listing
from tercet.evaluation import uncertainty
from tercet.evaluation.align import align
from tercet.evaluation.evaluate import component_aps
from tercet.evaluation.protocols import ComponentAP, protocol_named
from tercet.evaluation.uncertainty import Interval
from tercet.files import PathLike
from tercet.predictions.folder import Predictions
from tercet.predictions.memory import GivenScores, open_scores, seeds_of
from tercet.results import Tabular, bars, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_CLASSES_SHOWN = 10
Methods = Mapping[str, GivenScores | Sequence[GivenScores]] | Sequence[PathLike]


@dataclass(frozen=True)
class Method:
    name: str
    seeds: int
    mean_ap: dict[str, float]
    seed_deviation: dict[str, float] | None


@dataclass(frozen=True)
class Moved:
    name: str
    reference_ap: float
    ap: float
    frames: int


@dataclass(frozen=True)
class Difference:
    """A method's AP minus the reference's."""

    method: str
    reference: str
    mean_ap: dict[str, float]
    intervals: dict[str, Interval] | None
    different: bool | None
    """Whether the triplet AP's interval leaves out zero."""
    moved_most: list[Moved]


@dataclass(frozen=True, repr=False)
class Comparison(Tabular):
    protocol: str
    methods: list[Method]
    differences: list[Difference]
    videos: list[str]
    frames: int
    not_scored: list[str]
    notes: list[str]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def __repr__(self) -> str:
        figures = ", ".join(f"{each.name} {each.mean_ap['ivt']:.1f}" for each in self.methods)
        return f"<Comparison on {counted(len(self.videos), 'video')}. Triplet AP: {figures}>"

    def records(self) -> list[dict[str, Any]]:
        """Return a row for each method and component, with its difference from the first method and the interval."""
        rows = []
        for method, gap in zip(self.methods, [None, *self.differences], strict=True):
            for key, ap in method.mean_ap.items():
                low, high = gap.intervals[key] if gap and gap.intervals else (None, None)
                own = {
                    "method": method.name,
                    "component": key,
                    "protocol": self.protocol,
                    "seeds": method.seeds,
                    "ap": ap,
                }
                deviation = method.seed_deviation[key] if method.seed_deviation else None
                rows.append(
                    own
                    | {"seed_deviation": deviation, "difference": gap and gap.mean_ap[key], "low": low, "high": high}
                )
        return rows

    def plot(self, axes: "Axes | None" = None) -> "Axes":
        """Plot each method's gain in triplet AP over the first method, with its interval."""
        gains = {each.method: each.mean_ap["ivt"] for each in self.differences}
        axes = bars(gains, f"Triplet AP (%), minus that of {literal(self.methods[0].name)}", axes)
        for row, each in enumerate(self.differences):
            if each.intervals:
                axes.plot(each.intervals["ivt"], (row, row), color="black")
        return axes


@dataclass(frozen=True)
class Seed:
    """A summary of one seed's predictions, kept so that only one seed's scores are in memory at a time."""

    means: dict[str, float]
    resampled: dict[str, np.ndarray]
    classes: dict[str, tuple[float, int]]


def compare(
    methods: Methods,
    labels: PathLike | Dataset,
    *,
    protocol: str = "official",
    overlap: bool = False,
    allow_seen: bool = False,
    resamples: int = uncertainty.RESAMPLES,
) -> Comparison:
    """Compare each method with the first.

    A method is whatever `evaluate` takes, or a list of those for its seeds. As text, that is `NAME=A,B,C` or a
    pattern with `*`. With `overlap`, only the frames that all of them predict are scored. Without it, any
    other frame is an error.
    """
    rules, groups = protocol_named(protocol), _groups(methods)
    opened = {name: [open_scores(path) for path in paths] for name, paths in groups.items()}
    everything = [each for group in opened.values() for each in group]
    dataset = load_dataset(labels, next((each.fps for each in everything if each.fps), None))
    notes: list[str] = []
    if overlap:
        dataset, notes = _shared_frames(everything, dataset, allow_seen)
    seeds: dict[str, list[Seed]] = {name: [] for name in opened}
    videos: list[str] = []
    for name, predictions in ((name, each) for name, group in opened.items() for each in group):
        aligned = align(predictions, dataset, allow_seen=allow_seen)
        videos = videos or [pair.video for pair in aligned.pairs]
        if odd := set(videos) ^ {pair.video for pair in aligned.pairs}:
            raise TercetError(
                f"{everything[0].path} and {predictions.path} do not both have {listing(sorted(odd))}. "
                "Predict the same videos, or pass --overlap to compare on those that all have."
            )
        notes += [f"{name}: {note}" for note in aligned.notes if not (overlap and note.startswith("Predicted but"))]
        seeds[name].append(summarise(component_aps(aligned, rules), uncertainty.resample(len(videos), resamples)))
    notes += uncertainty.too_few(len(videos))
    if single := [name for name, each in seeds.items() if len(each) == 1]:
        notes.append(f"One seed of {listing(single)}: intervals say nothing of how training again would differ.")
    if len(seeds) > 2:
        notes.append("Each interval stands alone; none is widened for there being several comparisons.")
    reference, *others = seeds
    return Comparison(
        protocol=rules.name,
        methods=[_method(name, each) for name, each in seeds.items()],
        differences=[difference(name, seeds[name], reference, seeds[reference], len(videos)) for name in others],
        videos=videos,
        frames=sum(len(pair.frames) for pair in aligned.pairs),
        not_scored=aligned.not_scored,
        notes=list(dict.fromkeys(notes)),
    )


def _groups(methods: Methods) -> dict[str, list[GivenScores]]:
    if isinstance(methods, str) or not isinstance(methods, Mapping | Sequence):
        raise TercetError(f"Expected methods by name, or a list of folders; found {type(methods).__name__}.")
    named: list[tuple[str, list[GivenScores]]] = []
    if isinstance(methods, Mapping):
        named = [(name, seeds_of(each)) for name, each in methods.items()]
    for text in [] if isinstance(methods, Mapping) else map(str, methods):
        name, _, paths = text.partition("=") if "=" in text and not Path(text).exists() else (text, "", text)
        patterns = [paths] if Path(paths).exists() else paths.split(",")
        named.append((name, [path for each in patterns for path in sorted(glob.glob(each)) or [each]]))  # noqa: PTH207
    if len(named) < 2:
        raise TercetError("A comparison takes two or more methods.")
    for name, paths_of_seeds in named:
        distinct = {
            Path(each).resolve() if isinstance(each, str | os.PathLike) else id(each) for each in paths_of_seeds
        }
        if not paths_of_seeds or len(distinct) < len(paths_of_seeds):
            raise TercetError(f"{name}: expected a different folder for each seed; found {listing(paths_of_seeds)}.")
    names = [name for name, _ in named]
    return {name if names.count(name) == 1 else f"{name} ({n})": paths for n, (name, paths) in enumerate(named, 1)}


def _shared_frames(everything: list[Predictions], dataset: Dataset, allow_seen: bool) -> tuple[Dataset, list[str]]:
    shared = {video.name: video.frames for video in dataset.videos}
    for predictions in everything:
        pairs = align(predictions, dataset, overlap=True, allow_seen=allow_seen).pairs
        shared = {pair.video: np.intersect1d(shared[pair.video], pair.frames) for pair in pairs if pair.video in shared}
    kept = dataset.only({name: frames for name, frames in shared.items() if len(frames)})
    if not kept.videos:
        raise TercetError("These predictions have no labelled frame in common.")
    lost = sum(len(video.frames) for video in dataset.videos) - sum(len(video.frames) for video in kept.videos)
    return kept, [f"{lost} labelled frames are not in every prediction set and are left out."] * bool(lost)


def summarise(aps: dict[str, ComponentAP], weights: np.ndarray) -> Seed:
    triplets = aps["ivt"]
    classes = zip(triplets.names, triplets.per_class.tolist(), triplets.support.sum(axis=0).tolist(), strict=True)
    return Seed(
        {key: ap.mean for key, ap in aps.items()},
        {key: ap.resampled(weights) for key, ap in aps.items()},
        {name: (100 * ap, frames) for name, ap, frames in classes if frames},
    )


def _method(name: str, seeds: list[Seed]) -> Method:
    values = {key: [seed.means[key] for seed in seeds] for key in seeds[0].means}
    deviation = {key: float(np.std(each, ddof=1)) for key, each in values.items()} if len(seeds) > 1 else None
    return Method(name, len(seeds), {key: float(np.mean(each)) for key, each in values.items()}, deviation)


def _class_ap(seeds: list[Seed], name: str) -> float:
    return float(np.mean([seed.classes[name][0] for seed in seeds]))


def difference(name: str, ours: list[Seed], reference: str, theirs: list[Seed], videos: int) -> Difference:
    pair = _method(name, ours), _method(reference, theirs)
    gaps = {key: value - pair[1].mean_ap[key] for key, value in pair[0].mean_ap.items()}
    intervals = None
    if videos >= uncertainty.MIN_VIDEOS:
        intervals = {key: uncertainty.interval(gap, _variances(key, ours, theirs, videos)) for key, gap in gaps.items()}
    moved = [
        Moved(each, _class_ap(theirs, each), _class_ap(ours, each), frames)
        for each, (_, frames) in ours[0].classes.items()
    ]
    moved = sorted((each for each in moved if each.ap != each.reference_ap), key=lambda m: -abs(m.ap - m.reference_ap))
    different = not intervals["ivt"][0] <= 0 <= intervals["ivt"][1] if intervals else None
    return Difference(name, reference, gaps, intervals, different, moved[:_CLASSES_SHOWN])


def _variances(key: str, ours: list[Seed], theirs: list[Seed], videos: int) -> list[tuple[float, int]]:
    """Return the variances of a difference of means: from the shared videos, and from each side's seeds."""
    tables = [np.array([seed.resampled[key] for seed in group]) for group in (ours, theirs)]
    variances = [uncertainty.video_variance(tables[0].mean(axis=0) - tables[1].mean(axis=0), videos)]
    for group, table in zip((ours, theirs), tables, strict=True):
        if (count := len(group)) > 1:
            between = np.var([seed.means[key] for seed in group], ddof=1)
            # A seed's luck on single videos is in the videos' variance already: count only the rest again.
            luck = sum(uncertainty.video_variance(row, videos)[0] for row in table - table.mean(axis=0)) / (count - 1)
            variances.append((max(float(between) - luck, 0.0) / count, count - 1))
    return variances
