"""The interval table: a row for each action, with its video, start and end."""

from pathlib import Path

from tercet.data.dataset import Dataset, Problem
from tercet.data.names import clean, near_duplicates
from tercet.data.spans import read_spans
from tercet.data.timeline import Action, parts_of, table_file, timed_dataset
from tercet.errors import TercetError, listing
from tercet.vocabulary import PARTS

_COLUMNS = (*PARTS, "patient")
_OTHER_NAMES = {"tool": "instrument", "action": "verb", "anatomy": "target", "tissue": "target", "organ": "target"}


def read_intervals(root: Path, fps: float) -> Dataset:
    path = table_file(root, "labels")
    assert path is not None
    problems: list[Problem] = []
    rows = read_spans(path, problems)
    if rows:
        problems += _column_problems(path, list(rows[0][1]))
    actions = []
    for span, cells in rows:
        if (parts := parts_of(cells)) or cells.get("phase"):
            actions.append(Action(span, parts, cells.get("patient", ""), clean(cells.get("phase", ""))))
        else:
            problems.append(
                Problem("error", f"{span.where}: names no action. To mark time as labelled, use spans.csv.")
            )
    dataset = timed_dataset(root, "interval table", actions, problems, fps)
    unknown = [video.name for video in dataset.videos if not video.patient]
    if 0 < len(unknown) < len(dataset.videos):
        problems.append(Problem("warning", f"{path}: gives no patient for {listing(unknown)}; each counts as its own."))
    return dataset


def _column_problems(path: Path, columns: list[str]) -> list[Problem]:
    """A misnamed column would silently merge classes, or let a patient onto both sides of a split."""
    if not {*PARTS, "phase"} & set(columns):
        raise TercetError(
            f"{path}: expected one or more of the columns {listing([*PARTS, 'phase'])}; found {listing(columns)}."
        )
    return [
        Problem("error", f"{path}: has a column '{column}' and none named '{name}'. Rename it to that, or remove it.")
        for name in _COLUMNS
        for column in columns
        if name not in columns
        and (_OTHER_NAMES.get(column) == name or column.startswith(name) or near_duplicates([name, column]))
    ]
