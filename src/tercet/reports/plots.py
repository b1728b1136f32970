"""Plots, in colours that colour-blind readers can tell apart, and with shapes that do not rely on colour."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tercet.files import atomic
from tercet.pipeline.teachers import Search
from tercet.results import literal
from tercet.training.log import Metrics
from tercet.training.loop import VALIDATION_AP

BLUE, ORANGE, GREEN, RED, PINK, SKY, GREY = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#5b6673"
_MOST_ROWS = 120
_STYLES = [(colour, line) for line in ("-", "--", ":", "-.") for colour in (BLUE, ORANGE, GREEN, RED, PINK)]


def _panels(count: int, width: float = 5.2, height: float = 3.4, share_y: bool = False) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(width * count, height), layout="constrained")
    panels = list(figure.subplots(1, count, squeeze=False, sharey=share_y)[0])
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="#e6e9ed")
        axes.set_axisbelow(True)
    return figure, panels


def save(figure: Figure, path: Path) -> None:
    with atomic(path) as partial:
        figure.savefig(partial, dpi=130)


def learning_curves(histories: Mapping[str, Sequence[Metrics]]) -> Figure:
    titles = {"loss": "Training loss", VALIDATION_AP: "Validation triplet AP (%)"}
    keys = [key for key in titles if any(key in row for rows in histories.values() for row in rows)]
    figure, panels = _panels(len(keys))
    for axes, key in zip(panels, keys, strict=True):
        for number, (label, rows) in enumerate(histories.items()):
            colour, line = _STYLES[number % len(_STYLES)]
            marker = "o" if len(rows) <= 40 else ""
            values = [row.get(key, np.nan) for row in rows]
            axes.plot(range(1, len(rows) + 1), values, color=colour, ls=line, marker=marker, ms=3, label=literal(label))
        axes.set(xlabel="Epoch", ylabel=titles[key])
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if len(histories) <= len(_STYLES):
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right upper", frameon=False, fontsize=8)
    return figure


def ap_by_frequency(shares: np.ndarray, aps: np.ndarray, names: Sequence[str]) -> Figure:
    """Plot each class's AP in a named row, with the class that is commonest in training first."""
    order = np.lexsort((-aps, -shares))[:_MOST_ROWS]
    figure, (axes,) = _panels(1, 8.5, 1 + 0.22 * len(order))
    for rows, colour, marker in ((shares[order] > 0, BLUE, "o"), (shares[order] == 0, RED, "x")):
        axes.scatter(aps[order][rows], np.flatnonzero(rows), color=colour, marker=marker)
    labels = [
        f"{literal(names[n])} ({f'{100 * shares[n]:.2g}% of training' if shares[n] else 'unseen'})" for n in order
    ]
    axes.set_yticks(range(len(order)), labels, fontsize=8)
    axes.set(xlabel="Test AP (%)", xlim=(-3, 103), ylim=(len(order) - 0.5, -0.5))
    return figure


def teacher_search(search: Search) -> Figure:
    figure, (axes,) = _panels(1, 7)
    axes.axvspan(search.epochs[0] - 0.4, search.epochs[-1] + 0.4, color=GREEN, alpha=0.15, label="Chosen epochs")
    curves: list[tuple[Sequence[float | None], str, str, str]] = [
        (search.teacher_ap, "Teacher", ORANGE, "s-"),
        (search.student_ap, "Student of that epoch", BLUE, "o"),
        (search.signal, "Linear student of that epoch", PINK, "^--"),
    ]
    for values, label, colour, style in curves:
        if values:
            axes.plot(range(1, len(values) + 1), np.array(values, float), style, color=colour, label=label)
    axes.set(xlabel="Teacher epoch", ylabel="Validation triplet AP (%)")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def soft_labels(names: Sequence[str], truth: np.ndarray, by_epoch: Mapping[int, np.ndarray]) -> Figure:
    """Plot one frame's soft labels at several of the teacher's epochs."""
    figure, panels = _panels(len(by_epoch), 3.6, 2.8, share_y=True)
    labels = [literal(name) + (" (true)" if true else "") for name, true in zip(names, truth, strict=True)]
    for axes, (epoch, values) in zip(panels, by_epoch.items(), strict=True):
        axes.barh(labels, values, color=[BLUE if true else GREY for true in truth])
        axes.set(title=f"Teacher epoch {epoch}", xlim=(0, 1), xlabel="Soft label")
    panels[0].invert_yaxis()
    return figure


def points(measures: Mapping[str, Mapping[str, Sequence[float]]]) -> Figure:
    """Plot a panel for each measure, with each point's samples as dots and their mean as a bar."""
    names = list(next(iter(measures.values())))
    figure, panels = _panels(len(measures), 6.5, min(1.2 + 0.35 * len(names), 100), share_y=True)
    for axes, (title, samples) in zip(panels, measures.items(), strict=True):
        for row, values in enumerate(samples[name] for name in names):
            if values:
                axes.plot(values, [row] * len(values), "o", color=SKY)
                axes.plot(np.mean(values), row, "|", color="black", ms=16, mew=2)
        axes.set(xlabel=title, ylim=(len(names) - 0.5, -0.5))
        axes.set_yticks(range(len(names)), map(literal, names))
    return figure
