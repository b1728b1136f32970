"""Searching an archive's predictions for an action, and cutting out what is found."""

import re
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from tercet.console import say
from tercet.data.load import require_outside
from tercet.data.names import clean
from tercet.errors import TercetError, listing, suggestion
from tercet.files import PathLike, require_empty
from tercet.media.copies import write_copy
from tercet.predictions.folder import Predictions
from tercet.predictions.operation import Footage, operations
from tercet.predictions.segments import Segment
from tercet.vocabulary import Vocabulary


def matching(pattern: str, vocabulary: Vocabulary) -> set[str]:
    """The classes whose name, or one of whose parts, fits a pattern in which only `*` and `?` are special."""
    literal = re.sub(r"\s*/\s*", "/", clean(pattern)).replace("[", "[[]")
    found = {
        name
        for name, triplet in zip(vocabulary.names, vocabulary.triplets, strict=True)
        if any(fnmatchcase(text, literal) for text in (name, *triplet))
    }
    if not found:
        raise TercetError(f"No class matches '{pattern}'. {suggestion(pattern, vocabulary.names)}")
    return found


def find(
    pattern: str,
    predictions: PathLike,
    *,
    clips: PathLike | None = None,
    source: PathLike | None = None,
    exclude: PathLike | None = None,
    threshold: float | None = None,
) -> list[Segment]:
    """Every segment of the matching classes. With `clips`, each is also written to that folder as an MP4 file.

    `exclude` is a table of spans (video, start, end) that are black in the clips.
    """
    opened = Predictions.open(predictions)
    found: list[Segment] = []
    rates, notes = {}, set()
    for operation in operations(opened, threshold):
        wanted = matching(pattern, operation.vocabulary)
        found += [segment for segment in operation.segments if segment.action in wanted]
        rates[operation.name] = operation.fps
        notes.add(operation.threshold_note)
    say(" ".join(sorted(notes)))
    if clips is None:
        return found
    footage, folder = Footage(opened, source, exclude), Path(clips)
    sources = {video: footage.source(video) for video in dict.fromkeys(segment.video for segment in found)}
    if lost := [video for video, each in sources.items() if each is None]:
        raise TercetError(f"Cannot find the pictures of {listing(lost)}. Say where they are with --source.")
    require_outside(folder, [each.path for each in sources.values() if each])
    require_empty(folder)  # An earlier clip could show what is now to be left out.
    for number, segment in enumerate(found):
        action = re.sub(r"\W+", "-", segment.action).strip("-")[:80]
        path = folder / f"{number + 1:04}_{segment.video[:100]}_{segment.start:g}s_{action}.mp4"
        pictures, fps = sources[segment.video], rates[segment.video]
        if pictures and write_copy(pictures, path, fps, segment.start, segment.end, footage.spans(segment.video)):
            found[number] = replace(segment, clip=str(path))
    return found
