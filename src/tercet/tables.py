"""Tables with named columns, as people save them in CSV or Excel."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from tercet.errors import TercetError, listing
from tercet.files import read_text
from tercet.workbooks import NO_VALUE, Cells, read_workbook

SUFFIXES = (".csv", ".tsv", ".xlsx")
SEPARATORS = ";\t|,"
HEADER_WITHIN_ROWS = 50
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")
_END = "\N{SYMBOL FOR END OF TEXT}"
_SWALLOWED = re.compile(rf"\n(.{{0,1000}}[;\t|,] ?\d[\d:.]{{0,20}} ?[;\t|,] ?\d|{_END})")
"""Matches a later row's start and end times, or the end of the file, inside a cell: the sign of an unclosed quote."""

Row = tuple[str, dict[str, str]]
"""Where a row is, such as "row 5", and its cells by column name."""


@dataclass(frozen=True)
class Columns:
    """The columns that a reader wants."""

    required: Sequence[str]
    other_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Alternative headings for each column, required or not. They apply only if no column has the name itself."""
    given: Mapping[str, str] = field(default_factory=dict)
    """The headings that a user specified, by column name."""
    ignored: Collection[str] = ()

    def named(self, headings: Sequence[str]) -> list[str]:
        """Return the name of each column of a header row, or an empty string for one that is not to be read."""
        given = {column_name(heading): name for name, heading in self.given.items()}
        dropped = {*map(column_name, self.ignored), *(name for key, name in given.items() if key in headings)}
        names = [given.get(each, "" if each in dropped else each) for each in headings]
        for name, others in self.other_names.items():
            found = [place for place, each in enumerate(names) if each in others and headings[place] not in given]
            if name not in names and len(found) == 1:
                names[found[0]] = name
        return names


@dataclass(frozen=True)
class Sheet:
    """One sheet of a workbook, or all of a CSV file."""

    title: str | None
    cells: Cells
    headings: dict[str, str] = field(default_factory=dict)
    """The headings as written, by column name. It is empty if no row names all the required columns."""
    rows: list[Row] = field(default_factory=list)


def is_table(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def as_text(cell: str) -> str:
    """Guard users' text, so that a spreadsheet does not run it as a formula."""
    return "'" + cell if cell.startswith(_FORMULA_STARTS) else cell


def from_text(cell: str) -> str:
    """Undo `as_text`."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA_STARTS) else cell


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    """Format rows as CSV, with every string guarded by `as_text`."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerows([as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    return buffer.getvalue()


@lru_cache(4096)
def column_name(heading: str) -> str:
    """Normalise a heading to a column name: lower case, with underscores for spaces, and with no unit of time."""
    name = re.sub(r"[\s_-]+", "_", heading[:200].strip().casefold())
    name = re.sub(r"_?[(\[](s|sec|secs|seconds|[hms]+(:[hmsf.]+)+)[)\]]$", "", name).rstrip(".:_")
    return re.sub(r"^(start|end|stop|begin|from|to)_s$", r"\1", name)


class NoHeader(TercetError):
    """No row of a table names all the columns that are required."""

    def __init__(self, path: Path, missing: Sequence[str] = (), found: Sequence[str] = ()) -> None:
        super().__init__(path, missing, found)
        self.path, self.missing, self.found = path, missing, found

    def __str__(self) -> str:
        return (
            f"{self.path}: expected a header row with the columns {listing(self.missing)}; "
            f"found {listing(self.found, 20) or 'no text'}. Name the columns in a row above the data."
        )


