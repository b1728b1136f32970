"""Laying out results as rows of text, and rendering rows as plain text, CSV, Markdown or LaTeX."""

import re
from collections.abc import Mapping, Sequence

from tabulate import tabulate

from tercet.evaluation.compare import Comparison
from tercet.evaluation.evaluate import over_folds
from tercet.tables import csv_text
from tercet.vocabulary import COMPONENTS

Rows = Sequence[Sequence[str]]
"""A table as rows of cells. The first row is the header."""
MeanAP = Mapping[str, float | None]
HEADINGS = [key.upper() for key in COMPONENTS]
OVER_FOLDS, TOGETHER = "Mean ± deviation over folds", "All test videos together"
TWO_MEANS = (
    "The mean over folds, which papers report, counts a class once in each fold that has it. "
    "All videos together count each class once, so rare classes weigh more."
)
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"}


def figure(value: float | None, deviation: float | None = None) -> str:
    return "–" if value is None else f"{value:.1f}" + ("" if deviation is None else f" ± {deviation:.1f}")


def figures(means: Mapping[str, float | None], deviations: Mapping[str, float | None] | None = None) -> list[str]:
    return [figure(means.get(key), (deviations or {}).get(key)) for key in COMPONENTS]


def folds_rows(folds: Mapping[int, MeanAP], together: MeanAP | None) -> list[list[str]]:
    """Return a row for each fold and, if there are several, rows for their mean and for all videos together."""
    rows = [[f"Fold {number}", *figures(each)] for number, each in sorted(folds.items())]
    if len(rows) > 1:
        summary = over_folds(list(folds.values()))
        rows.append([OVER_FOLDS, *(figure(*summary.get(key, (None, None))) for key in COMPONENTS)])
        rows += [[TOGETHER, *figures(together)]] if together else []
    return rows


def plain(rows: Rows) -> str:
    return _table(rows, "plain")


def _table(rows: Rows, style: str) -> str:
    """Render rows as a table, with names aligned left and figures aligned right."""
    alignment = ["left"] + ["right"] * (len(rows[0]) - 1) if len(rows) > 1 else None
    return tabulate(rows[1:], rows[0], style, disable_numparse=True, colalign=alignment)


def escaped(text: str) -> str:
    """Escape text for Markdown, and collapse its whitespace."""
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", " ".join(text.split()))


def markdown(rows: Rows) -> str:
    return _table([list(map(escaped, row)) for row in rows], "pipe")


def latex(rows: Rows) -> str:
    def escape(cell: str) -> str:
        return re.sub(r"[\\~^±<>|\[\]&%$#_{}]", lambda m: _LATEX.get(m[0], "\\" + m[0]), cell).replace("–", "--")

    return _table([list(map(escape, row)) for row in rows], "latex_raw")


def comparison_rows(result: Comparison) -> Rows:
    rows = [[f"AP (%), {result.protocol} protocol", *HEADINGS]]
    for method in result.methods:
        name = method.name + (f" ({method.seeds} seeds)" if method.seeds > 1 else "")
        rows.append([name, *figures(method.mean_ap, method.seed_deviation)])
    for each in result.differences:
        gaps = [f"{each.mean_ap[key]:+.1f}" if key in each.mean_ap else "–" for key in COMPONENTS]
        rows.append([f"{each.method} minus {each.reference}", *gaps])
        if bounds := each.intervals:
            rows.append(
                [
                    "95% interval",
                    *("{:+.1f} to {:+.1f}".format(*bounds[k]) if k in bounds else "–" for k in COMPONENTS),
                ]
            )
    return rows


def comparison_csv(result: Comparison) -> str:
    """Return a comparison as CSV, with one row of unrounded figures for each method and component."""
    rows = result.records()
    return csv_text([list(rows[0]), *(list(row.values()) for row in rows)])
