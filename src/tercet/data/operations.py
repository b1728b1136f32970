"""`operations.csv`: a neutral name for each operation, its files in playing order, and what else is known of it."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath

from tercet.data.names import clean, video_key
from tercet.errors import TercetError, listing
from tercet.files import child, children
from tercet.media.sources import FrameFolder, ListedRecording, Source
from tercet.tables import SUFFIXES, Columns, csv_text, read_table

PATIENT_HEADINGS = (
    *(f"{word}{ending}" for word in ("patient", "pat", "pt") for ending in ("id", "_id", "_no", "_number", "_name")),
    *("mrn", "medical_record_number", "nhs_number", "nhs_no", "hospital_number", "hospital_no", "pid", "subject_id"),
)
_COLUMNS = Columns(("operation", "file"), {"file": ("path", "filename", "file_name"), "patient": PATIENT_HEADINGS})
_FILE_NAME = re.compile(r"(?!\.|\w:)[^/\\\0-\x1f]+")
_LONGEST_NAME_BYTES = 200


@dataclass
class Listed:
    """One operation that is listed in `operations.csv`."""

    source: Source
    files: list[Path]
    about: dict[str, str] = field(default_factory=dict)
    """The operation's `patient`, and the user's own columns."""
    faults: list[str] = field(default_factory=list)
    """The reasons why this operation cannot be read. They do not affect the table's other operations."""


def table_file(root: Path, name: str) -> Path | None:
    """Return the folder's CSV, TSV or Excel table of this name, or None. Refuse more than one."""
    found = [path for path in children(root) if path.name.lower() in (name + suffix for suffix in SUFFIXES)]
    if len(found) > 1:
        raise TercetError(f"{root}: has both {listing(path.name for path in found)}. Keep the one that is current.")
    return found[0] if found else None


def operations_file(root: Path) -> Path | None:
    """Return the folder's table of operations, or None.

    An empty file does not count, since a shell's redirection creates it before the drafting command starts.
    """
    return table if (table := table_file(root, "operations")) and table.stat().st_size else None


def read_operations(table: Path) -> list[Listed]:
    """Read a table of operations. A file's path is absolute, or relative to the table's folder or its `videos/`."""
    operations: dict[str, Listed] = {}
    bases, used, wrong = [table.parent, *filter(None, [child(table.parent, "videos")])], dict[Path, str](), []
    for row, cells in read_table(table, _COLUMNS, strict=True):
        name, written = cells.pop("operation"), cells.pop("file")
        if not _FILE_NAME.fullmatch(name) or len(name.encode()) > _LONGEST_NAME_BYTES:
            wrong.append(f"{row}: expected an operation's name that can be a file's too; found '{name[:60]}'.")
            continue
        operation = operations.setdefault(video_key(name), Listed(ListedRecording(table, name, ()), []))
        if clean(operation.source.name) != clean(name):
            wrong.append(f"{row}: '{name}' and '{operation.source.name}' are one name to a label. Rename one of them.")
        if (path := _located(bases, written)) is None:
            operation.faults.append(f"{table}, {row}: there is no file '{written}'.")
        elif used.setdefault(path.resolve(), row) != row:
            wrong.append(f"{row}: lists the file of {used[path.resolve()]} again.")
        operation.files.append(path or table.parent / "a missing file")
        for column, value in cells.items():
            if value and clean(operation.about.setdefault(column, value)) != clean(value) and column == "patient":
                wrong.append(f"{row}: gives {name} another patient than an earlier row does.")
    if wrong or not operations:
        raise TercetError("\n".join(f"{table}, {each}" for each in wrong[:20]) or f"{table}: has no rows.")
    return [replace(each, source=_source(table, each.source.name, each.files)) for each in operations.values()]


def read_about(table: Path) -> dict[str, dict[str, str]]:
    """Read only each operation's further columns, keyed by `video_key`. The table need not list any files."""
    columns = Columns(("operation",), {"operation": ("video",), "patient": PATIENT_HEADINGS})
    about: dict[str, dict[str, str]] = defaultdict(dict)
    for _, cells in read_table(table, columns, strict=True):
        own = about[video_key(cells.pop("operation"))]
        own |= {column: cell for column, cell in cells.items() if cell and column not in own and column != "file"}
    return dict(about)


def _located(bases: Sequence[Path], written: str) -> Path | None:
    tries = (base / text for base in bases for text in (written, PureWindowsPath(written).as_posix()))
    # Unlike Path.exists, this also answers for a name that is too long to be a file's.
    return next((path for path in tries if written and os.path.exists(path)), None)  # noqa: PTH110


def _source(table: Path, name: str, files: list[Path]) -> Source:
    if not any(map(Path.is_dir, files)):
        return ListedRecording(table, name, tuple(files))
    if len(files) > 1 or not (frames := FrameFolder.scan(files[0])).files:
        raise TercetError(f"{table}: expected {name} to be one folder of numbered images, or videos with a row each.")
    return replace(frames, name=name, listed_in=table)


def draft(sources: Sequence[Source], root: Path) -> str:
    """Draft a table for the user to confirm. The videos of one folder become one operation, in natural order.

    Where all are in one folder, each is an operation.
    """

    def naturally(source: Source) -> list[str]:
        return [
            piece.zfill(20) if piece.isdecimal() else piece for piece in re.split(r"(\d+)", str(source.path).casefold())
        ]

    apart = len({source.path.parent for source in sources}) > 1
    groups: dict[Path, list[Path]] = defaultdict(list)
    for source in sorted(sources, key=naturally):
        groups[source.path.parent if apart and source.has_clock else source.path].append(source.path)
    digits = max(len(str(len(groups))), 3)
    rows = [
        [f"op{number:0{digits}}", path.relative_to(root).as_posix(), ""]
        for number, paths in enumerate(groups.values(), start=1)
        for path in paths
    ]
    return csv_text([["operation", "file", "patient"], *rows])
