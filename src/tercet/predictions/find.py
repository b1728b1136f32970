"""Searching an archive's predictions for an action, and cutting out what is found."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from tercet.console import say
from tercet.data.load import require_outside
from tercet.errors import TercetError, listing, suggestion
from tercet.files import PathLike
from tercet.folders import require_empty, whole_folder
from tercet.media.copies import write_copy
from tercet.media.times import Spans
from tercet.outputs.registry import FURTHER
from tercet.predictions.folder import Predictions
from tercet.predictions.footage import Footage
from tercet.predictions.operation import Operation, read_operation
from tercet.predictions.redaction import Redaction
from tercet.predictions.segments import Segment, Segments
from tercet.vocabulary import class_key


def matching(pattern: str, triplets: Mapping[str, tuple[str, ...]], further: Sequence[str] = ()) -> set[str]:
    """Return the classes whose name, or one of whose parts, fits a pattern in which only `*` and `?` are special.

    The `further` names, such as `phase/preparation`, are matched whole.
    """
    literal = class_key(pattern).replace("[", "[[]")
    found = {
        name
        for name, triplet in triplets.items()
        if any(fnmatchcase(class_key(text), literal) for text in (name, *triplet))
    }
    found |= {name for name in further if fnmatchcase(class_key(name), literal)}
    if not found:
        raise TercetError(f"No class matches '{pattern}'. {suggestion(pattern, [*triplets, *further])}")
    return found


def find(
    pattern: str,
    predictions: PathLike,
    *,
    clips: PathLike | None = None,
    source: PathLike | None = None,
    exclude: PathLike | None = None,
    show: PathLike | None = None,
    hide_outside: bool = True,
    threshold: float | None = None,
) -> Segments:
    """Return every segment of the matching classes. With `clips`, also write each to that folder as an MP4 file.

    No segment or clip has time that is outside the body, or in the table `exclude` (video, start, end). `show` is such
    a table of time that was wrongly taken for outside, and `hide_outside=False` says that all of it was.
    """
    opened = Predictions.open(predictions)
    footage = Footage(opened, source, Redaction(exclude, show, hide_outside))
    if clips is not None:
        require_empty(Path(clips))  # An earlier clip could show what is now to be left out.
    found: list[Segment] = []
    plans, notes = {}, set()
    named = [output for output in FURTHER if class_key(pattern).startswith(f"{class_key(output.name)}/")]
    for name in opened.files:
        operation = read_operation(opened, name, threshold, outputs=named)
        further = [
            title for output in operation.timelines for title in output.titles(operation.outputs[output].classes)
        ]
        wanted = matching(pattern, operation.rules.triplets, further)
        pictures = clips is not None and bool(_among(operation, wanted))
        operation = operation.hiding(footage.hidden(name, operation.fps, operation.duration, pictures=pictures))
        operation.hidden.announce(name)
        found += _among(operation, wanted)
        plans[name] = operation.fps, operation.hidden.spans
        notes.add(operation.threshold_note)
    say(" ".join(sorted(notes)))
    return Segments(found if clips is None else _with_clips(found, footage, plans, Path(clips)))


def _among(operation: Operation, wanted: set[str]) -> list[Segment]:
    return [
        each for group in (operation.segments, *operation.timelines.values()) for each in group if each.action in wanted
    ]


def _with_clips(
    found: list[Segment], footage: Footage, plans: dict[str, tuple[float, Spans]], folder: Path
) -> list[Segment]:
    """Write a clip of each segment, and return the segments with their paths.

    `plans` has each video's frame rate and hidden spans.
    """
    sources = {video: footage.source(video) for video in dict.fromkeys(segment.video for segment in found)}
    if lost := [video for video, each in sources.items() if each is None]:
        raise TercetError(f"Cannot find the pictures of {listing(lost)}. Say where they are with --source.")
    require_outside(folder, [each.path for each in sources.values() if each])
    with whole_folder(folder, private=True) as staging:
        for number, segment in enumerate(found):
            action = re.sub(r"\W+", "-", segment.action).strip("-")[:80]
            name = f"{number + 1:04}_{segment.video[:100]}_{segment.start:g}s_{action}.mp4"
            pictures, (fps, hidden) = sources[segment.video], plans[segment.video]
            if pictures and write_copy(pictures, staging / name, fps, segment.start, segment.end, hidden):
                found[number] = replace(segment, clip=str(folder / name))
    return found
