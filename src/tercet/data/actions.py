"""Timed actions, and reading their names from a table's columns or from a labelling tool's tracks."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tercet.data.names import is_unknown
from tercet.data.problems import Problem
from tercet.data.settings import DatasetSettings, lines_to_add
from tercet.data.spans import Span
from tercet.errors import listing
from tercet.tables import column_name
from tercet.vocabulary import PARTS, PARTS_OF_A_NAME, UNKNOWN

PART_HEADINGS = {
    "instrument": ("instruments", "tool", "tools", "device"),
    "verb": ("verbs",),
    "target": ("targets", "anatomy", "tissue", "organ", "structure"),
    "action": ("actions", "triplet", "activity", "behavior", "behaviour"),
    "phase": ("phases", "surgical_phase"),
}
NOTHING_KNOWN = dict.fromkeys(PARTS, UNKNOWN)


@dataclass(frozen=True)
class Action:
    span: Span
    parts: dict[str, str]
    """The name of each part of the action. It is empty for a row that gives only a phase."""
    patient: str = ""
    phase: str = ""
    whole: int = 0
    """The number of parts in the action's name if they were written as one name, or else 0."""
    about: Mapping[str, str] = field(default_factory=dict)
    """The other cells of the action's row, by column name."""

    @property
    def has_phase(self) -> bool:
        return bool(self.phase) and not is_unknown(self.phase)


def parts_of(cells: Mapping[str, str], settings: DatasetSettings) -> dict[str, str]:
    return {part: settings.name(cells[part]) for part in PARTS if cells.get(part)}


def named_action(
    span: Span, cells: Mapping[str, str], settings: DatasetSettings, problems: list[Problem]
) -> Action | None:
    """Parse an action from a cell for each part, or from one `action` cell: `hook/cut/duct` or `phase/preparation`."""
    pieces = [piece.strip() for piece in re.split("[/,]", settings.name(cells.get("action", "")))]
    parts, phase, whole = parts_of(cells, settings), settings.name(cells.get("phase", "")), 0
    if pieces[0] == "phase" and len(pieces) > 1:
        phase = settings.name(cells["action"].partition("/")[2] or pieces[1])
    elif not any(pieces) or "verb" in cells:
        pass
    elif set(PARTS) & cells.keys() and len(pieces) < len(PARTS):  # Beside an instrument or a target, it is the verb.
        parts["verb"] = settings.name(cells["action"])
    elif len(pieces) > len(PARTS):
        message = f"{span.where}: expected instrument/verb/target, verb/target or one word; found '{cells['action']}'."
        problems.append(Problem("error", message, kind="actions with too many parts"))
        return None
    else:
        parts, whole = parts_of(dict(zip(PARTS_OF_A_NAME[len(pieces)], pieces, strict=True)), settings), len(pieces)
    if not parts and not phase:
        message = f"{span.where}: names no action. To mark time as labelled, use spans.csv."
        problems.append(Problem("error", message, kind="rows with no action"))
        return None
    return Action(span, parts, phase=phase, whole=whole)


def mixed_names(actions: Sequence[Action]) -> Iterator[Problem]:
    """Report action names with differing numbers of parts: beside `hook/cut/duct`, a single word could be any part."""
    named = [each for each in actions if each.whole and not all(map(is_unknown, each.parts.values()))]
    firsts = {each.whole: each for each in reversed(named)}
    if len(firsts) > 1:
        found = listing(f"'{'/'.join(each.parts.values())}' ({each.span.row})" for each in firsts.values())
        message = f"expected every action as instrument/verb/target, as verb/target, or as one word; found {found}."
        yield Problem("error", f"{named[0].span.file}: {message} Write ? for a part that is not known.")


class Mark(NamedTuple):
    """One label on one track of a labelling tool. A region that was given no label has an empty one."""

    span: Span
    track: str
    label: str


