"""Joining predictions to labels by video, frame id and class name, and refusing joins that would mislead."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from tercet.data.check import copies
from tercet.data.dataset import Dataset, Video
from tercet.data.names import video_key
from tercet.data.problems import refuse
from tercet.errors import TercetError, listing
from tercet.media.times import damage_note, touched
from tercet.predictions.card import Card
from tercet.predictions.folder import Predictions
from tercet.predictions.measured import TOO_HIGH
from tercet.predictions.scores import Scores
from tercet.predictions.seen import how_seen
from tercet.vocabulary import Spelling, Vocabulary, class_key

_TIME_TOLERANCE = 0.25
"""How far a prediction's time may be from its label's, as a share of the time between frames."""


@dataclass(frozen=True, eq=False)
class Pair:
    """One video's labels and scores, row for row and column for column."""

    video: str
    frames: np.ndarray
    labels: np.ndarray
    scores: np.ndarray
    card: Card | None


@dataclass(frozen=True)
class Aligned:
    vocabulary: Vocabulary
    pairs: list[Pair]
    not_scored: list[str]
    """Labelled videos with no prediction file."""
    notes: list[str]


@dataclass(frozen=True)
class Matched:
    """The labelled frames that have predictions, matched by video and frame id but not yet by class."""

    predictions: Predictions
    dataset: Dataset
    videos: dict[str, Video]
    """The labelled videos, cut down to the matched frames and keyed by their predictions' names."""
    whole: dict[str, Scores]
    """The scores of every predicted frame, labelled or not, keyed by the predictions' names."""
    not_scored: list[str]
    notes: list[str]

    def scores(self, name: str) -> Scores:
        """Return a video's scores for its labelled frames only."""
        whole, frames = self.whole[name], self.videos[name].frames
        return Scores(name, frames, whole.probabilities[np.searchsorted(whole.frames, frames)], classes=whole.classes)


def align(predictions: Predictions, dataset: Dataset, *, overlap: bool = False, allow_seen: bool = False) -> Aligned:
    return align_classes(match(predictions, dataset, overlap=overlap, allow_seen=allow_seen))


def match(predictions: Predictions, dataset: Dataset, *, overlap: bool = False, allow_seen: bool = False) -> Matched:
    dataset.require_sound_labels()
    files: dict[str, str] = {}
    for name in predictions.files:
        if files.setdefault(video_key(name), name) != name:
            raise TercetError(f"{predictions.path}: {files[video_key(name)]} and {name} are one video. Keep one.")
    matched = {files[key]: video for video in dataset.videos if (key := video_key(video.name)) in files}
    if not matched:
        raise TercetError(
            f"{predictions.path} has {listing(predictions.files)}, but {dataset.root} labels "
            f"{listing(video.name for video in dataset.videos)}. Name each prediction file after its video."
        )
    dataset.require_sound_labels([video.name for video in matched.values()])
    refuse(dataset.root, copies(list(matched.values()), dataset.fps))
    for name, video in matched.items():
        if video.source:
            predictions.require_made_from(name, video.source)
    notes = _seen(predictions, matched, allow_seen)
    notes += sorted({card.caveat for name in matched if (card := predictions.card(name)) and card.caveat})
    if drafted := [name for name, video in matched.items() if video.drafted]:
        notes.append(f"Labels of {listing(drafted)} began as a model's, which favours any model like that one.")
    if unlabelled := [name for name in predictions.files if name not in matched]:
        notes.append(f"Predicted but not labelled: {listing(unlabelled)}.")
    videos, tables, missing = {}, {}, {}
    for name, video in matched.items():
        scores, entry = predictions.scores(name, dataset), predictions.manifest.videos.get(name)
        _require_same_times(predictions, name, scores, dataset.fps)
        middles = (video.frames + 0.5) / dataset.fps
        if entry and (lost := touched(middles, middles, entry.damaged)).any():
            notes.append(damage_note(name, entry.damaged))
            video = video.only(video.frames[~lost])
        frames = np.intersect1d(video.frames, scores.frames, True)
        if len(frames) < len(video.frames):
            missing[name] = len(video.frames) - len(frames)
        if len(frames):
            videos[name], tables[name] = video.only(frames), scores
    if missing:
        counts = listing(f"{count} in {name}" for name, count in missing.items())
        message = f"{sum(missing.values())} labelled frames have no prediction ({counts})"
        if not overlap or not videos:
            raise TercetError(f"{predictions.path}: {message}. Predict them, or pass --overlap to score the rest.")
        notes.append(f"{message} and are left out.")
    not_scored = [video.name for video in dataset.videos if video not in matched.values()]
    return Matched(predictions, dataset, videos, tables, not_scored, notes)


