"""Means over operations, and comparing groups of them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tercet.data.names import clean
from tercet.errors import TercetError, listing
from tercet.evaluation.uncertainty import MIN_VIDEOS, Interval, interval
from tercet.tables import column_name
from tercet.tallies.tally import KINDS, Subject, Tally

NOT_GIVEN = "(not given)"


@dataclass(frozen=True)
class Mean:
    """One group's mean seconds of a subject per operation. An operation without the subject counts as 0."""

    subject: Subject
    group: str
    operations: int
    seconds: float
    interval: Interval | None
    difference: float | None
    """This group's mean minus the first group's, in seconds. It is None for the first group."""
    difference_interval: Interval | None


def subjects_of(tallies: Sequence[Tally]) -> list[Subject]:
    """Return every subject that occurs in the tallies. Within each kind, the longest in total comes first."""
    totals: dict[Subject, float] = defaultdict(float)
    for subject, figure in (item for tally in tallies for item in tally.figures.items()):
        totals[subject] += figure.seconds
    return sorted(totals, key=lambda subject: (KINDS.index(subject.kind), -totals[subject], subject))


def require_column(operations: Iterable[Mapping[str, str]], by: str) -> str:
    """Return the key of the column `by`, which at least one of the operations must have."""
    columns, column = {name for about in operations for name in about}, column_name(by)
    if column not in columns:
        known = f"There are: {listing(sorted(columns))}." if columns else "Add it to an operations.csv."
        raise TercetError(f"No operation has a column '{by}'. {known} --operations gives another such table.")
    return column


def grouped(tallies: Sequence[Tally], by: str | None) -> dict[str, list[Tally]]:
    """Group the tallies by their value in the column `by`, in the order of the groups' names."""
    if by is None:
        return {"all": list(tallies)}
    column = require_column((tally.about for tally in tallies), by)
    names: dict[str, str] = {}
    groups = defaultdict(list)
    for tally in tallies:
        value = tally.about.get(column, NOT_GIVEN)
        groups[names.setdefault(clean(value), value)].append(tally)
    return dict(sorted(groups.items(), key=lambda item: (item[0] == NOT_GIVEN, clean(item[0]))))


def means(groups: dict[str, list[Tally]]) -> list[Mean]:
    """Return each group's mean for each subject.

    Where groups have enough operations, means get Student's 95% intervals and differences get Welch's.
    """
    found = []
    for subject in subjects_of([tally for own in groups.values() for tally in own]):
        first: tuple[float, list[tuple[float, int]]] | None = None
        for group, own in groups.items():
            seconds = np.array([each.figures[subject].seconds if subject in each.figures else 0 for each in own])
            mean, count = float(seconds.mean()), len(own)
            variance = [(float(seconds.var(ddof=1)) / count, count - 1)] if count >= MIN_VIDEOS else []
            gap = None if first is None else mean - first[0]
            around_gap = interval(mean - first[0], variance + first[1]) if first and variance and first[1] else None
            found.append(
                Mean(subject, group, count, mean, interval(mean, variance) if variance else None, gap, around_gap)
            )
            first = first or (mean, variance)
    return found
