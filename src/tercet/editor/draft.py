"""One operation under review: its segments, which of its time a person has confirmed, and the edits to those."""

import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import ConfigDict, Field, field_validator
from pydantic.dataclasses import dataclass

from tercet.errors import TercetError
from tercet.media.times import Spans, merged, overlaps, without
from tercet.records import Record

_MOST_UNDONE = 500
_SHORTEST_S, _SHORTEST_OUTSIDE_S = 0.1, 1.0
_Name = Annotated[str, Field(max_length=200)]


def new_id() -> str:
    return uuid.uuid4().hex[:12]


@dataclass(frozen=True, config=ConfigDict(extra="forbid"))
class Piece:
    """A segment that can be edited."""

    id: str
    parts: tuple[str, ...]
    """A name for each part of an action, or a phase's name alone."""
    start: float
    end: float
    is_phase: bool = False
    began_as: Literal["model", "person"] = "model"
    touched: bool = False
    accepted: bool = False

    @property
    def lane(self) -> str | None:
        return None if self.is_phase else self.parts[0]


class Step(Record):
    """The changes that undo one edit."""

    removed: list[Piece]
    added: list[str]
    confirmed: list[tuple[float, float]] | None
    outside: list[tuple[float, float]] | None


class Edit(Record):
    """An edit that the page asks for. `revision` is that of the draft that the page was showing."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)
    kind: Literal[
        "add", "accept", "delete", "relabel", "split", "move", "confirm", "unconfirm", "outside", "inside", "undo"
    ]
    revision: int
    id: str = ""
    start: float = 0
    end: float = 0
    parts: Annotated[tuple[_Name, ...], Field(max_length=3)] = ()
    is_phase: bool = False

    @field_validator("start", "end")
    @classmethod
    def _to_milliseconds(cls, seconds: float) -> float:
        return round(seconds, 3)


class Stale(TercetError):
    """The error for an edit that relies on something that another tab has since changed."""


class Draft(Record):
    format: str = "tercet-draft"
    version: int = 1
    name: str
    files: list[str]
    fingerprint: str
    duration: float
    about: dict[str, str] = {}
    model: str | None = None
    """A hash of the model's scores from which the untouched segments were made."""
    revision: int = 0
    pieces: list[Piece] = []
    confirmed: list[tuple[float, float]] = []
    """The spans in which a person has confirmed that the pieces are all that happens."""
    outside: list[tuple[float, float]] = []
    history: list[Step] = []

    def edited(self, edit: Edit) -> "Draft":
        # What vouches for the page's content must have seen it. Other edits are sound on top of another tab's.
        if edit.revision != self.revision and edit.kind in ("confirm", "accept", "undo"):
            raise Stale("This operation was changed in another tab. Look again, and then repeat that.")
        if edit.kind == "undo":
            return self._undone()
        after = self.model_copy(update=self._spans(edit) if edit.kind in _OF_SPANS else {"pieces": self._pieces(edit)})
        ours, theirs = set(self.pieces), set(after.pieces)
        step = Step(
            removed=[piece for piece in self.pieces if piece not in theirs],
            added=[piece.id for piece in after.pieces if piece not in ours],
            confirmed=None if after.confirmed == self.confirmed else self.confirmed,
            outside=None if after.outside == self.outside else self.outside,
        )
        return after.model_copy(
            update={"revision": self.revision + 1, "history": [*self.history, step][-_MOST_UNDONE:]}
        )

    def _undone(self) -> "Draft":
        if not self.history:
            raise TercetError("There is nothing to undo.")
        *history, step = self.history
        pieces = [piece for piece in self.pieces if piece.id not in step.added] + step.removed
        spans = step.model_dump(include={"confirmed", "outside"}, exclude_none=True)
        return self.model_copy(update={"pieces": pieces, "history": history, "revision": self.revision + 1, **spans})

    def _span(self, edit: Edit, shortest: float = _SHORTEST_S) -> tuple[float, float]:
        start, end = max(edit.start, 0), min(edit.end, self.duration)
        if end - start < shortest - 1e-6:
            raise TercetError(f"Choose at least {shortest:g} s within the video.")
        return start, end

    def _spans(self, edit: Edit) -> dict[str, object]:
        key, adds = _OF_SPANS[edit.kind]
        own, span = getattr(self, key), self._span(edit, _SHORTEST_OUTSIDE_S if edit.kind == "outside" else _SHORTEST_S)
        return {key: merged([*own, span]) if adds else without(own, [span])}

    def _pieces(self, edit: Edit) -> list[Piece]:
        if edit.kind == "add":
            return [*self.pieces, Piece(new_id(), edit.parts, *self._span(edit), edit.is_phase, "person", True, True)]
        old = next((piece for piece in self.pieces if piece.id == edit.id), None)
        if old is None:
            raise Stale("That segment was deleted in another tab.")
        piece, new = replace(old, touched=True), []
        if edit.kind == "accept":
            new = [replace(piece, accepted=not piece.accepted)]
        elif edit.kind == "relabel":
            new = [replace(piece, parts=edit.parts, is_phase=edit.is_phase)]
        elif edit.kind == "move":
            start, end = self._span(edit)
            new = [replace(piece, start=start, end=end)]
        elif edit.kind == "split":
            if not piece.start < edit.start < piece.end:
                raise TercetError("Put the playhead within the segment, to split it there.")
            new = [replace(piece, end=edit.start), replace(piece, id=new_id(), start=edit.start)]
        return [each for each in self.pieces if each is not old] + new

    def redrafted(self, pieces: Sequence[Piece], outside: Spans, model: str | None) -> "Draft":
        """Return the draft with another model's segments wherever nobody has worked. The labels stay as they are."""
        open_time = without([(0, self.duration)], self.confirmed)
        kept = [piece for piece in self.pieces if piece.touched]
        worked: dict[str | None, list[tuple[float, float]]] = {}
        for piece in kept:
            worked.setdefault(piece.lane, []).append((piece.start, piece.end))
        kept += [each for piece in self.pieces if not piece.touched for each in _outside_of(piece, open_time)]
        kept += [
            each for piece in pieces for each in _outside_of(piece, [*self.confirmed, *worked.get(piece.lane, [])])
        ]
        found = [span for span in outside if not overlaps(*span, self.labelled)]
        update = {"pieces": kept, "model": model, "history": [], "outside": merged([*self.outside, *found])}
        return self.model_copy(update=update | {"revision": self.revision + 1})

    @property
    def labelled(self) -> Spans:
        """The spans that have any label: confirmed time and accepted segments, less the time outside the body."""
        accepted = [(piece.start, piece.end) for piece in self.pieces if piece.accepted]
        return without(merged([*self.confirmed, *accepted]), self.outside)

    @property
    def partly_labelled(self) -> Spans:
        """The spans in which a segment is accepted, but nobody has confirmed that nothing else happens."""
        return without(self.labelled, self.confirmed)

    @property
    def labels(self) -> list[Piece]:
        """The pieces that count as labels: accepted ones, and the parts of the others that lie in confirmed time."""
        unconfirmed = [*without([(0, self.duration)], self.confirmed), *self.outside]
        found = [
            each
            for piece in self.pieces
            if piece.accepted or overlaps(piece.start, piece.end, self.confirmed)
            for each in _outside_of(piece, self.outside if piece.accepted else unconfirmed)
        ]
        return sorted(found, key=lambda piece: (piece.start, piece.parts))


_OF_SPANS = {
    "confirm": ("confirmed", True),
    "unconfirm": ("confirmed", False),
    "outside": ("outside", True),
    "inside": ("outside", False),
}


def _outside_of(piece: Piece, spans: Spans) -> Iterator[Piece]:
    for start, end in without([(piece.start, piece.end)], spans):
        yield piece if (start, end) == (piece.start, piece.end) else replace(piece, id=new_id(), start=start, end=end)