def actions_of_marks(marks: Sequence[Mark], settings: DatasetSettings, problems: list[Problem]) -> list[Action]:
    """Convert marks to actions. A track holds whole actions, unless it is named after a part or the phase."""
    ignored = set(map(column_name, settings.ignore))
    marks = [mark for mark in marks if column_name(mark.track) not in ignored]
    roles = {track: _role(track, settings) for track in {mark.track for mark in marks}}
    for track in {mark.track for mark in marks if "/" in mark.label and roles[mark.track][0] in PARTS}:
        roles[track] = "action", ""
    apart = {group for role, group in roles.values() if role in PARTS}
    actions: list[Action | None] = []
    grouped: dict[tuple[str, str], list[Mark]] = defaultdict(list)
    for span, track, label in marks:
        role, group = roles[track]
        if not label.strip():
            message = f"{span.where}: has a region with no label, so its time counts as not labelled."
            problems.append(Problem("warning", message, kind="regions with no label"))
        if role in PARTS or (role == "action" and group in apart and "/" not in label):
            grouped[span.video, group].append(
                Mark(span, "verb" if role == "action" else role, label.strip() or UNKNOWN)
            )
        elif label.strip():
            actions.append(named_action(span, {role or "action": label}, settings, problems))
        elif role != "phase":
            actions.append(Action(span, NOTHING_KNOWN))
    others = sorted(
        {mark.track for mark in marks if mark.label.strip() and not roles[mark.track][0] and "/" not in mark.label}
    )
    if others and apart:
        message = (
            f"{marks[0].span.file}: has tracks for the parts of an action, and also {listing(others)}. "
            f"If those hold no labels, {lines_to_add(ignore=others)}"
        )
        problems.append(Problem("error", message))
    parts = [part for part in PARTS if any(mark.track == part for own in grouped.values() for mark in own)]
    for own in grouped.values():
        actions += [Action(span, parts_of(cells, settings)) for span, cells in _joined(own, parts)]
    return [action for action in actions if action]


def _role(track: str, settings: DatasetSettings) -> tuple[str, str]:
    """Return what a track holds, and the rest of its name, which groups `left tool` with `left verb`."""
    if given := [name for name, heading in settings.columns.items() if column_name(heading) == column_name(track)]:
        return given[0], ""
    words = column_name(track).split("_")
    for role, others in reversed(PART_HEADINGS.items()):
        if {role, *others} & set(words):
            return role, "_".join(word for word in words if word not in (role, *others))
    return "", ""


def _joined(marks: Sequence[Mark], parts: Sequence[str]) -> Iterator[tuple[Span, dict[str, str]]]:
    """Combine one video's separate tracks of parts into actions. Marks with exactly the same times go together."""
    together: dict[tuple[float, float], list[Mark]] = defaultdict(list)
    for mark in marks:
        together[mark.span.start, mark.span.end].append(mark)
    edges: dict[float, list[tuple[int, Mark]]] = defaultdict(list)
    for number, mark in enumerate(marks):
        own = together[mark.span.start, mark.span.end]
        if len(own) != len(parts) or len({each.track for each in own}) < len(parts):
            edges[mark.span.start].append((number, mark))
            edges[mark.span.end].append((number, mark))
        elif mark is own[0]:
            yield mark.span, {each.track: each.label for each in own}
    active: dict[int, Mark] = {}
    for start, end in itertools.pairwise(sorted(edges)):
        for number, mark in edges[start]:
            if active.pop(number, None) is None:
                active[number] = mark
        if active:
            span = replace(next(iter(active.values())).span, start=start, end=end)
            named = {part: sorted({mark.label for mark in active.values() if mark.track == part}) for part in parts}
            yield from ((span, cells) for cells in _paired(named))


def _paired(named: dict[str, list[str]]) -> Iterator[dict[str, str]]:
    """Yield the actions at one moment, from each part's active names. Ambiguous parts are left unknown."""
    instruments, *rest = named.values() if "instrument" in named else [[], *named.values()]
    if not any(rest):  # In view, and idle.
        yield from ({"instrument": name} for name in instruments)
    elif len(instruments) < 2 and sum(len(names) > 1 for names in rest) < 2:
        for chosen in itertools.product(*(names or [UNKNOWN] for names in named.values())):
            yield dict(zip(named, chosen, strict=True))
    else:
        yield from (NOTHING_KNOWN | {part: name} for part, names in named.items() for name in names)
