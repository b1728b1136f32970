"""One video's score table, and its files."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tercet.data.names import clean
from tercet.errors import TercetError, listing
from tercet.files import read_json, write_json
from tercet.media.identity import Identity
from tercet.media.times import Spans
from tercet.outputs.base import Values
from tercet.tables import frame_ids, read_numbers, write_numbers
from tercet.vocabulary import Vocabulary


@dataclass(frozen=True, eq=False)
class Scores:
    """A probability for each frame and class, in rising order of frame id."""

    video: str
    frames: np.ndarray
    probabilities: np.ndarray
    times: np.ndarray | None = None
    """Seconds. Other tools' files have none."""
    classes: tuple[str, ...] | None = None
    """The columns' names. Other tools' files have none, and follow the labels' order."""
    features: np.ndarray | None = None
    """[frames, width], if they were asked for."""
    outside: Spans | None = None
    """When the video is outside the body, as (start, end) in seconds. These frames are scored like any others."""
    identity: Identity | None = None
    outputs: dict[str, Values] = field(default_factory=dict)
    """Whatever else the model gives, such as `phase` and `boxes`, with a row for each frame."""

    def __len__(self) -> int:
        return len(self.frames)


def write_csv(scores: Scores, path: Path) -> None:
    assert scores.times is not None and scores.classes is not None
    write_numbers(path, scores.frames, scores.times, scores.classes, scores.probabilities)


def write_challenge_json(scores: Scores, vocabulary: Vocabulary, path: Path) -> None:
    """Its ids are positions in the model's vocabulary, which for CholecT50's are the challenge's."""
    instruments, boxes = vocabulary.part(vocabulary.parts[0]).of_triplet.tolist(), scores.outputs.get("boxes")

    def entry(row: int) -> dict[str, list]:
        return {
            "recognition": [float(f"{p:.7g}") for p in scores.probabilities[row].tolist()],
            "detection": [
                {"triplet": int(triplet), "instrument": [instruments[int(triplet)], *(round(each, 5) for each in rest)]}
                for triplet, *rest in (boxes.rows[row].tolist() if boxes else [])
                if rest[0]
            ],
        }

    write_json(path, {frame: entry(row) for row, frame in enumerate(scores.frames.tolist())})


def read_scores(path: Path) -> Scores:
    """Read Tercet's CSV, a headerless table of frame id and scores, or the challenge's JSON."""
    header, grid = (None, _challenge_grid(path)) if path.suffix.lower() == ".json" else read_numbers(path)
    names = [clean(name) for name in header or []]
    frame_column = names.index("frame") if names else 0
    time_column = next((n for n, name in enumerate(names) if re.fullmatch(r"time[ _(]*(s\)?)?", name)), None)
    columns = [column for column in range(grid.shape[1]) if column not in (frame_column, time_column)]
    if len(set(names)) < len(names):
        raise TercetError(f"{path}: a column is named twice. Keep one of each.")
    frames = frame_ids(path, grid[:, frame_column])
    if (broken := ~np.isfinite(grid).all(axis=1)).any():
        raise TercetError(
            f"{path}: expected finite numbers, but frame {listing(frames[broken], 3)} has NaN or infinity."
        )
    order = np.argsort(frames)
    return Scores(
        path.stem,
        frames[order],
        grid[order][:, columns],
        None if time_column is None else grid[order, time_column],
        tuple(names[column] for column in columns) if names else None,
    )


def _challenge_grid(path: Path) -> np.ndarray:
    content = read_json(path)
    try:
        rows = [np.append(float(frame), np.ravel(entry["recognition"])) for frame, entry in content.items()]
        return np.stack(rows).astype(float)
    except (AttributeError, KeyError, TypeError, ValueError):
        raise TercetError(
            f'{path}: expected the challenge\'s JSON, {{frame id: {{"recognition": [one score per class]}}}}, '
            "with the same number of scores in every frame."
        ) from None
