"""Tables as people save them: named columns from CSV or Excel, and grids of numbers."""

import csv
import datetime
import io
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tercet.errors import TercetError, listing
from tercet.files import atomic, read_text

_SEPARATORS = ";\t|,"
_HEADER_WITHIN_ROWS = 50
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")
_NUMBER_FIRST = re.compile(r'\s*"?\s*[-+]?\d[\d.]*(e[-+]?\d+)?\s*"?\s*([;\t|,]|\s[-+.\d])', re.IGNORECASE)
_END = "\N{SYMBOL FOR END OF TEXT}"
_SWALLOWED = re.compile(rf"\n(.*[;\t|,] *\d[\d:.]* *[;\t|,] *\d|{_END})")
"""In a cell: a line that has a start and an end, or the end of the file."""
_COLUMN_SYNONYMS = {"video_name": "video", "video_id": "video", "patient_id": "patient"}

Row = tuple[int, dict[str, str]]
"""A row's number, as a spreadsheet shows it, and its cells by column name."""


def as_text(cell: str) -> str:
    """Guard users' text, so that a spreadsheet does not run it as a formula."""
    return "'" + cell if cell.startswith(_FORMULA_STARTS) else cell


def from_text(cell: str) -> str:
    """Undo `as_text`."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA_STARTS) else cell


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    """Rows as CSV, with every string guarded by `as_text`."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerows([as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    return buffer.getvalue()


def read_table(path: Path, required: Sequence[str], *, strict: bool = False) -> list[Row]:
    """Read the non-empty rows under the first row that names all the required columns.

    `strict` is for a table in which a missed row does harm. Every sheet with any text must then have those columns,
    and a time cell that shows no seconds is read as it shows.
    """
    is_workbook = path.suffix.lower() == ".xlsx"
    readings = _sheets(path, strict) if is_workbook else _separated(path)
    nearest: set[str] = set()
    tables = []
    for sheet, rows in readings:
        for index, cells in enumerate(rows[:_HEADER_WITHIN_ROWS]):
            header = [_column_name(cell) for cell in cells]
            if set(required) <= set(header):
                tables.append(_under_header(path, header, rows, index))
                break
            nearest = max(nearest, set(header) - {""}, key=lambda names: (len(names & set(required)), len(names)))
        else:
            if strict and is_workbook and any(map(any, rows)):
                raise TercetError(
                    f"{path}: the sheet '{sheet}' has no header row with the columns {listing(required)}, so its rows "
                    "would be missed. Put all the rows on one sheet, and delete the others."
                )
    if not tables:
        raise TercetError(
            f"{path}: expected a header row with the columns {listing(required)}; "
            f"found {listing(sorted(nearest)) or 'no text'}. Name the columns in a row above the data."
        )
    filled = [table for table in tables if table]
    if len(filled) > 1 and is_workbook:
        raise TercetError(f"{path}: {len(filled)} sheets have these columns. Put all the rows on one sheet.")
    return filled[0] if filled else []


def _column_name(cell: str) -> str:
    name = re.sub(r"[\s_-]+", "_", re.sub(r"\s*[(\[](s|sec|seconds)[)\]]$", "", cell.strip().casefold()))
    name = re.sub(r"^(start|end)(_time)?(_s)?$", r"\1", name)
    return _COLUMN_SYNONYMS.get(name, name)


def _under_header(path: Path, header: list[str], rows: list[list[str]], index: int) -> list[Row]:
    named = [name for name in header if name]
    if len(set(named)) < len(named):
        raise TercetError(f"{path}, row {index + 1}: a column is named twice ({listing(named)}). Keep one of each.")
    table = []
    for number, raw in enumerate(rows[index + 1 :], start=index + 2):
        if path.suffix.lower() != ".xlsx" and any(map(_SWALLOWED.search, raw)):
            raise TercetError(f"{path}, row {number}: opens a quote that takes in the rows below. Close or remove it.")
        cells = [" ".join(cell.split()) for cell in raw]
        if not any(cells) or (cells[0].lower() == header[0] and [_column_name(cell) for cell in cells] == header):
            continue
        if any(cells[len(header) :]):
            raise TercetError(
                f"{path}, row {number}: has {len(cells)} cells under {len(header)} column names. "
                "Put quotes around any cell that holds the separator, such as a decimal comma."
            )
        cells += [""] * (len(header) - len(cells))
        table.append((number, {name: from_text(cell) for name, cell in zip(header, cells, strict=False) if name}))
    return table


