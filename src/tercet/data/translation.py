"""Translating one dataset's labels into another's classes. What the labels do not settle is NaN, never a negative."""

from collections.abc import Sequence

import numpy as np

from tercet.data.dataset import Pattern, Video
from tercet.vocabulary import Vocabulary, class_key

_ANY, _OTHER = -1, -2


def places_in(patterns: Sequence[Pattern], theirs: Vocabulary, ours: Vocabulary) -> np.ndarray:
    """Return each name's index among ours, as [patterns, our parts]: -1 if it is not given, and -2 if we lack it."""
    places = np.full((len(patterns), len(ours.parts)), _ANY)
    for column, part in enumerate(ours.parts):
        if part in theirs.parts:
            index = {class_key(name): number for number, name in enumerate(ours.part(part).names)}
            names = [pattern[theirs.parts.index(part)] for pattern in patterns]
            found = {name: index.get(class_key(name), _OTHER) for name in set(names) if name is not None}
            places[:, column] = [_ANY if name is None else found[name] for name in names]
    return places


def _statements(video: Video, theirs: Vocabulary, ours: Vocabulary) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return three arrays about a video's statements, which are their classes followed by its partial labels.

    The arrays give the frames where each statement holds, as [frames, statements]; its `places_in`; and which of our
    triplets it fits, as [statements, our triplets].
    """
    holds = np.column_stack([video.labels, *video.partial.values()]).astype(np.float32)
    places = places_in([*theirs.triplets, *video.partial], theirs, ours)
    fits = np.ones((len(places), len(ours)), bool)
    for column, part in enumerate(ours.parts):
        fits &= (places[:, column, None] == _ANY) | (places[:, column, None] == ours.part(part).of_triplet)
    return holds, places, fits


def _targets(positive: np.ndarray, negative: np.ndarray) -> np.ndarray:
    return np.where(positive, np.float16(1), np.where(negative, np.float16(0), np.float16(np.nan)))


def _ruled_out(holds: np.ndarray, fits: np.ndarray, theirs: Vocabulary) -> np.ndarray:
    """Return a [frames, our triplets] mask of negatives: their classes cover the triplet, and none that fits holds."""
    return fits[: len(theirs)].any(axis=0) & (holds @ fits == 0)


def triplet_targets(video: Video, theirs: Vocabulary, ours: Vocabulary) -> np.ndarray:
    """Return a video's targets as [frames, our triplets] float16.

    Labels that lack one of our parts could only ever give negatives, so all their targets are NaN.
    """
    if theirs == ours and not video.partial:
        return video.labels.astype(np.float16)
    if not set(ours.parts) <= set(theirs.parts):
        return np.full((len(video.frames), len(ours)), np.nan, np.float16)
    holds, places, fits = _statements(video, theirs, ours)
    return _targets(holds @ (fits & (places.min(axis=1, keepdims=True) >= 0)) > 0, _ruled_out(holds, fits, theirs))


def part_targets(video: Video, theirs: Vocabulary, ours: Vocabulary, part: str) -> np.ndarray:
    """Return a video's targets for one part, as [frames, our classes of that part] float16.

    A class is negative only where all our triplets that contain it are.
    """
    component = ours.part(part)
    if theirs == ours and not video.partial:
        return component.project(video.labels).astype(np.float16)
    if part not in theirs.parts:
        return np.full((len(video.frames), len(component.names)), np.nan, np.float16)
    holds, places, fits = _statements(video, theirs, ours)
    named = places[:, ours.parts.index(part), None] == np.arange(len(component.names))
    return _targets(holds @ named > 0, ~component.project(~_ruled_out(holds, fits, theirs)))
