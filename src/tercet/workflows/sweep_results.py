"""A sweep's results: each point's figures, their spread, and its paired difference from the first point."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tercet.evaluation.evaluate import mean_and_deviation
from tercet.evaluation.layout import HEADINGS, Rows, figure, markdown
from tercet.evaluation.uncertainty import interval
from tercet.files import write_text
from tercet.reports import plots
from tercet.tables import csv_text
from tercet.vocabulary import COMPONENTS

GROUPS = "head", "tail"


@dataclass(frozen=True)
class Outcome:
    """The result of one fold of one run in a sweep."""

    point: str
    seed: int
    fold: int
    mean_ap: dict[str, float | None]
    similarity: float | None
    run: Path
    group_ap: dict[str, float | None] = field(default_factory=dict)
    """The triplet AP of the `head` classes and of the `tail` classes."""

    @property
    def figures(self) -> dict[str, float | None]:
        return self.mean_ap | {"similarity": self.similarity} | dict.fromkeys(GROUPS) | self.group_ap


@dataclass(frozen=True)
class Sweep:
    folder: Path
    outcomes: list[Outcome]

    @property
    def _over(self) -> str:
        return "seeds" if len({outcome.seed for outcome in self.outcomes}) > 1 else "folds"

    def _numbered(self, key: str) -> dict[str, dict[int, float]]:
        groups: dict[str, dict[int, list[float]]] = {}
        by_seed = self._over == "seeds"
        for each in self.outcomes:
            values = groups.setdefault(each.point, {})
            if (value := each.figures[key]) is not None:
                values.setdefault(each.seed if by_seed else each.fold, []).append(value)
        return {point: {n: float(np.mean(each)) for n, each in values.items()} for point, values in groups.items()}

    def samples(self, key: str) -> dict[str, list[float]]:
        """Return each point's values of a metric: one per seed, averaged over folds, or with one seed, one per fold."""
        return {point: list(values.values()) for point, values in self._numbered(key).items()}

    def differences(self, key: str) -> dict[str, tuple[float, float, float]]:
        """Return each later point's mean difference from the first, with Student's 95% interval over their pairs.

        A pair is the two points' `samples` of one seed, or fold. A point with under two pairs is left out.
        """
        (_, first), *others = self._numbered(key).items()
        found = {}
        for point, own in others:
            if len(gaps := [own[number] - first[number] for number in own if number in first]) > 1:
                mean, variance = float(np.mean(gaps)), float(np.var(gaps, ddof=1)) / len(gaps)
                found[point] = mean, *interval(mean, [(variance, len(gaps) - 1)])
        return found

    def table(self) -> Rows:
        columns, similarity = [self.samples(key) for key in COMPONENTS], self.samples("similarity")
        rows = [[f"Test AP (%), official protocol, ± over {self._over}", *HEADINGS, "Similarity"]]
        for point, cosines in similarity.items():
            rows.append(
                [point, *(_spread(each[point]) for each in columns), f"{np.mean(cosines):.3f}" if cosines else "–"]
            )
        return rows if any(similarity.values()) else [row[:-1] for row in rows]

    def paired_table(self) -> Rows:
        """Return a table of triplet AP over all, head and tail classes, each with its `differences`."""
        keys = "ivt", *GROUPS
        samples, differences = [self.samples(key) for key in keys], [self.differences(key) for key in keys]
        rows = [["Triplet AP (%)", *(word for name in ("All", "Head", "Tail") for word in (name, "Gain [95%]"))]]
        for point in samples[0]:
            rows.append([point])
            for values, gaps in zip(samples, differences, strict=True):
                gain = "{:+.1f} [{:+.1f}, {:+.1f}]".format(*gaps[point]) if point in gaps else "–"
                rows[-1] += [_spread(values[point]), gain]
        return rows

    def write(self) -> None:
        rows = [[each.point, each.seed, each.fold, *each.figures.values()] for each in self.outcomes]
        write_text(self.folder / "results.csv", csv_text([["point", "seed", "fold", *self.outcomes[0].figures], *rows]))
        write_text(self.folder / "results.md", f"{markdown(self.table())}\n\n{markdown(self.paired_table())}\n")
        panels = {"Triplet AP (%)": self.samples("ivt"), "Cosine similarity of soft labels": self.samples("similarity")}
        plots.save(plots.points({k: v for k, v in panels.items() if any(v.values())}), self.folder / "results.png")


def _spread(values: list[float]) -> str:
    return figure(*mean_and_deviation(values)) if values else "–"