def _separated(path: Path) -> Iterator[tuple[str, list[list[str]]]]:
    """The file's rows under each separator that it could be using."""
    text = read_text(path)
    for separator in [each for each in _SEPARATORS if each in text] or [","]:
        try:
            rows = list(csv.reader(io.StringIO(f"{text}\n{_END}"), delimiter=separator, skipinitialspace=True))
            yield separator, rows[:-1] if rows[-1] == [_END] else rows
        except csv.Error as error:
            raise TercetError(f"{path}: not a readable table ({error}). Look for an unclosed quote.") from None


def _sheets(path: Path, as_shown: bool) -> Iterator[tuple[str, list[list[str]]]]:
    import openpyxl

    try:
        book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError):
        raise TercetError(f"{path}: not an Excel workbook. Save it again as .xlsx or as CSV.") from None
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # Some programs write a wrong size, which would cut rows off.
        yield sheet.title, [[_cell_text(cell, as_shown) for cell in row] for row in sheet.iter_rows()]


def _cell_text(cell: Any, as_shown: bool) -> str:
    value = cell.value
    if as_shown and isinstance(value, datetime.time) and "s" not in cell.number_format.lower():
        return f"{value.hour}:{value.minute:02}"  # Typed as 0:30, which Excel takes for half an hour.
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(value.total_seconds(), 60)
        return f"{int(minutes // 60)}:{int(minutes % 60):02}:{seconds:09.6f}"
    return "" if value is None else str(value)


def read_numbers(path: Path) -> tuple[list[str] | None, np.ndarray]:
    """Read a grid of numbers, and its header if a line above it has a `frame` column."""
    lines = [line for line in read_text(path).split("\n") if line.strip(' \t;,|"')]
    first = next((index for index, line in enumerate(lines) if _NUMBER_FIRST.match(line)), None)
    if first is None:
        raise TercetError(f"{path}: expected lines that hold a frame id and then one number per class; found none.")
    separator = next((each for each in _SEPARATORS if each in lines[first]), None)
    header = None
    for cells in csv.reader(lines[:first], delimiter=separator or " ", skipinitialspace=True):
        if "frame" in (cell.strip().casefold() for cell in cells):
            header = [from_text(cell.strip()) for cell in cells]
            while not header[-1]:
                header.pop()
    body = [line.replace('"', "").rstrip(f" {separator or ''}") for line in lines[first:]]
    if separator != ",":
        body = [line.replace(",", ".") for line in body]
    try:
        grid = np.loadtxt(body, delimiter=separator, ndmin=2, comments=None)
    except ValueError as error:
        cause = str(error).split("; use")[0].rstrip(".")
        raise TercetError(f"{path}: expected rows of numbers, all of one length. Below any header: {cause}.") from None
    if header and len(header) != grid.shape[1]:
        raise TercetError(f"{path}: the header names {len(header)} columns, but the rows have {grid.shape[1]}.")
    return header, grid


def write_numbers(path: Path, frames: np.ndarray, times: np.ndarray, names: Sequence[str], values: np.ndarray) -> None:
    """A row for each frame, with its id, its time and a value for each name."""
    with atomic(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        file.write(csv_text([["frame", "time_s", *names]]))
        line = "%d,%.10g" + ",%.7g" * len(names) + "\n"
        for frame, time, row in zip(frames, times, values, strict=True):
            file.write(line % (frame, time, *row.tolist()))


def frame_ids(path: Path, values: np.ndarray) -> np.ndarray:
    """A column of frame ids as integers, refusing fractions, negatives and repeats."""
    wrong = values[~((values >= 0) & (values < 2**40) & (values == np.floor(values)))]
    if len(wrong):
        raise TercetError(f"{path}: expected frame ids that are whole numbers from 0; found {listing(wrong, 3)}.")
    ids = values.astype(np.int64)
    unique, counts = np.unique(ids, return_counts=True)
    if len(unique) < len(ids):
        raise TercetError(f"{path}: frame {listing(unique[counts > 1], 3)} appears twice. Keep one row per frame.")
    return ids
