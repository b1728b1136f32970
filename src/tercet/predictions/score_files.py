"""Reading scores: Tercet's CSV, other tools' tables and arrays, and the challenge's JSON."""

import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from tercet.data.names import clean
from tercet.errors import TercetError, listing
from tercet.files import read_json, read_text
from tercet.grids import FRAME_COLUMNS, VIDEO_COLUMNS, Grid, frame_ids, grid_of, read_grid
from tercet.predictions.scores import Scores

SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".npy")
_ENDINGS = re.compile(
    r"([-_. ](recognition|pred|preds|predictions?|scores?|probs?|probabilities|logits|triplets?|ivt))+$", re.IGNORECASE
)
_OPENING = 2**20
"""How many characters at the start of a table are searched for its header."""


def video_of(path: Path) -> str:
    """Return the video that a file is named after, without any ending of an array's name that says what it holds."""
    return _ENDINGS.sub("", path.stem) if path.suffix.lower() == ".npy" else path.stem


def read_scores(path: Path) -> Scores:
    """Read a file that scores one video."""
    if path.suffix.lower() == ".json":
        values = _challenge_grid(path)
        return _scores(path, path.stem, values[:, 0], values[:, 1:])
    if path.suffix.lower() == ".npy":
        values = _array(path)
        return _scores(
            path, video_of(path), *((values[:, 0], values[:, 1:]) if _are_ids(values[:, 0]) else (None, values))
        )
    ids, times, values, names = _columns(read_grid(path))
    return _scores(path, path.stem, ids, values, times, names)


def read_videos(path: Path) -> dict[str, Scores] | None:
    """Read each video's scores from a table with a column that names videos. Return None for any other file."""
    column = None
    if path.suffix.lower() not in (".json", ".npy"):
        with suppress(TercetError):  # It is said when the file is needed.
            opening = grid_of(path, read_text(path)[:_OPENING])
            # A table of labels or segments may lie beside the scores.
            column = opening.column(VIDEO_COLUMNS) if opening.column(["start"]) is None else None
    if column is None:
        return None
    grid = read_grid(path)
    (ids, times, values, names), videos = _columns(grid), grid.texts(column)
    order = np.argsort(videos, kind="stable")
    found = {}
    for rows in np.split(order, np.flatnonzero(videos[order[1:]] != videos[order[:-1]]) + 1):
        if not (video := re.split(r"[/\\]", str(videos[rows[0]]))[-1].strip(". ")) or video in found:
            raise TercetError(f"{path}: expected a video's own name in every row; found '{videos[rows[0]]}'.")
        own_ids, own_times = (None if each is None else each[rows] for each in (ids, times))
        found[video] = _scores(path, video, own_ids, values[rows], own_times, names)
    return found


def _are_ids(column: np.ndarray) -> bool:
    """Return whether a table's first column, which no name explains, holds frame ids and not a class's scores."""
    whole = ((column >= 0) & (column == np.floor(column))).all()
    return bool(whole and (column.max() > 1 or len(np.unique(column)) == len(column)))


def _columns(grid: Grid) -> tuple[np.ndarray | None, np.ndarray | None, np.ndarray, tuple[str, ...] | None]:
    """Return a table's frame ids, times, other numbers, and the names of those. Columns of text are skipped."""
    if grid.header is None:
        values = grid.numbers()
        return (values[:, 0], None, values[:, 1:], None) if _are_ids(values[:, 0]) else (None, None, values, None)
    names = [clean(name) for name in grid.header]
    if len(set(names)) < len(names):
        raise TercetError(f"{grid.path}: a column is named twice. Keep one of each.")
    video, frame = grid.column(VIDEO_COLUMNS), grid.column(FRAME_COLUMNS)
    read = [column for column in range(len(names)) if column == frame or (column != video and grid.has_numbers(column))]
    if not read:
        raise TercetError(f"{grid.path}: expected a column of scores for each class; found only text.")
    table = dict(zip(read, grid.numbers(read if len(read) < len(names) else None).T, strict=True))
    time = next((table.pop(n) for n in read if re.fullmatch(r"time[ _(]*(s\)?)?", names[n])), None)
    index = table.pop(0) if 0 in table and not names[0] else None  # As pandas writes it.
    if frame is not None:
        ids = table.pop(frame)
    elif index is not None:
        ids = None if video is not None or np.array_equal(index, np.arange(len(index))) else index
    else:
        ids = table.pop(0) if 0 in table and _are_ids(table[0]) and not names[0].isdecimal() else None
    if not table:
        raise TercetError(f"{grid.path}: expected a column of scores for each class; found {listing(names)}.")
    return ids, time, np.stack(list(table.values())).T, tuple(names[column] for column in table)


def _scores(
    path: Path,
    video: str,
    ids: np.ndarray | None,
    values: np.ndarray,
    times: np.ndarray | None = None,
    names: tuple[str, ...] | None = None,
) -> Scores:
    frames = np.arange(len(values)) if ids is None else frame_ids(path, ids)
    if (broken := ~np.isfinite(values).all(axis=1) | ~np.isfinite(frames if times is None else times)).any():
        raise TercetError(
            f"{path}: expected finite numbers, but frame {listing(frames[broken], 3)} has NaN or infinity."
        )
    if not values.size:
        raise TercetError(f"{path}: expected a frame id and then one number per class; found no scores.")
    order = slice(None) if (np.diff(frames) > 0).all() else np.argsort(frames)
    return Scores(
        video, frames[order], values[order], None if times is None else times[order], names, has_ids=ids is not None
    )


def _array(path: Path) -> np.ndarray:
    try:
        values = np.load(path, mmap_mode="r", allow_pickle=False)  # Mapped, so that a false header claims no memory.
    except Exception:  # NumPy passes on whatever parsing the header raises.
        values = None
    if not isinstance(values, np.ndarray) or values.ndim != 2 or not values.size or values.dtype.kind not in "biuf":
        raise TercetError(
            f"{path}: expected a NumPy array of numbers, with a row for each frame and a column per class."
        )
    return np.array(values, float)


def _challenge_grid(path: Path) -> np.ndarray:
    content = read_json(path)
    try:
        rows = [np.append(float(frame), np.ravel(entry["recognition"])) for frame, entry in content.items()]
        return np.stack(rows).astype(float)
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
        raise TercetError(
            f'{path}: expected the challenge\'s JSON, {{frame id: {{"recognition": [one score per class]}}}}, '
            "with the same number of scores in every frame."
        ) from None
