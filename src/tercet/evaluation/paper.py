"""A paper's table: each run's mean and deviation over its folds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tercet.data.dataset import Dataset
from tercet.errors import TercetError, counted
from tercet.evaluation import layout
from tercet.evaluation.evaluate import evaluate, over_folds
from tercet.evaluation.protocols import protocol_named
from tercet.files import PathLike, as_path, read_versioned
from tercet.results import Tabular
from tercet.vocabulary import COMPONENTS


@dataclass(frozen=True, repr=False)
class PaperTable(Tabular):
    protocol: str
    folds: int
    runs: dict[str, dict[str, tuple[float, float | None]]]
    """Each AP's mean and sample standard deviation over folds, by run and then by component."""

    def __repr__(self) -> str:
        return f"<Table of {counted(len(self.runs), 'run')} over {counted(self.folds, 'fold')}>"

    def records(self) -> list[dict[str, Any]]:
        figures = ((name, key, *each) for name, own in self.runs.items() for key, each in own.items())
        return [dict(zip(("run", "component", "ap", "deviation"), each, strict=True)) for each in figures]

    def _rows(self) -> layout.Rows:
        heading = f"AP (%), {self.protocol} protocol, {counted(self.folds, 'fold')}"
        cells = {name: [layout.figure(*own.get(key, (None,))) for key in COMPONENTS] for name, own in self.runs.items()}
        return [[heading, *layout.HEADINGS], *([name, *own] for name, own in cells.items())]

    def markdown(self) -> str:
        return layout.markdown(self._rows())

    def latex(self) -> str:
        return layout.latex(self._rows())


def table(
    runs: PathLike | Sequence[PathLike] | Mapping[str, PathLike],
    *,
    protocol: str = "official",
    labels: PathLike | Dataset | None = None,
) -> PaperTable:
    """Tabulate the AP of finished runs, which must have the same test videos. As text, a run may be NAME=RUN.

    The figures are those that each run recorded, unless there is another `protocol`, or `labels` to score it on.
    """
    rules, named = protocol_named(protocol), _named(runs)
    records = {name: read_versioned(path / "run.json", "tercet-run", 2) for name, path in named.items()}
    tests = {name: [sorted(fold["test"]) for fold in record["split"] or []] for name, record in records.items()}
    first, figures = next(iter(named)), {}
    for name, record in records.items():
        scored = {number: fold["mean_ap"] for number, fold in record["folds"].items() if fold.get("mean_ap")}
        if not scored or len(scored) < len(tests[name]):
            count = f"{len(scored)} of its {counted(len(tests[name]), 'fold')}" if tests[name] else "no test videos"
            raise TercetError(f"{named[name]}: has scores for {count}. Train it to the end, with --split.")
        if tests[name] != tests[first]:
            raise TercetError(f"{named[first]} and {named[name]} have other test videos, so they share no table.")
        for number in scored if labels or rules.name != "official" else ():
            folder = named[name] / (f"fold-{number}" if len(scored) > 1 else "") / "predictions"
            scored[number] = evaluate(folder, labels or record["data"], protocol=protocol).mean_ap
        figures[name] = over_folds(list(scored.values()))
    return PaperTable(rules.name, len(tests[first]), figures)


def _named(runs: Any) -> dict[str, Path]:
    if isinstance(runs, Mapping):
        pairs = [(str(name), as_path(run, "a run")) for name, run in runs.items()]
    else:
        pairs = []
        for path in map(as_path, runs if isinstance(runs, list | tuple) else [runs]):
            name, equals, rest = str(path).partition("=")
            pairs.append((name, Path(rest)) if equals and not path.exists() else (path.absolute().name, path))
    if not pairs or len(dict(pairs)) < len(pairs):
        raise TercetError("Expected one run or more, each with a name of its own. Name them as NAME=RUN.")
    return dict(pairs)
