"""The interval table: a row for each action, with its video, start and end."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tercet.data.actions import PART_HEADINGS, Action, named_action
from tercet.data.dataset import Dataset
from tercet.data.library import Library
from tercet.data.names import clean, near_duplicates, video_key
from tercet.data.notation import is_time
from tercet.data.operations import PATIENT_HEADINGS
from tercet.data.problems import Problem
from tercet.data.settings import DatasetSettings, lines_to_add, read_settings
from tercet.data.spans import SPAN_COLUMNS, Span, fitted_spans
from tercet.data.timed import timed_dataset
from tercet.errors import TercetError, listing
from tercet.tables import Columns, NoHeader, Row, Sheet, column_name, read_sheets
from tercet.vocabulary import PARTS

_OTHER_NAMES = {**SPAN_COLUMNS.other_names, **PART_HEADINGS, "patient": PATIENT_HEADINGS}
_NOT_OF_A_PATIENT = re.compile(
    r"surgeon|began_as|annotat|rater|label|review|note|comment|remark|confidence|fps|site|hospital$"
)


def read_intervals(root: Path, path: Path, library: Library, fps: float) -> Dataset:
    settings, problems = read_settings(root), list[Problem]()
    sheets = _sheets(path, settings, problems)
    rows = [row for sheet in sheets for row in sheet.rows]
    problems += dict.fromkeys(each for sheet in sheets for each in _column_problems(path, sheet.headings, settings))
    problems += [*_unlike_sheets(path, sheets), *_patient_columns(path, rows, library)]
    actions: list[Action] = []
    for span, cells in fitted_spans(path, rows, problems, library, settings):
        action = named_action(span, cells, settings, problems)
        about = {column: cell for column, cell in cells.items() if cell and column not in _OTHER_NAMES}
        actions += [replace(action, patient=cells.get("patient", ""), about=about)] if action else []
    problems += _repeated_sheets(actions, sheets)
    return timed_dataset(root, "interval table", actions, problems, library, settings, fps)


def _sheets(path: Path, settings: DatasetSettings, problems: list[Problem]) -> list[Sheet]:
    """Return the sheets that hold labels. A sheet with no video column labels the video that it is named after."""
    given = settings.columns
    columns = Columns(SPAN_COLUMNS.required, _OTHER_NAMES, given, settings.ignore)
    if path.suffix.lower() == ".xlsx" and "video" not in given:
        columns = replace(columns, required=("start", "end"))
    try:
        sheets = read_sheets(path, columns, settings.sheets)
    except NoHeader as error:
        lines = lines_to_add(columns=dict.fromkeys(error.missing, "ITS HEADING"))
        raise TercetError(f"{error} Or say which they are, and {lines}") from None
    read = [sheet for sheet in sheets if sheet.headings]
    for name in given.keys() - {name for sheet in read for name in sheet.headings}:
        raise TercetError(f"{path}: has no column '{given[name]}', which dataset.yaml gives as the {name}.")
    for sheet in sheets:
        if not sheet.headings:
            message = f"{path}: the sheet '{sheet.title}' has no row that names a start and an end, and is not read."
            timed = any(sum(map(is_time, row)) >= 2 for row in sheet.cells)
            advice = f" If it has no labels, {lines_to_add(sheets=[each.title for each in read])}"
            problems.append(Problem("error", message + advice) if timed else Problem("warning", message))
        elif "video" not in sheet.headings:
            for _, cells in sheet.rows:
                cells["video"] = sheet.title or ""
            message = f"{path}: the sheet '{sheet.title}' has no video column, so its title is taken for the video."
            problems.append(Problem("warning", message, kind="sheets that are named after their video"))
    return read


def _column_problems(path: Path, headings: dict[str, str], settings: DatasetSettings) -> Iterator[Problem]:
    labels = [*PARTS, "action", "phase"]
    if not set(labels) & headings.keys():
        raise TercetError(
            f"{path}: expected one or more of the columns {listing(labels)}; found {listing(headings.values(), 20)}. "
            f"Rename them, or {lines_to_add(columns=dict.fromkeys(PARTS, 'ITS HEADING'))}"
        )
    unsaid = {name: heading for name, heading in headings.items() if name not in settings.columns}
    if guessed := {name: heading for name, heading in unsaid.items() if not column_name(heading).startswith(name)}:
        yield Problem("warning", f"{path}: takes {listing(f'{h!r} for the {n}' for n, h in guessed.items())}.")
    # A misnamed column would silently merge classes, or let a patient onto both sides of a split.
    for name in (name for name in (*PARTS, "patient") if name not in headings):
        for column in sorted(headings.keys() - _OTHER_NAMES.keys()):
            if column in _OTHER_NAMES[name] or column.startswith(name) or near_duplicates([name, column]):
                message = (
                    f"{path}: has a column '{headings[column]}' and none named '{name}'. If it is the {name}, "
                    f"{lines_to_add(columns={name: headings[column]})}\n  If not, "
                    f"{lines_to_add(ignore=[headings[column]])}"
                )
                yield Problem("error", message)


def _unlike_sheets(path: Path, sheets: Sequence[Sheet]) -> Iterator[Problem]:
    """Report sheets whose part columns differ, since a part that a sheet lacks would count as absent in its actions."""
    named = {sheet.title: {"verb" if name == "action" else name for name in sheet.headings} for sheet in sheets}
    parts = {title: own & set(PARTS) for title, own in named.items() if own & set(PARTS)}
    for one, other in itertools.pairwise(parts):
        if lacking := sorted(parts[one] ^ parts[other]):
            message = f"{path}: of the sheets '{one}' and '{other}', only one has {listing(lacking)}. Make them agree."
            yield Problem("error", message, kind="sheets with other columns")


def _repeated_sheets(actions: Sequence[Action], sheets: Sequence[Sheet]) -> Iterator[Problem]:
    """Report an action that is on two sheets at the same time: a copy or a second rater's labels must not be added."""
    titles = {place: sheet.title for sheet in sheets for place, _ in sheet.rows}
    latest: dict[object, Span] = {}
    for action in sorted(actions, key=lambda each: each.span.start) if len(sheets) > 1 else []:
        span, key = action.span, (clean(action.span.video), *action.parts.items(), "" if action.parts else action.phase)
        if (last := latest.setdefault(key, span)).end > span.start and titles[last.row] != titles[span.row]:
            lines = lines_to_add(sheets=[sheet.title for sheet in sheets if sheet.title != titles[span.row]])
            yield Problem("error", f"{span.where}: repeats {last.row}. To read only some of the sheets, {lines}")
            return
        latest[key] = max(last, span, key=lambda each: each.end)


def _patient_columns(path: Path, rows: Sequence[Row], library: Library) -> Iterator[Problem]:
    """Warn about an unknown column that may be the patient: it has one value for each video, which some share."""
    if library.patients or any("patient" in cells for _, cells in rows):
        return
    values: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for _, cells in rows:
        for column in cells.keys() - _OTHER_NAMES.keys():
            values[column][cells["video"]] |= {cells[column]} - {""}
    for column, by_video in sorted(values.items()):
        own = list({video_key(video): min(each) for video, each in by_video.items() if each}.values())
        shared = (len(own) > 2) < len(set(own)) < len(own)
        if shared and all(len(each) < 2 for each in by_video.values()) and not _NOT_OF_A_PATIENT.search(column):
            message = (
                f"{path}: some videos share their '{column}'. If it is the patient, a split must keep them together, "
                f"so {lines_to_add(columns={'patient': column})}"
            )
            yield Problem("warning", message)
