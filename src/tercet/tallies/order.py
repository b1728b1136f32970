"""Checking whether one action or phase began before another."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal
from urllib.parse import quote

from tercet.predictions.find import matching
from tercet.tallies.groups import subjects_of
from tercet.tallies.tally import Subject, Tally

Answer = Literal["yes", "no", "only the first", "only the second", "neither"]


@dataclass(frozen=True)
class Order:
    operation: str
    answer: Answer
    first_s: float | None
    second_s: float | None
    """`first_s` and `second_s` are the times at which each of the two patterns first begins."""
    first_link: str | None
    second_link: str | None


def page_of(operation: str) -> str:
    """Return the address of an operation's page within a report."""
    return f"operations/{quote(operation)}/index.html"


def link(operation: str, seconds: float | None, report: str = "") -> str | None:
    """Return a link to a moment on the operation's page of a report, or None if there is no time."""
    return None if seconds is None else f"{report}{page_of(operation)}#t={seconds:g}"


def orders(
    tallies: Sequence[Tally], patterns: Sequence[str], classes: Sequence[tuple[str, ...]], report: str
) -> list[Order]:
    """Return, for each operation, whether the first of two `find` patterns began before the second.

    `classes` are the classes that the patterns may match, even if they never occur.
    """
    subjects = [*subjects_of(tallies), *(Subject("action", each) for each in classes)]
    actions = {each.name: each for each in subjects if each.kind == "action"}
    phases = {f"phase/{each.name}": each for each in subjects if each.kind == "phase"}
    triplets = {name: each.parts for name, each in actions.items()}
    wanted = [
        [
            (actions | phases)[name]
            for name in matching(pattern, triplets, [*phases] * pattern.lower().startswith("phase/"))
        ]
        for pattern in patterns
    ]
    found = []
    for tally in tallies:
        starts = ([tally.figures[each].first or 0.0 for each in own if each in tally.figures] for own in wanted)
        first, second = (min(each, default=None) for each in starts)
        answer: Answer
        if first is None or second is None:
            answer = "only the first" if first is not None else "only the second" if second is not None else "neither"
        else:
            answer = "yes" if first < second else "no"
        links = link(tally.operation, first, report), link(tally.operation, second, report)
        found.append(Order(tally.operation, answer, first, second, *links))
    return found
