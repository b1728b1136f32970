"""BORIS's exports: aggregated events, with a start and a stop in each row, or events one by one."""

import re
from collections.abc import Iterator
from pathlib import Path

from tercet.data.actions import named_action
from tercet.data.dataset import Dataset
from tercet.data.library import Library
from tercet.data.names import video_key
from tercet.data.problems import Problem
from tercet.data.settings import read_settings
from tercet.data.spans import fitted_spans
from tercet.data.timed import timed_dataset
from tercet.errors import TercetError, listing
from tercet.tables import Columns, Row, read_table

_OTHER_NAMES = {
    "behavior_type": ("status",),
    "source": ("media_file", "media_file_path"),
    "target": ("modifiers", "modifier_#1", "modifier_1"),
    "instrument": ("subject",),
}
_TAKEN = {"instrument": "subjects as instruments", "target": "modifiers as targets"}
_NOTHING = "", "no focal subject", "none", "na"


def read_boris(root: Path, path: Path, library: Library, fps: float) -> Dataset:
    settings, problems = read_settings(root), list[Problem]()
    given = settings.columns
    rows = read_table(path, Columns(("observation_id", "behavior"), _OTHER_NAMES, given, settings.ignore))
    if rows and not ({"start", "stop"} <= rows[0][1].keys() or {"time", "behavior_type"} <= rows[0][1].keys()):
        raise TercetError(f"{path}: expected the columns 'Start (s)' and 'Stop (s)'. Export the aggregated events.")
    videos: dict[str, str] = {}
    named = []
    for place, cells in _paired(path, rows, problems):
        if (observation := cells["observation_id"]) not in videos:
            videos[observation] = _video(f"{path}, {place}", cells, library)
        own = {"video": videos[observation], "start": cells["start"], "end": cells["stop"], "action": cells["behavior"]}
        # The subject may be a person where a behaviour has the whole action.
        parts = ("phase", "patient") if "/" in cells["behavior"] else ("instrument", "target", "phase", "patient")
        named.append(
            (place, own | {part: cells[part] for part in parts if cells.get(part, "").lower() not in _NOTHING})
        )
    if used := [words for part, words in _TAKEN.items() if any(part in cells for _, cells in named)]:
        problems.append(Problem("warning", f"{path}: takes {' and '.join(used)}, and behaviours as verbs."))
        named = [(place, cells if "/" in cells["action"] else {"target": ""} | cells) for place, cells in named]
    spans = fitted_spans(path, named, problems, library, settings)
    actions = [action for span, cells in spans if (action := named_action(span, cells, settings, problems))]
    return timed_dataset(root, "BORIS", actions, problems, library, settings, fps)


def _paired(path: Path, rows: list[Row], problems: list[Problem]) -> Iterator[Row]:
    """Yield rows that each have a start and a stop, pairing START and STOP events where necessary."""
    begun: dict[tuple[str, ...], Row] = {}
    for place, cells in rows:
        event = tuple(cells.get(key, "") for key in ("observation_id", "instrument", "behavior", "target"))
        kind = cells.get("behavior_type", "").upper()
        if "start" in cells and "stop" in cells:
            yield place, cells
        elif kind == "POINT":
            yield place, cells | {"start": cells["time"], "stop": cells["time"]}
        elif kind == "START" and event not in begun:
            begun[event] = place, cells
        elif kind == "STOP" and event in begun:
            place, first = begun.pop(event)
            yield place, first | {"start": first["time"], "stop": cells["time"]}
        else:
            begun[(*event, place)] = place, cells
    for place, _ in begun.values():
        message = f"{path}, {place}: has no START or STOP to go with it. In BORIS, fix the unpaired events."
        problems.append(Problem("error", message, kind="unpaired events"))


def _video(where: str, cells: dict[str, str], library: Library) -> str:
    """Return the name of the video that an observation's times refer to.

    BORIS's clock runs on through all the files of its first player.
    """
    if re.search("[1-9]", cells.get("time_offset", "")):
        raise TercetError(f"{where}: has a time offset. Set it to 0 in BORIS, and export the events again.")
    first_player = [*filter(None, re.split(r"[;,|]? ?player #\d+:", cells.get("source", ""), flags=re.IGNORECASE)), ""][
        0
    ]
    files = [file.strip() for file in re.split("[;|]", first_player) if file.strip()]
    meant = [library.find(file) for file in files]
    if len(files) > 1 and meant[0]:
        source = meant[0].source
        if [(each.source, each.part) for each in meant if each] != [(source, n) for n in range(len(files))]:
            names = listing(map(video_key, files))
            raise TercetError(f"{where}: plays {names} as one. List them in that order in operations.csv.")
        return source.name
    return files[0] if any(meant[:1]) else cells["observation_id"]
