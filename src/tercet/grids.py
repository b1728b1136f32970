"""Tables of numbers with a row for each frame: scores, flags and phases."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from tercet.errors import TercetError, listing
from tercet.files import atomic, read_text
from tercet.tables import HEADER_WITHIN_ROWS, SEPARATORS, column_name, csv_text, from_text

FRAME_COLUMNS = ("frame", "frame_id", "frame_idx", "frame_index", "frame_number", "frame_no", "frameid")
VIDEO_COLUMNS = ("video", "video_id", "video_name", "vid")
_WORTH_ARROW = 100_000
"""The length in characters from which a table is read with Arrow. A shorter one does not repay importing it."""
_NUMBER = re.compile(r"[-+]?(\d*+[.,]?\d*+(e[-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
_NUMBER_FIRST = re.compile(r'[\s"]*+[-+]?\d[\d.]*+(e[-+]?\d+)?(\s+[-+.\d]|[ "]*+([;\t|,]|$))', re.IGNORECASE)


@dataclass(frozen=True)
class Grid:
    path: Path
    header: list[str] | None
    body: str = field(repr=False)
    """The file's text below the header."""
    separator: str | None

    @cached_property
    def lines(self) -> list[str]:
        return [_tidied(line, self.separator) for _, line in _lines(self.body)]

    @cached_property
    def _first_rows(self) -> list[list[str]]:
        return [
            _cells(_tidied(line, self.separator), self.separator) for _, line in itertools.islice(_lines(self.body), 5)
        ]

    def column(self, names: Sequence[str]) -> int | None:
        """Return the index of the column with the first of these names that the header has, or None."""
        own = [column_name(heading) for heading in self.header or []]
        return next((own.index(name) for name in names if name in own), None)

    def numbers(self, columns: Sequence[int] | None = None) -> np.ndarray:
        """Return the values of these columns, or of all, as a [rows, columns] float array."""
        if columns is None and (values := self._plain_numbers()) is not None:
            return values
        lines = self.lines if self.separator == "," else [line.replace(",", ".") for line in self.lines]
        return self._read(lines, float, columns)

    def _plain_numbers(self) -> np.ndarray | None:
        """Read a large table of plain numbers with Arrow, or return None if it is small or irregular.

        Arrow is several times as fast as NumPy, and can read tables on many threads at once.
        """
        if not (self.header and self.separator) or len(self.body) < _WORTH_ARROW:
            return None
        import pyarrow.csv

        names = list(map(str, range(len(self.header))))
        try:
            table = pyarrow.csv.read_csv(
                pyarrow.py_buffer(self.body.encode()),
                pyarrow.csv.ReadOptions(use_threads=False, block_size=2**24, column_names=names),
                pyarrow.csv.ParseOptions(delimiter=self.separator, quote_char=False),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, "float64"), null_values=[]),
            )
        except pyarrow.ArrowInvalid:  # A table that a person saved may be irregular, so NumPy reads it.
            return None
        return np.concatenate([batch.to_tensor(row_major=False).to_numpy() for batch in table.to_batches()])

    def has_numbers(self, column: int) -> bool:
        """Return whether a column holds numbers, judging by its first rows."""
        cells = ("".join(row[column : column + 1]).strip() for row in self._first_rows)
        return any(cell and _NUMBER.fullmatch(cell) for cell in cells)

    def texts(self, column: int) -> np.ndarray:
        return np.strings.strip(self._read(self.lines, object, [column])[:, 0].astype(np.dtypes.StringDType()))

    def _read(self, lines: list[str], kind: type, columns: Sequence[int] | None) -> np.ndarray:
        try:
            grid: np.ndarray = np.loadtxt(lines, kind, None, self.separator, usecols=columns, ndmin=2, quotechar='"')
        except ValueError as error:
            cause = str(error).split("; use")[0].rstrip(".")
            raise TercetError(
                f"{self.path}: expected rows of numbers, all of one length. Below any header: {cause}."
            ) from None
        if len(grid) < len(lines):
            raise TercetError(f"{self.path}: opens a quote that takes in the rows below. Close or remove it.")
        # Where only some columns are read, a row with a cell too many would shift them unnoticed.
        widths = {grid.shape[1]} if columns is None else {len(_cells(line, self.separator)) for line in lines}
        if self.header and (other := widths - {len(self.header)}):
            raise TercetError(f"{self.path}: the header names {len(self.header)} columns, but a row has {min(other)}.")
        return grid


