"""Excel workbooks as rows of text, the way their cells look to the person who typed them."""

import datetime
import io
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

from tercet.errors import TercetError

Cells = list[list[str]]
NO_VALUE = "\0"
"""The prefix of a cell that has a formula or an error in place of a value. The rest says which cell, and why."""
_MOST_BYTES, _MOST_CELLS = 2**28, 20_000_000
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell [^>]*ref="([A-Z]{1,3}\d+:[A-Z]{1,3}\d+)"')
_FORMULA = re.compile(rb"<(?:\w+:)?f[ >/]")


def read_workbook(path: Path) -> dict[str, Cells]:
    """Read each sheet's cells as text, keyed by the sheet's title."""
    content = path.read_bytes()
    try:
        with warnings.catch_warnings(action="ignore"):  # It warns of styles and drop-down lists, which are not read.
            return _sheets(path, content)
    except TercetError:
        raise
    except Exception:  # openpyxl passes on whatever its ZIP, XML and type checks raise.
        raise TercetError(f"{path}: is damaged, or not an Excel workbook. Save it again as .xlsx or as CSV.") from None


def _sheets(path: Path, content: bytes) -> dict[str, Cells]:
    import openpyxl
    from openpyxl.utils import range_boundaries

    archive = zipfile.ZipFile(io.BytesIO(content))
    if sum(each.file_size for each in archive.infolist() if each.filename.endswith(".xml")) > _MOST_BYTES:
        raise TercetError(f"{path}: holds over 256 MiB of cells. Save its table as CSV.")
    # A program that cannot calculate asks Excel to, and some put 0 for each result meanwhile.
    calculated = b'fullCalcOnLoad="1"' not in archive.read("xl/workbook.xml")
    values, formulas = (
        openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=only) for only in (True, False)
    )
    sheets, left = dict[str, Cells](), _MOST_CELLS
    for sheet, twin in zip(values.worksheets, formulas.worksheets, strict=True):
        with sheet._get_source() as source:  # The read-only mode gives merged cells no other way.
            xml = source.read()
        for each in (sheet, twin):
            each.reset_dimensions()  # Some programs write a wrong size, which would cut rows off.
        written = twin.iter_rows() if _FORMULA.search(xml) else None
        rows = sheets[sheet.title] = []
        for row in sheet.iter_rows():
            if (left := left - max(len(row), 10)) < 0:
                raise TercetError(f"{path}: has over {_MOST_CELLS:,} cells. Save its table as CSV.")
            rows.append([_text(*pair, calculated) for pair in zip(row, next(written) if written else row, strict=True)])
        for merged in _MERGED.findall(xml):
            column, first, _, last = range_boundaries(merged.decode())
            for below in filter(any, rows[first:last]):
                below += [""] * (column - len(below))
                below[column - 1] = "".join(rows[first - 1][column - 1 : column])
    return sheets


def _text(cell: Any, written: Any, calculated: bool) -> str:
    value = cell.value
    if written.data_type == "f" and cell.data_type == "n" and (value is None or (value == 0 and not calculated)):
        return f"{NO_VALUE}cell {written.coordinate} has a formula and no result. Open it in Excel, and save it"
    if cell.data_type == "e":
        return f"{NO_VALUE}cell {cell.coordinate} shows {value}. Mend it"
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    if isinstance(value, datetime.timedelta) and value.days >= 0:
        minutes, seconds = divmod(value.total_seconds(), 60)
        shown = f"{int(minutes // 60)}:{int(minutes % 60):02}"
        # Excel takes a typed 1:30 for an hour and a half. Only the cell's format tells that no seconds were typed.
        if not seconds and "s" not in cell.number_format.lower():
            return shown
        return f"{shown}:{seconds:09.6f}".rstrip("0").rstrip(".")
    return "" if value is None else str(value)
