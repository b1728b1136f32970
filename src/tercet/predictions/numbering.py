"""Which frames and classes another tool's rows and columns stand for."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from tercet.errors import TercetError, listing
from tercet.media.numbering import other_scale
from tercet.predictions.scores import Scores
from tercet.vocabulary import Vocabulary, class_key


def by_class_number(path: Path, scores: Scores, vocabulary: Vocabulary) -> Scores:
    """Order numbered columns, such as `0` or `class_0`, and drop their names, so that they follow the vocabulary."""
    if not scores.classes or set(vocabulary.keys) <= set(map(class_key, scores.classes)):
        return scores
    series: dict[str, dict[int, int]] = defaultdict(dict)
    for column, name in enumerate(scores.classes):
        if match := re.fullmatch(r"([^\d/]*)(\d{1,5})", name):
            series[match[1]][int(match[2])] = column
    tables = {
        prefix: scores.probabilities[:, [own[number] for number in sorted(own)]]
        for prefix, own in series.items()
        if len(own) > 1 and min(own) < 2 and max(own) - min(own) + 1 == len(own)
    }
    if len(tables) > 1:  # A table may have the labels too, or the scores of the parts.
        whole = {prefix: table for prefix, table in tables.items() if table.shape[1] == len(vocabulary)}
        graded = {prefix: table for prefix, table in whole.items() if not np.isin(table, (0, 1)).all()}
        if len(chosen := graded or whole) != 1:
            found = listing(f"{prefix}<number>" for prefix in tables)
            raise TercetError(f"{path}: has several series of numbered columns ({found}). Keep only the scores.")
        tables = chosen
    return replace(scores, probabilities=tables.popitem()[1], classes=None) if tables else scores


def on_labelled_frames(path: Path, scores: Scores, labelled: np.ndarray) -> Scores:
    """Fit scores to the labels' frame ids. Ids on another scale, or from another origin, are converted or refused."""
    ids = scores.frames
    if not scores.has_ids:
        if len(ids) != len(labelled):
            raise TercetError(
                f"{path}: has {len(ids):,} rows and no frame ids, but {scores.video} has {len(labelled):,} labelled "
                "frames. Give a row for each, or put the frame id first in each row."
            )
        return replace(scores, frames=labelled, has_ids=True)
    if scores.times is not None:  # The times then say which frames these are.
        return scores
    if (step := np.gcd.reduce(ids)) > 1 and len(ids) > 2 and np.array_equal(ids, step * labelled):
        return replace(scores, frames=labelled)
    ranges = f"{path}: has the frames {_range(ids)}, and the labels of {scores.video} have {_range(labelled)}"
    if scale := other_scale(ids, labelled) or other_scale(labelled, ids):
        raise TercetError(
            f"{ranges}, so one seems to count {scale} times as fast. Number the scores as the labels are."
        )
    if (
        {ids[0], labelled[0]} == {0, 1}
        and (ids[-1] - labelled[-1]) * (ids[0] - labelled[0]) > 0
        and not np.isin(labelled, ids).all()
    ):
        raise TercetError(
            f"{ranges}, so one seems to count from 1, and one from 0. Number the scores as the labels are."
        )
    return scores


def _range(ids: np.ndarray) -> str:
    return f"{', '.join(map(str, ids[:2]))} ... {ids[-1]}" if len(ids) > 2 else listing(ids)
