"""One video's score table, and writing it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tercet.errors import counted
from tercet.files import write_json
from tercet.grids import write_numbers
from tercet.media.identity import Identity
from tercet.media.times import Spans
from tercet.outputs.base import Values
from tercet.predictions.card import Card
from tercet.results import Tabular, named_rows
from tercet.vocabulary import Vocabulary

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_PLOTTED = 15


@dataclass(frozen=True, eq=False, repr=False)
class Scores(Tabular):
    """A probability for each frame and class, in rising order of frame id."""

    video: str
    frames: np.ndarray
    probabilities: np.ndarray
    times: np.ndarray | None = None
    """Each frame's time, in seconds. None for another tool's file that has no times."""
    classes: tuple[str, ...] | None = None
    """The columns' names. None for another tool's file without them, whose columns follow the labels' order."""
    features: np.ndarray | None = None
    """The [frames, width] features, if they were asked for."""
    outside: Spans | None = None
    """The spans outside the body, as (start, end) in seconds. Their frames are scored like any others."""
    identity: Identity | None = None
    outputs: dict[str, Values] = field(default_factory=dict)
    """Whatever else the model gives, such as `phase` and `boxes`, with a row for each frame."""
    damaged: Spans = ()
    """The spans in which the video is damaged, and so has no rows."""
    has_ids: bool = True
    """Whether `frames` are real ids. Another tool's bare rows are numbered from 0 until labels give their frames."""
    card: Card | None = None
    fingerprint: str = ""
    """The source's content hash. With `card`, it lets scores in memory be checked as those in files are."""

    def __len__(self) -> int:
        return len(self.frames)

    def __repr__(self) -> str:
        return f"<Scores of {self.video}: {counted(len(self), 'frame')}, {self.probabilities.shape[1]} classes>"

    def records(self) -> dict[str, Any]:
        """Return the columns of the scores' CSV file, by name."""
        names = self.classes or map(str, range(self.probabilities.shape[1]))
        return {"frame": self.frames, "time_s": self.times} | dict(zip(names, self.probabilities.T, strict=True))

    def plot(self, axes: "Axes | None" = None) -> "Axes":
        """Plot the likeliest classes' probabilities over time."""
        best = np.argsort(-self.probabilities.max(axis=0), kind="stable")[:_PLOTTED].tolist()
        axes = named_rows([self.classes[n] if self.classes else str(n) for n in best], "Seconds", axes)
        step = self.times[-1] / self.frames[-1] if self.times is not None and self.frames[-1] else 1
        edges = np.union1d(self.frames, self.frames + 1)  # What lies between two frames is left blank.
        cells = np.full((len(best), len(edges) - 1), np.nan)
        cells[:, np.searchsorted(edges, self.frames)] = self.probabilities[:, best].T
        mesh = axes.pcolormesh(edges * step, np.arange(len(best) + 1) - 0.5, cells, vmin=0, vmax=1, cmap="Blues")
        axes.figure.colorbar(mesh, ax=axes, label="Probability")
        return axes


def write_csv(scores: Scores, path: Path) -> None:
    assert scores.times is not None and scores.classes is not None
    write_numbers(path, scores.frames, scores.times, scores.classes, scores.probabilities)


def write_challenge_json(scores: Scores, vocabulary: Vocabulary, path: Path) -> None:
    """Write scores as the challenge's JSON. Ids are positions in the vocabulary: for CholecT50, the challenge's own."""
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
