"""What the pages of a review show, and what their edits do."""

import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from tercet.data.names import clean, is_unknown
from tercet.editor.archive import WINDOW_S, Archive
from tercet.editor.draft import Draft, Edit
from tercet.editor.store import Store
from tercet.editor.suggestions import most_useful
from tercet.errors import TercetError
from tercet.files import digest
from tercet.media.times import overlaps
from tercet.reports.classes import action_classes, further_class
from tercet.vocabulary import CHOLEC, CHOLEC_PHASES, PARTS, UNKNOWN, Spelling, class_key, null_name
from tercet.wording import sentence

_SUGGESTED = 12
_GOLDEN = 0.618034
"""The golden ratio's fractional part, whose multiples spread evenly over an operation, however many there are."""


class Session:
    def __init__(self, archive: Archive, folder: Path) -> None:
        self.archive, example = archive, archive.example
        self.store = Store(folder, example.vocabulary.parts if example else None, PARTS)
        ledger, self.parts = self.store.ledger, self.store.ledger.parts
        self._spelled = Spelling([*ledger.classes, *(p.parts for _, p in self.store.labels() if not p.is_phase)])
        theirs = map(self._spelled, example.vocabulary.triplets if example else ())
        ledger.classes = list(dict.fromkeys([*ledger.classes, *theirs]))
        # With no model, CholecT50's names are offered, and any other can be typed.
        self._offered = ledger.classes or (list(CHOLEC.triplets) if self.parts == PARTS else [])
        self._phases = (
            [name for own in example.outputs.values() for name in own.classes] if example else [*CHOLEC_PHASES]
        )
        self._drafts: dict[str, Draft] = {}
        self._lock = threading.RLock()

    def draft(self, name: str) -> Draft:
        with self._lock:
            if name not in self._drafts:
                self._drafts[name] = self.archive.draft(name, earlier := self.store.drafts.get(name))
                if earlier and earlier != self._drafts[name]:
                    self.store.save(self._drafts[name])
            return self._drafts[name]

    def edit(self, name: str, edit: Edit) -> None:
        """Apply an edit to an operation's draft, and return once it is on disk."""
        with self._lock:
            if edit.kind in ("add", "relabel"):
                edit = edit.model_copy(update={"parts": self._named(edit)})
            try:
                self.store.save(self.draft(name).edited(edit))
            finally:  # The draft may be on disk although a table could not be written.
                self._drafts[name] = self.store.drafts.get(name) or self.draft(name)

    def _named(self, edit: Edit) -> tuple[str, ...]:
        names = [UNKNOWN if is_unknown(name) else name for name in map(clean, edit.parts)]
        if len(names) != (1 if edit.is_phase else len(self.parts)) or not set(names) - {"", UNKNOWN}:
            raise TercetError("Give it a name.")
        if edit.is_phase:
            return (next((each for each in self._phases if class_key(each) == class_key(names[0])), names[0]),)
        return self._spelled([name or null_name(part) for part, name in zip(self.parts, names, strict=True)])

    def state(self, name: str) -> dict[str, Any]:
        with self._lock:
            draft = self.draft(name)
            pieces = [*draft.pieces, *(piece for _, piece in self.store.labels())]
        actions = dict.fromkeys([*self._offered, *(piece.parts for piece in pieces if not piece.is_phase)])
        phases = dict.fromkeys([*((each,) for each in self._phases), *(p.parts for p in pieces if p.is_phase)])
        keys = [*((each, False) for each in actions), *((each, True) for each in phases)]
        columns = {key: column for column, key in enumerate(keys)}
        return {
            "revision": draft.revision,
            "classes": [*action_classes(actions, self.parts), *(further_class("phase", *each) for each in phases)],
            "segments": [
                {
                    "id": each.id,
                    "column": columns[each.parts, each.is_phase],
                    "start": each.start,
                    "end": each.end,
                    "accepted": each.accepted,
                }
                for each in draft.pieces
            ],
            "confirmed": draft.confirmed,
            "outside": draft.outside,
            "undoable": bool(draft.history),
        }

    def seconds(self) -> dict[tuple[str, ...], float]:
        """Return the seconds for which each action is labelled."""
        totals = dict.fromkeys(self.store.ledger.classes, 0.0)
        with self._lock:
            for piece in (piece for _, piece in self.store.labels() if not piece.is_phase):
                totals[piece.parts] = totals.get(piece.parts, 0) + piece.end - piece.start
        return totals

    def suggestions(self) -> list[dict[str, Any]]:
        """Return the stretches that are most worth a person's time, each with the reason."""
        with self._lock:
            done = {name: [*draft.confirmed, *draft.outside] for name, draft in self.store.drafts.items()}
        if (example := self.archive.example) is None:
            return self._spread(done)
        windows, labelled = self.archive.windows, self.seconds()
        if not windows.spans:
            return []
        triplets, trained = example.vocabulary.triplets, example.card and example.card.class_frames
        examples = np.array([labelled[self._spelled(each)] for each in triplets])
        examples = examples + (np.array(trained) / example.fps if trained and len(trained) == len(triplets) else 0)
        middles = [(name, (start + end) / 2) for name, start, end in windows.spans]
        seen = np.array([overlaps(middle, middle, done.get(name, [])) for name, middle in middles])
        found = []
        for row in most_useful(windows.scores, seen, examples, _SUGGESTED):
            (name, start, end), scores = windows.spans[row], windows.scores[row]
            column = int((scores * (1 - scores) * (1 + examples) ** -0.5).argmax())
            words = sentence(triplets[column], self.parts)
            found.append(
                {"name": name, "start": start, "end": end, "why": f"Unsure whether {words[0].lower()}{words[1:]}"}
            )
        return found

    def _spread(self, done: dict[str, list[tuple[float, float]]]) -> list[dict[str, Any]]:
        """Suggest, without a model, a new stretch in each of the operations with the least confirmed time."""
        found = []
        names = sorted(self.archive.names, key=lambda name: (sum(b - a for a, b in done.get(name, [])), digest(name)))
        for number, name in enumerate(names[:_SUGGESTED], start=1):
            with suppress(TercetError):
                seconds = [
                    n
                    for n in self.archive.source(name).frame_ids(1)[::WINDOW_S].tolist()
                    if not overlaps(n, n + 1, done.get(name, []))
                ]
                if seconds:
                    start = seconds[int((number + len(done.get(name, []))) * _GOLDEN % 1 * len(seconds))]
                    found.append(
                        {"name": name, "start": start, "end": start + WINDOW_S, "why": "Little is labelled here"}
                    )
        return found
