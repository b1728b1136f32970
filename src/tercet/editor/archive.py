"""The operations that a review was given, with any model's drafts of them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from tercet.data.inputs import find_sources
from tercet.data.names import video_key
from tercet.data.operations import read_about
from tercet.editor.draft import Draft, Piece, new_id
from tercet.errors import TercetError
from tercet.files import PathLike, digest
from tercet.media.sources import FrameFolder, Recording, Source
from tercet.media.times import Spans, merged
from tercet.outputs.registry import output_named
from tercet.predictions.folder import MANIFEST, Predictions
from tercet.predictions.footage import Footage
from tercet.predictions.operation import Operation, read_operation
from tercet.predictions.redaction import Redaction
from tercet.tables import is_table

WINDOW_S = 20
_MOST_SEARCHED = 200
"""The most operations that are searched for stretches worth reviewing."""


@dataclass(frozen=True)
class Windows:
    """Stretches that could be suggested, each with the mean of its frames' scores."""

    spans: list[tuple[str, float, float]]
    scores: np.ndarray


class Archive:
    def __init__(self, given: Path, source: PathLike | None) -> None:
        """Open `given`, which is predictions, or anything that `predict` takes."""
        folder = given if given.is_dir() else given.parent
        predicted = source or (folder / "run.json").exists() or (folder / MANIFEST).exists()
        self.footage = Footage(Predictions.open(given), source, Redaction()) if predicted else None
        self._sources = {} if self.footage else find_sources([given])
        self.names = list(self.footage.predictions.files if self.footage else self._sources)

    def source(self, name: str) -> Source:
        if (source := self.footage.source(name) if self.footage else self._sources[name]) is None:
            raise TercetError(f"Cannot find the pictures of {name}. Say where they are with --source.")
        return source

    def predicted(self, name: str) -> Operation | None:
        if self.footage is None:
            return None
        return read_operation(self.footage.predictions, name, None, None, [output_named("phase")])

    @cached_property
    def example(self) -> Operation | None:
        """The first operation's predictions, from which to read the model's classes. None without a model."""
        return self.predicted(self.names[0])

    def draft(self, name: str, earlier: Draft | None) -> Draft:
        """Return an operation's draft: the model's segments, merged into any `earlier` work on it."""
        source, operation = self.source(name), self.predicted(name)
        if earlier and earlier.fingerprint != source.fingerprint:
            raise TercetError(f"{name}: is not the video that was reviewed under this name. Use another --out.")
        if operation and isinstance(source, FrameFolder) and operation.fps != 1:
            raise TercetError(f"{name}: is a folder of frames at {operation.fps:g} a second, and a dataset's are at 1.")
        files = source.parts if isinstance(source, Recording) else [source.path]
        about = read_about(source.location).get(video_key(source.name), {}) if is_table(source.location) else {}
        known = {"files": [str(path.resolve()) for path in files], "about": about}
        draft = earlier or Draft(
            name=name, files=[], fingerprint=source.fingerprint, duration=round(source.pictured(1)[-1][1], 3)
        )
        draft = draft.model_copy(update=known)
        if operation is None or self.footage is None:
            return draft
        model = digest(operation.scores.tobytes())
        if model == draft.model:
            return draft
        outside: Spans = merged(self.footage.hidden(name, operation.fps, draft.duration, pictures=False).spans)
        named = [(operation.rules.triplets[each.action], False, each) for each in operation.segments]
        named += [((each.action.split("/", 1)[1],), True, each) for own in operation.timelines.values() for each in own]
        pieces = [
            Piece(new_id(), parts, round(each.start, 3), round(min(each.end, draft.duration), 3), is_phase)
            for parts, is_phase, each in named
        ]
        return draft.redrafted(pieces, outside, model)

    @cached_property
    def windows(self) -> Windows:
        spans, scores = [], []
        for name in sorted(self.names, key=digest)[:_MOST_SEARCHED]:
            if self.footage is None or (operation := self.predicted(name)) is None:
                break
            hidden = self.footage.hidden(name, operation.fps, operation.duration, pictures=False)
            rows = np.flatnonzero(operation.hiding(hidden).scores.any(axis=1))
            _, firsts = np.unique(operation.frames[rows] // (WINDOW_S * operation.fps), return_index=True)
            for window in np.split(rows, firsts[1:]) if len(rows) else []:
                first, last = operation.frames[window[[0, -1]]].tolist()
                spans.append((name, first / operation.fps, (last + 1) / operation.fps))
                scores.append(operation.scores[window].mean(axis=0))
        return Windows(spans, np.array(scores, np.float32))