def read_sheets(path: Path, columns: Columns, only: Collection[str] = ()) -> list[Sheet]:
    """Read each sheet that has any text, or `only` some, below the first row that names the required columns."""
    if path.suffix.lower() == ".xlsx":
        book, wanted = read_workbook(path), {title.casefold() for title in only}
        if absent := wanted - {title.casefold() for title in book}:
            raise TercetError(f"{path}: has no sheet named {listing(sorted(absent))}. It has {listing(book)}.")
        kept = [(title, cells) for title, cells in book.items() if title.casefold() in wanted or not only]
        kept = [(title, cells) for title, cells in kept if any(map(any, cells))]
        sheets = [_sheet(path, title, cells, columns, len(kept) > 1) for title, cells in kept]
    else:
        sheets = []
        for cells in _separated(path):
            if (sheet := _sheet(path, None, cells, columns, False)).headings:
                return [sheet]
            sheets.append(sheet)
    if not any(sheet.headings for sheet in sheets):

        def missing(row: list[str]) -> list[str]:
            names = columns.named([column_name(cell) for cell in row])
            return [name for name in columns.required if name not in names]

        rows = ([cell for cell in row if cell] for sheet in sheets for row in sheet.cells[:HEADER_WITHIN_ROWS])
        nearest = max(rows, key=lambda row: (-len(missing(row)), len(row)), default=[])
        raise NoHeader(path, missing(nearest), [cell[:60] for cell in nearest])
    return sheets


def read_table(path: Path, columns: Columns, *, strict: bool = False) -> list[Row]:
    """Return the non-empty rows of all sheets that have these columns.

    `strict` is for a table in which a missed row does harm. Every sheet with any text must then have the columns.
    """
    sheets = read_sheets(path, columns)
    for sheet in (sheet for sheet in sheets if strict and not sheet.headings):
        raise TercetError(
            f"{path}: the sheet '{sheet.title}' has no header row with the columns {listing(columns.required)}, so its "
            "rows would be missed. Give it that row, or delete it."
        )
    return [row for sheet in sheets for row in sheet.rows]


def _sheet(path: Path, title: str | None, cells: Cells, columns: Columns, is_one_of_several: bool) -> Sheet:
    for index, headings in enumerate(cells[:HEADER_WITHIN_ROWS]):
        if set(columns.required) <= set(header := columns.named([column_name(cell) for cell in headings])):
            written = {name: " ".join(cell.split()) for name, cell in zip(header, headings, strict=True) if name}
            place = f"sheet '{title}', row" if is_one_of_several else "row"
            wanted = {*columns.required, *columns.other_names}
            return Sheet(title, cells, written, list(_rows(path, place, header, wanted, cells, index)))
    return Sheet(title, cells)


def _rows(path: Path, place: str, header: list[str], wanted: set[str], rows: Cells, index: int) -> Iterator[Row]:
    named, is_text = [name for name in header if name], path.suffix.lower() != ".xlsx"
    if len(set(named)) < len(named):
        raise TercetError(f"{path}, {place} {index + 1}: a column is named twice ({listing(named)}). Keep one of each.")
    headings = [" ".join(cell.lower().split()) for cell in rows[index]]
    for number, raw in enumerate(rows[index:], start=index + 1):
        where = f"{place} {number}"
        if is_text and any(map(_SWALLOWED.search, raw)):
            raise TercetError(f"{path}, {where}: opens a quote that takes in the rows below. Close or remove it.")
        cells = [" ".join(cell.split()) for cell in raw]
        if not any(cells) or (cells[0].lower() == headings[0] and [cell.lower() for cell in cells] == headings):
            continue
        if is_text and any(cells[len(header) :]):
            raise TercetError(
                f"{path}, {where}: has {len(cells)} cells under {len(header)} column names. "
                "Put quotes around any cell that holds the separator, such as a decimal comma."
            )
        cells += [""] * (len(header) - len(cells))
        row = {name: from_text(cell) for name, cell in zip(header, cells, strict=False) if name}
        for name in [name for name, cell in row.items() if cell.startswith(NO_VALUE) and not is_text]:
            if name in wanted:
                raise TercetError(f"{path}, {where}: {row[name][1:]}.")
            row[name] = ""
        yield where, row


def _separated(path: Path) -> Iterator[Cells]:
    """Yield the file's rows once for each separator that it could be using."""
    text = read_text(path)
    for separator in [each for each in SEPARATORS if each in text] or [","]:
        reader = csv.reader(io.StringIO(f"{text}\n{_END}"), delimiter=separator, skipinitialspace=True)
        rows: Cells = []
        try:
            rows.extend(reader)
        except csv.Error as error:
            raise TercetError(
                f"{path}, row {len(rows) + 1}: cannot be read ({error}). Look for an unclosed quote."
            ) from None
        yield rows[:-1] if rows[-1] == [_END] else rows
