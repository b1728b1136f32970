"""One video's score table, and writing it."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tercet.files import write_json
from tercet.grids import write_numbers
from tercet.media.identity import Identity
from tercet.media.times import Spans
from tercet.outputs.base import Values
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
    damaged: Spans = ()
    """When the video is damaged, and so has no rows."""
    has_ids: bool = True
    """False for another tool's bare rows, which are numbered from 0 until labels say which frames they are."""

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
