"""What can be wrong with a dataset, and how to say it briefly."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from tercet.errors import TercetError

_SHOWN_OF_A_KIND = 5


@dataclass(frozen=True)
class Problem:
    """A problem with a dataset.

    An error makes the labels unusable. An obstacle stops training, and any score that it would make wrong.
    """

    level: Literal["error", "obstacle", "warning"]
    message: str
    video: str | None = None
    """The video whose labels the problem makes wrong, if it affects only one."""
    kind: str = ""
    """The plural noun under which to count a problem that many rows can have, such as "reversed rows"."""


def summarised(problems: Sequence[Problem]) -> list[Problem]:
    """Keep the first few problems of each kind and replace the rest with a count, so that no kind hides another."""
    totals, seen, shown = Counter(each.kind for each in problems), Counter[str](), []
    for each in problems:
        seen[each.kind] += 1
        if not each.kind or seen[each.kind] <= _SHOWN_OF_A_KIND:
            shown.append(each)
        elif seen[each.kind] == _SHOWN_OF_A_KIND + 1:
            message = f"There are {totals[each.kind]:,} {each.kind} in all. `tercet check --json` lists them."
            shown.append(replace(each, message=message))
    return shown


def refuse(root: Path, problems: Sequence[Problem]) -> None:
    """Raise one error that lists these problems, if there are any."""
    if problems:
        lines = [f"  {problem.message}" for problem in summarised(problems)]
        raise TercetError("\n".join([f"{root}: the dataset needs mending first.", *lines]))
