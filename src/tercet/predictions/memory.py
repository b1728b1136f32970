"""Scores that were never written to a file."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike as Pathish
from pathlib import Path
from typing import Any

import numpy as np

from tercet.errors import TercetError
from tercet.files import PathLike
from tercet.predictions.folder import Entry, Manifest, Predictions
from tercet.predictions.scores import Scores

GivenScores = PathLike | Scores | Sequence[Scores] | Mapping[str, Any]


def as_array(given: Any, what: str) -> np.ndarray:
    """Convert an array, nested lists, or a PyTorch tensor on any device to a NumPy array of finite numbers."""
    if hasattr(given, "detach"):
        given = given.detach().cpu()
        given = (given.float() if given.is_floating_point() and given.element_size() < 4 else given).numpy()
    try:
        array = np.asarray(given)
    except (ValueError, TypeError, RuntimeError):  # Rows of different lengths, or tensors within a list.
        array = np.asarray(None)
    if array.dtype.kind not in "biuf":
        raise TercetError(f"Expected {what} as an array or a tensor of numbers; found {type(given).__name__}.")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise TercetError(f"Expected {what} to be finite; found NaN or infinity.")
    return array


def seeds_of(method: Any) -> list[GivenScores]:
    """Return a method's scores for each seed. A list has an item per seed, unless it holds one model's `Scores`."""
    is_seeds = isinstance(method, list | tuple) and not (method and all(isinstance(each, Scores) for each in method))
    return list(method) if is_seeds else [method]


def open_scores(given: GivenScores) -> Predictions:
    if isinstance(given, str | Pathish):
        return Predictions.open(given)
    listed = [given] if isinstance(given, Scores) else given
    if isinstance(listed, Mapping):
        tables = {str(name): _named(str(name), each) for name, each in listed.items()}
    elif isinstance(listed, Sequence) and all(isinstance(each, Scores) for each in listed):
        if len(tables := {each.video: each for each in listed}) < len(listed):
            raise TercetError("Two of these scores are of one video. Give them by name, as {video: scores}.")
    else:
        raise TercetError(
            f"Expected predictions as a path, as scores, or as {{video: array}}; found {type(given).__name__}."
        )
    if not tables:
        raise TercetError("Expected the scores of one video at least; found none.")
    manifest = Manifest()
    for name, scores in tables.items():
        if card := scores.card:
            rate = scores.frames[-1] / scores.times[-1] if scores.times is not None and scores.times[-1] else card.fps
            manifest.models[card.id] = card
            manifest.videos[name] = Entry.of(scores, card, round(float(rate), 6), "", scores.fingerprint, "")
    return Predictions(
        Path("the scores given"), {name: Path(name) for name in tables}, manifest, tables, in_memory=True
    )


def _named(name: str, given: Any) -> Scores:
    if isinstance(given, Scores):
        return replace(given, video=name)
    if (values := as_array(given, f"the scores of {name}")).ndim != 2 or not values.size:
        raise TercetError(f"Expected the scores of {name} as [frames, classes]; found {list(values.shape)}.")
    return Scores(name, np.arange(len(values)), values.astype(float), has_ids=False)
