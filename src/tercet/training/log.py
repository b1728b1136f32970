"""A training run's metrics file and TensorBoard log."""

import math
from pathlib import Path

from tensorboardX import SummaryWriter

from tercet.files import write_text
from tercet.tables import csv_text

Metrics = dict[str, float]


def write_metrics(path: Path, rows: list[dict[str, object]] | list[Metrics]) -> None:
    columns = list(dict.fromkeys(name for row in rows for name in row))
    write_text(path, csv_text([columns, *([row.get(name, "") for name in columns] for row in rows)]))


class Log:
    """A log that appends each epoch's metrics to a history and, given a folder, writes them there."""

    def __init__(self, folder: Path | None, history: list[Metrics]) -> None:
        self.folder, self.history = folder, history
        # After a resume, TensorBoard drops what the killed run logged past its last checkpoint.
        self.board = folder and SummaryWriter(str(folder / "tensorboard"), purge_step=len(history) + 1)

    def add(self, metrics: Metrics) -> None:
        self.history.append({name: value for name, value in metrics.items() if not math.isnan(value)})
        if self.folder and self.board:
            write_metrics(self.folder / "metrics.csv", self.history)
            for name, value in self.history[-1].items():
                if name != "epoch":
                    self.board.add_scalar(name, value, len(self.history))
            self.board.flush()

    def close(self) -> None:
        if self.board:
            self.board.close()
