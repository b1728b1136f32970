"""Finding the operations in whatever a user gives as input."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tercet.console import say
from tercet.data.library import DRAFT_ADVICE, MEDIA_FOLDERS, listed_library
from tercet.data.load import layout, load_dataset
from tercet.data.operations import operations_file
from tercet.errors import TercetError, listing
from tercet.files import PathLike, as_path, child
from tercet.media.features import FEATURE_SUFFIXES, FeatureFile
from tercet.media.search import Found, search
from tercet.media.sources import Source, VideoFile
from tercet.tables import is_table


@dataclass
class Archive:
    sources: dict[str, Source] = field(default_factory=dict)
    """The sources that can be read, by name."""
    patients: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)
    """The reason why each unreadable source cannot be read, by its name."""
    notes: list[str] = field(default_factory=list)

    def warn(self) -> "Archive":
        """Print a warning for each note and each unreadable source, and return the archive."""
        for note in [*self.notes, *self.failed.values()]:
            say(f"Warning: {note}")
        return self


def read_inputs(inputs: Sequence[PathLike]) -> Archive:
    """Find the operations in the inputs.

    Each input is a video file, a frame folder, a folder of either, a dataset, or a table of operations.
    """
    result, named = Archive(), defaultdict[str, list[Source]](list)
    for path in {path.absolute(): path for path in map(as_path, inputs)}.values():
        for source in _sources_at(path, result):
            named[source.name.casefold()] += [source] * (source not in named[source.name.casefold()])
    for source, *others in named.values():
        if others:  # They would overwrite each other's results.
            paths = listing((each.path for each in (source, *others)), 3)
            result.failed[source.name] = f"{paths} are all named '{source.name}'. Rename them. Or else: {DRAFT_ADVICE}"
        elif source.name not in result.failed:
            result.sources[source.name] = source
    return result


def find_sources(inputs: Sequence[PathLike]) -> dict[str, Source]:
    """Return the inputs' readable sources by name, and warn about whatever is skipped."""
    found = read_inputs(inputs)
    if not found.sources:
        raise TercetError("\n".join(found.failed.values()))
    return found.warn().sources


def one_source(video: PathLike | Source) -> Source:
    if isinstance(video, Source):
        return video
    sources = find_sources([video])
    if len(sources) > 1:
        raise TercetError(f"{video}: holds several videos ({listing(sources)}). Give one, or use `tercet.predict`.")
    return next(iter(sources.values()))


def _sources_at(path: Path, result: Archive) -> list[Source]:
    if path.is_file() and not is_table(path):
        return [FeatureFile(path) if path.suffix.lower() in FEATURE_SUFFIXES else VideoFile(path)]
    if not path.exists():
        raise TercetError(f"{path}: no such file or folder.")
    kind = layout(path)
    if kind in ("esad", "voc"):  # Their videos' frames share folders.
        return [video.source for video in load_dataset(path).videos if video.source]
    table = path if path.is_file() else operations_file(path)
    if not table and path.name.lower() == "videos":
        table = operations_file(path.parent)
    folder = (child(path, *MEDIA_FOLDERS) if kind else None) or path
    found = search(folder) if folder.is_dir() and (table or folder != path or not kind) else Found()
    found.others = [other for other in found.others if other != table]
    if table:
        library = listed_library(table, found, folder)
        result.patients |= library.patients
        result.failed |= {each.video: each.message for each in library.problems if each.video}
        result.notes += [each.message for each in library.problems if not each.video] + found.notes()
        return library.sources
    if not found.sources:
        raise TercetError(
            " ".join([f"{path}: holds no video file and no numbered images, such as 000017.png.", *found.notes()])
        )
    result.notes += found.notes()
    return found.sources
