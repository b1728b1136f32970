"""The metric for a training loop: batches go in, and the result of `evaluate` comes out."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from tercet.errors import TercetError, listing
from tercet.evaluation.align import Aligned, Pair
from tercet.evaluation.evaluate import Evaluation, score
from tercet.evaluation.protocols import protocol_named
from tercet.predictions.memory import as_array
from tercet.vocabulary import CHOLEC, PARTS, PARTS_OF_A_NAME, Vocabulary

_BUILT_IN = "cholect50", "cholect45"
_NO_FRAME = -1


class TripletAP:
    """Average precision of triplets and their parts. It keeps every row, and does not import PyTorch.

    `classes` is "cholect50", or names such as "hook/cut/duct" in the order of the scores' columns.
    """

    def __init__(
        self, classes: str | Sequence[str | Sequence[str]] | Vocabulary = "cholect50", protocol: str = "official"
    ) -> None:
        self.vocabulary, self.protocol = _vocabulary(classes), protocol_named(protocol)
        self._rows: dict[str, list[tuple[np.ndarray, np.ndarray, np.ndarray]]] = defaultdict(list)

    def update(self, labels: Any, scores: Any, video: Any, frame: Any = None) -> None:
        """Add [frames, classes] labels of 0 or 1, and scores or logits, in any order.

        `video` is one name or number, or one for each row. With `frame` ids, a row that comes twice counts once, as
        where a distributed sampler pads its last batch.
        """
        truth, given = np.atleast_2d(as_array(labels, "labels")), np.atleast_2d(as_array(scores, "scores"))
        if truth.shape != given.shape or truth.shape[1:] != (len(self.vocabulary),):
            shapes = f"{list(truth.shape)} and {list(given.shape)}"
            raise TercetError(f"Expected labels and scores of [frames, {len(self.vocabulary)}]; found {shapes}.")
        if ((truth != 0) & (truth != 1)).any():
            raise TercetError("Expected labels of 0 or 1. They come first, and the scores second.")
        videos = _for_each_row(video.tolist() if hasattr(video, "tolist") else video, len(truth), "video").astype(str)
        frames = _for_each_row(as_array(_NO_FRAME if frame is None else frame, "frame ids"), len(truth), "frame")
        for name in dict.fromkeys(videos.tolist()):
            rows = videos == name
            self._rows[name].append((truth[rows] == 1, given[rows], frames[rows]))

    def merge(self, *others: "TripletAP") -> "TripletAP":
        """Add other processes' rows to this metric. A metric can be pickled, and so sent with `all_gather_object`."""
        for other in others:
            if not isinstance(other, TripletAP) or other.vocabulary != self.vocabulary or other is self:
                raise TercetError("Expected other TripletAP objects, with the same classes.")
            for name, rows in other._rows.items():
                self._rows[name] += rows
        return self

    def reset(self) -> None:
        self._rows.clear()

    def compute(self) -> Evaluation:
        """Return what `evaluate` would, without `events`, which need a model's thresholds and whole videos."""
        pairs = []
        for name in sorted(self._rows):
            labels, scores, frames = map(np.concatenate, zip(*self._rows[name], strict=True))
            once = frames == _NO_FRAME
            once[np.unique(frames, return_index=True)[1]] = True
            kept = slice(None) if once.all() else once
            pairs.append(Pair(name, frames[kept], labels[kept], scores[kept].astype(float), None))
        if not pairs:
            raise TercetError("There is nothing to score: call `update` first.")
        return score(Aligned(self.vocabulary, pairs, [], []), self.protocol)

    def __repr__(self) -> str:
        frames = sum(len(each[0]) for rows in self._rows.values() for each in rows)
        return f"<TripletAP of {len(self.vocabulary)} classes: {frames:,} frames of {len(self._rows):,} videos>"


def _for_each_row(given: Any, rows: int, what: str) -> np.ndarray:
    values = np.asarray(given)
    if given is None or values.shape not in ((), (rows,)):
        raise TercetError(
            f"Expected one {what}, or one for each of the {rows} rows; found {list(values.shape) or given}."
        )
    return np.broadcast_to(values, rows)


def _vocabulary(classes: Any) -> Vocabulary:
    if isinstance(classes, Vocabulary):
        return classes
    if isinstance(classes, str) and classes.lower() in _BUILT_IN:
        return CHOLEC
    listed = [] if isinstance(classes, str) or not hasattr(classes, "__iter__") else list(classes)
    triplets = [re.split("[/,]", each) if isinstance(each, str) else each for each in listed]
    if not triplets or not all(
        isinstance(each, Sequence) and all(isinstance(n, str) for n in each) for each in triplets
    ):
        raise TercetError(
            f"Expected {listing(_BUILT_IN)} or a list of names such as 'hook/cut/duct'; found {classes!r:.60}."
        )
    return Vocabulary.of(triplets, PARTS_OF_A_NAME.get(len(triplets[0]), PARTS))
