"""CVAT's XML for video, version 1.1: a track of boxes for each instrument."""

import math
from collections import defaultdict
from pathlib import Path
from xml.etree.ElementTree import Element

from tercet.data.cholec import label_files
from tercet.data.dataset import Dataset
from tercet.data.instances import Instance, Labelled, fractions, instance_dataset, named_parts, read_xml
from tercet.data.library import Library
from tercet.data.names import clean, is_unknown
from tercet.data.problems import Problem
from tercet.errors import TercetError, listing
from tercet.files import child
from tercet.media.sources import Source
from tercet.media.times import TIME_SLACK_S
from tercet.vocabulary import PARTS


def exports(root: Path) -> list[Path]:
    single = child(root, "annotations.xml")
    return [single] if single else label_files(child(root, "annotations"), ".xml")


def _source(path: Path, task: Element, library: Library) -> Source:
    names = [name for name in (task.findtext(".//source"), task.findtext(".//task/name"), path.stem) if name]
    named = [source for name in names if (source := library.source(name))]
    if not named and not (len(library.sources) == 1 and path.stem.lower() == "annotations"):
        raise TercetError(
            f"{path}: counts the frames of a video that videos/ does not have ({listing(names)}). "
            "Add it, and name this file after it."
        )
    return (named or library.sources)[0]


def _instances(path: Path, content: Element) -> dict[int, list[Instance]]:
    """Return the instances by source frame number. A verb or target comes from the label or from an attribute."""
    found = defaultdict(list)
    if content.tag != "annotations" or content.find("image") is not None or content.find("meta/project") is not None:
        raise TercetError(f"{path}: expected one task or job, exported as 'CVAT for video 1.1'.")
    try:
        width, height = (float(content.findtext(f"meta//original_size/{side}") or "") for side in ("width", "height"))
        for track in content.findall("track"):
            for box in (box for box in track.findall("box") if box.get("outside") != "1"):
                values = {clean(each.get("name", "")): clean(each.text or "") for each in box.findall("attribute")}
                given = {part: values[part] for part in PARTS if values.get(part, "") not in ("", "__undefined__")}
                parts = named_parts(track.get("label", "")) | given
                corners = fractions([box.get(corner) for corner in ("xtl", "ytl", "xbr", "ybr")], width, height)
                known = {part: parts[part] for part in PARTS if part in parts and not is_unknown(parts[part])}
                found[int(box.get("frame", ""))].append(Instance(known, corners))
    except ValueError as error:
        raise TercetError(f"{path}: expected an original_size, and boxes with a frame and corners ({error}).") from None
    return found


def read_cvat(root: Path, library: Library, fps: float) -> Dataset:
    """Read CVAT exports. Only frames with a box count as labelled, since nobody may have looked at the others."""
    problems: list[Problem] = []
    videos: dict[str, Labelled] = {}
    for path in exports(root):
        try:
            content = read_xml(path)
            found, source = _instances(path, content), _source(path, content, library)
            if source.name in videos:
                raise TercetError(f"{path}: labels {source.name}, as another file does. Keep one of them.")
            step = source.own_rate(fps) / fps
            on_screen = {n: math.floor((n + TIME_SLACK_S * fps) * step) for n in source.frame_ids(fps).tolist()}
        except TercetError as error:
            problems.append(Problem("error", str(error)))
            continue
        videos[source.name] = source, {n: found[frame] for n, frame in on_screen.items() if frame in found}
        if not videos[source.name][1]:
            problems.append(Problem("warning", f"{path}: none of its boxes is on a frame that {fps:g} fps takes."))
    return instance_dataset(root, "CVAT", fps, videos, problems)
