"""The folder that a review writes: a draft for each operation, and from those an ordinary dataset."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from tercet.data.notation import precise_clock
from tercet.editor.draft import Draft, Piece
from tercet.errors import TercetError, listing
from tercet.files import children, digest, write_json, write_text
from tercet.folders import require_empty
from tercet.media.times import Spans, without
from tercet.records import Record, read_record
from tercet.tables import csv_text
from tercet.vocabulary import UNKNOWN

LEDGER, DRAFTS = "review.json", "drafts"
_TABLES = "labels.csv", "spans.csv", "operations.csv", "vocabulary.csv", "outside.csv"


class Ledger(Record):
    format: str = "tercet-review"
    version: int = 1
    parts: tuple[str, ...]
    classes: list[tuple[str, ...]] = []
    """The models' classes, which stay in the vocabulary whether or not they are used."""
    written: dict[str, list[str]] = {}
    """The hashes that each table may have if nobody else has changed it."""


class Store:
    """A review's folder. The drafts are the record: the tables are written from them on each edit and on opening."""

    def __init__(self, folder: Path, parts: tuple[str, ...] | None, default: tuple[str, ...]) -> None:
        """Open or start a review's folder. `parts` are those of the model's classes, if there is a model."""
        self.folder = folder
        if (folder / LEDGER).exists():
            self.ledger = read_record(folder / LEDGER, Ledger)
        else:
            require_empty(folder)
            self.ledger = Ledger(parts=parts or default)
        if parts and parts != self.ledger.parts:
            ours, theirs = ("/".join(each) for each in (self.ledger.parts, parts))
            raise TercetError(f"{folder}: has classes of {ours}, and this model's are of {theirs}. Use another folder.")
        files = (
            [path for path in children(folder / DRAFTS) if path.suffix == ".json"] if (folder / DRAFTS).is_dir() else []
        )
        self.drafts = {draft.name: draft for draft in (read_record(path, Draft) for path in files)}
        self._labels = {name: draft.labels for name, draft in self.drafts.items()}
        self._written_spans: dict[str, Spans] = {}
        if self.drafts:
            self._write_tables()

    def save(self, draft: Draft) -> None:
        self._current()
        if not self.drafts:
            write_json(self.folder / LEDGER, self.ledger.model_dump(mode="json"))
        write_text(self.folder / DRAFTS / f"{draft.name}.json", draft.model_dump_json())
        self.drafts[draft.name], self._labels[draft.name] = draft, draft.labels
        self._write_tables()

    def labels(self) -> Iterable[tuple[str, Piece]]:
        return ((name, piece) for name in sorted(self._labels) for piece in self._labels[name])

    def _current(self) -> dict[str, str]:
        """Return a hash of each existing table. Raise an error if someone else has changed one."""
        found = {name: digest(path.read_bytes()) for name in _TABLES if (path := self.folder / name).exists()}
        if changed := [name for name, own in found.items() if own not in self.ledger.written.get(name, [])]:
            raise TercetError(
                f"{self.folder}: {listing(changed)} was changed outside the review, which would write over that. "
                "Move it elsewhere, and the review writes its own again."
            )
        return found

    def _write_tables(self) -> None:
        drafts = [self.drafts[name] for name in sorted(self.drafts)]
        spans = {draft.name: draft.labelled for draft in drafts if draft.labelled}
        # At no moment may spans.csv cover time whose rows labels.csv lacks, or leave out a video that labels.csv has.
        common = {name: without(own, without(own, spans.get(name, []))) for name, own in self._written_spans.items()}
        steps = [
            ("operations.csv", self._operations(drafts)),
            ("spans.csv", _spans_text({draft.name: common.get(draft.name) or [(0, 0)] for draft in drafts})),
            ("vocabulary.csv", self._vocabulary()),
            ("labels.csv", self._labels_text(drafts)),
            ("spans.csv", _spans_text(spans)),
            (
                "outside.csv",
                _spans_text({draft.name: [s for s in draft.outside if s[1] - s[0] >= 1] for draft in drafts}),
            ),
        ]
        current = self._current()
        self.ledger.written = {name: [own] for name, own in current.items()}
        for name, text in steps:
            self.ledger.written.setdefault(name, []).append(digest(text.encode()))
        write_json(self.folder / LEDGER, self.ledger.model_dump(mode="json"))
        for name, text in steps:
            if current.get(name) != (new := digest(text.encode())):
                write_text(self.folder / name, text)
                current[name] = new
        self._written_spans = spans

    def _labels_text(self, drafts: Sequence[Draft]) -> str:
        parts = self.ledger.parts
        rows: list[list[object]] = [["video", "start", "end", *parts, "phase", "began_as"]]
        for name, piece in self.labels():
            named = [*[""] * len(parts), *piece.parts] if piece.is_phase else [*piece.parts, ""]
            rows.append([name, precise_clock(piece.start), precise_clock(piece.end), *named, piece.began_as])
        for draft in drafts:
            rows += [
                [draft.name, *map(precise_clock, span), *[UNKNOWN] * len(parts), "", ""]
                for span in draft.partly_labelled
            ]
        return csv_text(rows)

    def _vocabulary(self) -> str:
        used = (piece.parts for _, piece in self.labels() if not piece.is_phase and UNKNOWN not in piece.parts)
        return csv_text([self.ledger.parts, *dict.fromkeys([*self.ledger.classes, *sorted(used)])])

    def _operations(self, drafts: Sequence[Draft]) -> str:
        columns = list(dict.fromkeys(["patient", *(column for draft in drafts for column in draft.about)]))
        rows = [
            [each.name, file, *(each.about.get(name, "") for name in columns)] for each in drafts for file in each.files
        ]
        return csv_text([["operation", "file", *columns], *rows])


def _spans_text(spans: dict[str, Spans]) -> str:
    rows = [[name, *map(precise_clock, span)] for name, own in spans.items() for span in own]
    return csv_text([["video", "start", "end"], *rows])
