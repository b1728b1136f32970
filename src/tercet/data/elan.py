"""ELAN's annotation files, one for each video."""

from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from pympi.Elan import Eaf

from tercet.data.actions import Mark, actions_of_marks
from tercet.data.cholec import label_files
from tercet.data.dataset import Dataset
from tercet.data.instances import read_xml
from tercet.data.library import Library
from tercet.data.problems import Problem
from tercet.data.settings import read_settings
from tercet.data.spans import Span
from tercet.data.timed import timed_dataset
from tercet.errors import TercetError
from tercet.files import child
from tercet.media.video import MAX_HOURS


def files_in(root: Path) -> list[Path]:
    folders = root, *(child(root, name) for name in ("annotations", "labels", "videos"))
    return [path for folder in folders for path in label_files(folder, ".eaf")]


def read_elan(root: Path, library: Library, fps: float) -> Dataset:
    settings, problems, marks = read_settings(root), list[Problem](), list[Mark]()
    owners: dict[object, Path] = {}
    for path in files_in(root):
        try:
            own = list(_marks(path, library))
            video = own and (library.find(own[0].span.video) or own[0].span.video)
            if video and owners.setdefault(video, path) != path:
                raise TercetError(f"{path}: labels the same video as {owners[video].name}. Keep one of the two files.")
            marks += own
        except TercetError as error:
            problems.append(Problem("error", str(error), kind="files that cannot be used"))
    return timed_dataset(root, "ELAN", actions_of_marks(marks, settings, problems), problems, library, settings, fps)


def _marks(path: Path, library: Library) -> Iterator[Mark]:
    read_xml(path)  # Refuses entities, which pympi's parser would expand.
    try:
        document = Eaf(str(path), suppress_version_warning=True)
        media: dict[str, str] = next(
            (each for each in document.media_descriptors if "audio" not in each.get("MIME_TYPE", "")), {}
        )
        origin = int(media.get("TIME_ORIGIN", 0))
        slots = {name: time for name, time in document.timeslots.items() if time is not None}
        rows = [
            (tier, slots[start] + origin, slots[end] + origin, label)
            for tier, (aligned, referring, *_) in document.tiers.items()
            for start, end, label in [
                *(each[:3] for each in aligned.values()),
                *((*_aligned(document, parent), label) for parent, label, *_ in referring.values()),
            ]
        ]
    except Exception:  # pympi raises a bare Exception, and passes on whatever a missing element causes.
        raise TercetError(f"{path}: expected an ELAN file in which every annotation has a start and an end.") from None
    # The link to the video outlives a renamed annotation file, but not a renamed video.
    names = [unquote(media[key]) for key in ("RELATIVE_MEDIA_URL", "MEDIA_URL") if media.get(key)]
    video = next((name for name in [*names, path.stem] if library.find(name)), [*names, path.stem][0])
    for tier, start, end, label in rows:
        if not 0 <= start <= end <= MAX_HOURS * 3_600_000:
            raise TercetError(f"{path}, tier {tier}: has an annotation from {start} to {end} ms.")
        yield Mark(Span(video, start / 1000, end / 1000, path, f"tier {tier} at {start / 1000:g} s"), tier, label)


def _aligned(document: Eaf, annotation: str) -> tuple[str, str]:
    """Return the time slots of an annotation, or of its nearest ancestor that has its own."""
    aligned, referring, *_ = document.tiers[document.annotations[annotation]]
    return aligned[annotation][:2] if annotation in aligned else _aligned(document, referring[annotation][0])