def align_classes(matched: Matched) -> Aligned:
    predictions, dataset, pairs = matched.predictions, matched.dataset, []
    vocabulary, notes = _joint_vocabulary(predictions, dataset)
    for name, video in matched.videos.items():
        labels = np.pad(video.labels, [(0, 0), (0, len(vocabulary) - len(dataset.vocabulary))])
        table, whole = in_order(predictions, name, matched.scores(name), vocabulary), video.fully_labelled
        if whole.any():
            pairs.append(Pair(video.name, video.frames[whole], labels[whole], table[whole], predictions.card(name)))
    if not pairs:
        raise TercetError(f"{dataset.root}: names every predicted frame's actions only in part, so there is no AP.")
    if partial := sum(int((~video.fully_labelled).sum()) for video in matched.videos.values()):
        notes.append(f"{partial:,} frames are only partly labelled, and are left out of the actions' scores.")
    return Aligned(vocabulary, pairs, matched.not_scored, notes + matched.notes)


def _joint_vocabulary(predictions: Predictions, dataset: Dataset) -> tuple[Vocabulary, list[str]]:
    """Return the labels' classes, then those that only the model has (whose false alarms count), and any notes."""
    ours, theirs = dataset.vocabulary, predictions.vocabulary or dataset.vocabulary
    if ours.parts != theirs.parts or not set(ours.keys) & set(theirs.keys):
        raise TercetError(
            f"{predictions.path} scores classes such as {theirs.names[0]}, and {dataset.root} labels classes such as "
            f"{ours.names[0]}. They have none in common: use a model that was trained for these labels."
        )
    spelled = Spelling(ours.triplets)
    respelled = [spelled(triplet) for triplet in theirs.triplets]
    unknown = sorted("/".join(triplet) for triplet in set(ours.triplets) - set(respelled))
    notes = [f"The model lacks {len(unknown)} labelled classes, which get a score of 0: {listing(unknown)}."]
    return Vocabulary.of(dict.fromkeys([*ours.triplets, *respelled]), ours.parts), notes if unknown else []


def _seen(predictions: Predictions, matched: dict[str, Video], allowed: bool) -> list[str]:
    seen = defaultdict(list)
    for name, video in matched.items():
        if (card := predictions.card(name)) and (
            words := how_seen(card, predictions.marks(name, video), video.patient)
        ):
            seen[words].append(name)
    findings = [f"{words} {listing(names)}" for words, names in sorted(seen.items())]
    message = f"The model {' and '.join(findings)}, so {TOO_HIGH}."
    if findings and not allowed:
        raise TercetError(f"{predictions.path}: {message} Score other videos, or pass --allow-seen.")
    return [message] if findings else []


def _require_same_times(predictions: Predictions, name: str, scores: Scores, fps: float) -> None:
    entry = predictions.manifest.videos.get(name)
    times = scores.times if scores.times is not None else scores.frames / (entry.fps if entry else fps)
    off = np.flatnonzero(np.abs(times * fps - scores.frames) > _TIME_TOLERANCE)
    if len(off):
        frame = scores.frames[off[0]]
        raise TercetError(
            f"{predictions.files[name]}: has frame {frame} at {times[off[0]]:g} s, but the labels, at {fps:g} fps, "
            f"have it at {frame / fps:g} s. Predict again with --fps {fps:g}."
        )


def in_order(predictions: Predictions, name: str, scores: Scores, vocabulary: Vocabulary) -> np.ndarray:
    """Return the score table with one column for each class of the vocabulary, in its order."""
    path, expected = predictions.files[name], (predictions.vocabulary or vocabulary).names
    classes = scores.classes or expected
    if scores.probabilities.shape[1] != len(classes):
        found = scores.probabilities.shape[1]
        raise TercetError(f"{path}: expected a frame id and {len(classes)} scores a row; found {found} scores.")
    columns = defaultdict(list)
    for column, each in enumerate(classes):
        columns[class_key(each)].append(column)
    if absent := sorted(each for each in expected if class_key(each) not in columns):
        raise TercetError(f"{path}: has no column for {listing(absent, 4)}. Its columns are {listing(classes, 4)}.")
    table = np.zeros((len(scores), len(vocabulary)))
    for target, key in enumerate(vocabulary.keys):
        if key in columns:  # Several columns, where a model learned one class under two spellings.
            table[:, target] = scores.probabilities[:, columns[key]].max(axis=1)
    return table
