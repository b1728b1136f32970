"""`predict --overlay`: a copy of each video, with its segments, its phase and its boxes drawn on every frame."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from tercet.errors import TercetError
from tercet.files import digest
from tercet.media.captions import Caption
from tercet.media.copies import write_copy
from tercet.media.times import TIME_SLACK_S
from tercet.outputs.base import Values
from tercet.outputs.registry import FURTHER
from tercet.predictions.folder import PredictionWriter
from tercet.predictions.footage import Footage
from tercet.predictions.operation import Operation, read_operation


def write_overlay(writer: PredictionWriter, footage: Footage, name: str) -> None:
    """Write a video's overlay. An existing one is kept only if it hides the same spans."""
    operation, source = read_operation(footage.predictions, name, None, outputs=FURTHER), footage.source(name)
    if source is None:
        raise TercetError(f"{name}: has changed since it was predicted. Run the command again.")
    operation = operation.hiding(footage.hidden(name, operation.fps, operation.duration))
    operation.hidden.announce(name)
    hidden = operation.not_to_show
    with writer.overlay(name, digest(hidden)) as path:
        if path:
            write_copy(source, path, operation.fps, 0, operation.duration, hidden, _captions(operation))


def _captions(operation: Operation) -> Callable[[float], Caption]:
    """Return a function that gives the caption to draw at each time."""
    starts, ends = (np.array([getattr(each, edge) for each in operation.segments]) for edge in ("start", "end"))

    @lru_cache(1)
    def of_row(row: int) -> Caption:
        middle = (operation.frames[row] + 0.5) / operation.fps
        going_on = [operation.segments[each] for each in np.flatnonzero((starts <= middle) & (middle < ends))]
        return Caption(
            {each.action: each.confidence for each in sorted(going_on, key=lambda each: -each.confidence)},
            {
                output.name: output.now(Values(own.classes, own.rows[[row]]))
                for output, own in operation.outputs.items()
            },
        )

    def at(seconds: float) -> Caption:
        frame = math.floor((seconds + TIME_SLACK_S) * operation.fps)
        return of_row(max(int(np.searchsorted(operation.frames, frame, "right")) - 1, 0))

    return at