def _cells(line: str, separator: str | None) -> list[str]:
    if '"' not in line:
        return line.split(separator)
    try:
        return next(csv.reader([line], delimiter=separator or " ", skipinitialspace=True))
    except csv.Error:
        return [line]


def _separator(line: str) -> str | None:
    return next((each for each in SEPARATORS if each in re.sub(r'"[^"]*"', "", line)), None)


def _headings(line: str, separator: str | None) -> list[str]:
    return [from_text(cell.strip()) for cell in _cells(line.rstrip(f" {separator or ''}"), separator)]


def read_grid(path: Path) -> Grid:
    return grid_of(path, read_text(path))


def grid_of(path: Path, text: str) -> Grid:
    """Parse a table's text, and find its header if it has one.

    The header is a line that names a frame or video column, a line that numbers the columns from 0, or else the line
    above the numbers if it has as many cells.
    """
    lines = list(itertools.islice(_lines(text), HEADER_WITHIN_ROWS + 2))
    for number, (start, line) in enumerate(lines[: HEADER_WITHIN_ROWS + 1]):
        separator = _separator(line)
        own, above = (_headings(each, separator) for each in (line, lines[number - 1][1] if number else ""))
        if len(above) > 1 and {*FRAME_COLUMNS, *VIDEO_COLUMNS} & set(map(column_name, above)):
            if any(cell and _NUMBER.fullmatch(cell) for cell in own):
                return Grid(path, above, text[start:], separator)
        elif len(own) > 2 and own == list(map(str, range(len(own)))) and lines[number + 1 :]:  # Numbered, with no ids.
            return Grid(path, own, text[lines[number + 1][0] :], separator)
        elif _NUMBER_FIRST.match(line):
            is_header = len(above) == len(own) > 1 and all(above[1:])
            return Grid(path, above if is_header else None, text[start:], separator)
    raise TercetError(f"{path}: expected lines that hold a frame id and then one number per class; found none.")


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield the offset and text of each line that is not empty."""
    return ((line.start(), line[0]) for line in re.finditer(".+", text) if line[0].strip(' \t;,|"'))


def _tidied(line: str, separator: str | None) -> str:
    line = line.rstrip(f" {separator or ''}")
    # NumPy takes a quote for one only at the very edge of a cell.
    return '"'.join(piece.strip(" ") for piece in line.split('"')) if separator and '"' in line else line


def write_numbers(path: Path, frames: np.ndarray, times: np.ndarray, names: Sequence[str], values: np.ndarray) -> None:
    """Write a CSV file with a row for each frame: its id, its time and a value for each name."""
    with atomic(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        file.write(csv_text([["frame", "time_s", *names]]))
        line = "%d,%.10g" + ",%.7g" * len(names) + "\n"
        for frame, time, row in zip(frames, times, values, strict=True):
            file.write(line % (frame, time, *row.tolist()))


def frame_ids(path: Path, values: np.ndarray) -> np.ndarray:
    """Convert a column of frame ids to integers, refusing fractions, negatives and repeats."""
    wrong = values[~((values >= 0) & (values < 2**40) & (values == np.floor(values)))]
    if len(wrong):
        raise TercetError(f"{path}: expected frame ids that are whole numbers from 0; found {listing(wrong, 3)}.")
    ids = values.astype(np.int64)
    unique, counts = np.unique(ids, return_counts=True)
    if len(unique) < len(ids):
        raise TercetError(f"{path}: frame {listing(unique[counts > 1], 3)} appears twice. Keep one row per frame.")
    return ids
