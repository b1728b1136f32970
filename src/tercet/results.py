"""What every result shares: a table, a view in a notebook, and a plot."""

import html
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

_COLOUR = "#0072b2"


class Tabular:
    """The base class of results that can be shown as a table. A subclass defines a one-line `repr` and `records`."""

    def records(self) -> Mapping[str, Any] | Sequence[Mapping[str, Any]]:
        """Return the result's table, as a mapping of columns or a sequence of rows."""
        raise NotImplementedError

    def to_frame(self) -> "DataFrame":
        import pandas

        return pandas.DataFrame(self.records())

    def _repr_html_(self) -> str:
        table = self.to_frame().to_html(max_rows=14, max_cols=12, float_format="{:.4g}".format, index=False)
        return f"<p>{html.escape(repr(self))}</p>{table}"


def literal(name: str) -> str:
    """Escape the dollar signs in users' text, which Matplotlib would otherwise read as mathematics."""
    return name.replace("$", r"\$")


def named_rows(names: Sequence[str], label: str, axes: "Axes | None") -> "Axes":
    """Give the axes a row for each name, from the top down. If `axes` is None, make them in a new figure."""
    if axes is None:
        from matplotlib import pyplot

        axes = pyplot.subplots(figsize=(9, 1.2 + 0.25 * len(names)), layout="constrained")[1]
    axes.set_yticks(range(len(names)), map(literal, names))
    axes.set(xlabel=label, ylim=(max(len(names), 1) - 0.5, -0.5))
    return axes


def bars(values: Mapping[str, float], label: str, axes: "Axes | None") -> "Axes":
    axes = named_rows(list(values), label, axes)
    axes.barh(range(len(values)), list(values.values()), color=_COLOUR)
    return axes


def timeline(spans: Mapping[str, Sequence[tuple[float, float]]], axes: "Axes | None") -> "Axes":
    axes = named_rows(list(spans), "Seconds", axes)
    for row, own in enumerate(spans.values()):
        axes.broken_barh([(start, end - start) for start, end in own], (row - 0.35, 0.7), color=_COLOUR)
    return axes
