"""Building a dataset from instances that are labelled in single frames, with or without boxes."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from defusedxml import DefusedXmlException, ElementTree

from tercet.data.dataset import BoxLabels, Dataset, Pattern, Video
from tercet.data.names import clean
from tercet.data.problems import Problem
from tercet.errors import TercetError
from tercet.files import read_text
from tercet.media.sources import Source
from tercet.vocabulary import PARTS, Spelling, Vocabulary


class Instance(NamedTuple):
    parts: dict[str, str]
    """The name of each part that is known."""
    xywh: tuple[float, float, float, float]


Labelled = tuple[Source | None, Mapping[int, Sequence[Instance]]]
"""A video's source, and what is in each of its labelled frames."""


def read_xml(path: Path) -> Element:
    try:
        return ElementTree.fromstring(read_text(path).lstrip())
    except (ParseError, DefusedXmlException) as error:
        raise TercetError(f"{path}: not readable XML ({error}). Export it again.") from None


def named_parts(label: str) -> dict[str, str]:
    """Split a label such as `grasper` or `grasper/retract/liver` into its parts."""
    names = [clean(name) for name in re.split("[/,]", label)]
    if not all(names) or len(names) > len(PARTS):
        raise ValueError(f"expected an instrument, or instrument/verb/target; found '{label}'")
    return dict(zip(PARTS, names, strict=False))


def fractions(corners: Sequence[str | None], width: float, height: float) -> tuple[float, float, float, float]:
    """Convert a box's left, top, right and bottom in pixels to its x, y, w and h as fractions of the picture."""
    pixels = np.array([float((each or "").replace(",", ".")) for each in corners])
    left, top, right, bottom = (pixels / ([width, height] * 2)).clip(0, 1).tolist()
    if not (left < right and top < bottom):
        raise ValueError(f"a box from {pixels[:2].tolist()} to {pixels[2:].tolist()} has no area within the picture")
    return left, top, right - left, bottom - top


def instance_dataset(
    root: Path, layout: str, fps: float, videos: Mapping[str, Labelled], problems: list[Problem]
) -> Dataset:
    """Build a dataset whose classes are the combinations of parts that occur.

    An instance that lacks a part is a partial label.
    """
    given = {tuple(each.parts.items()) for _, frames in videos.values() for found in frames.values() for each in found}
    parts, spelled = [part for part in PARTS if any(part in dict(each) for each in given)], Spelling()
    patterns: dict[tuple, Pattern] = {
        each: tuple(name or None for name in spelled([dict(each).get(part, "") for part in parts]))
        for each in sorted(given)
    }
    whole = sorted({tuple(filter(None, pattern)) for pattern in patterns.values() if all(pattern)})
    if not whole:
        raise TercetError("\n".join([f"{root}: its labels hold no usable box.", *(p.message for p in problems[:20])]))
    vocabulary, made = Vocabulary.of(whole, parts), []
    for name, (source, frames) in sorted(videos.items()):
        ids = np.array(sorted(frames), np.int64)
        found = [(frame, each) for frame in ids.tolist() for each in frames[frame]]
        kinds = [patterns[tuple(each.parts.items())] for _, each in found]
        boxes = BoxLabels(
            np.array([frame for frame, _ in found], np.int64), kinds, np.array([e.xywh for _, e in found])
        )
        holds = {kind: np.isin(ids, boxes.frames[[each == kind for each in kinds]]) for kind in dict.fromkeys(kinds)}
        labels = np.column_stack([holds.pop(triplet, np.zeros(len(ids), bool)) for triplet in vocabulary.triplets])
        if len(ids):
            made.append(Video(name, ids, labels, source, partial=holds, boxes=boxes))
    return Dataset(root, layout, vocabulary, fps, made, problems=problems)
