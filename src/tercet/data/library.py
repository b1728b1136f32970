"""The operations that a folder has pictures of, and which of them a name in a label stands for."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from tercet.data.names import clean, folders_of, video_key
from tercet.data.operations import operations_file, read_operations
from tercet.data.problems import Problem
from tercet.errors import listing
from tercet.files import child
from tercet.media.search import Found, search
from tercet.media.sources import Source

MEDIA_FOLDERS = "videos", "data", "images", "features"
DRAFT_ADVICE = "`tercet check FOLDER --draft` drafts an operations.csv, which names operations and joins their parts."


@dataclass(frozen=True)
class Meant:
    """What a video name in the labels refers to: a whole operation, or one of its files."""

    source: Source
    part: int | None = None

    def extent(self, fps: float) -> tuple[float, float]:
        """Return the start and end of the operation or file, in seconds on the operation's clock."""
        return (0.0, self.source.pictured(fps)[-1][1]) if self.part is None else self.source.extents[self.part]


@dataclass
class Library:
    sources: list[Source] = field(default_factory=list)
    about: dict[str, dict[str, str]] = field(default_factory=dict)
    """The further columns of `operations.csv`, by the source's name."""
    problems: list[Problem] = field(default_factory=list)
    paths: list[tuple[Path, Meant]] = field(default_factory=list)
    """Each file or folder that a label may name, relative to the videos' folder, and what it refers to."""
    _meant: dict[str, Meant | None] = field(default_factory=dict)

    @cached_property
    def _by_name(self) -> dict[str, list[Source]]:
        named = defaultdict(list)
        for source in self.sources:
            named[video_key(source.name)].append(source)
        return named

    @cached_property
    def patients(self) -> dict[str, str]:
        return {name: clean(about["patient"]) for name, about in self.about.items() if "patient" in about}

    @property
    def twins(self) -> list[list[Source]]:
        """Return the groups of sources that share a name."""
        return [group for group in self._by_name.values() if len(group) > 1]

    @cached_property
    def _by_ending(self) -> dict[tuple[str, ...], list[tuple[Path, Meant]]]:
        endings = defaultdict(list)
        for path, meant in self.paths:
            for ending in {_loosely(path.name), _loosely(_bare(path, meant))}:
                endings[ending].append((path, meant))
        return endings

    def find(self, name: str) -> Meant | None:
        """Look up a name as an operation's, or else as a file's or folder's. Return None unless exactly one fits."""
        if name not in self._meant:
            fits = [(path, meant) for path, meant in self._by_ending.get(_loosely(name), []) if _is_in(name, path)]
            exact = [
                (path, meant)
                for path, meant in fits
                if video_key(name) in map(video_key, (path.name, _bare(path, meant)))
            ]
            own = [meant for path, meant in exact if path.name == meant.source.name and len(path.parts) == 1]
            found = set(own if own and not folders_of(name) else [meant for _, meant in exact or fits])
            self._meant[name] = found.pop() if len(found) == 1 else None
            if self._meant[name] and not exact:
                message = f"'{name}' in the labels is taken to be {fits[0][0].name}, the only video that fits."
                self.problems.append(Problem("warning", message, kind="names that were matched so"))
        return self._meant[name]

    def source(self, name: str) -> Source | None:
        """Return the source of this name if it is a whole operation, for labels that count its frames."""
        return meant.source if (meant := self.find(name)) and meant.part is None else None

    def why_not(self, name: str) -> str:
        """Explain why a name was not found. Suggest no similar name, since the nearest would be another patient's."""
        fits = [path for path, _ in self._by_ending.get(_loosely(name), []) if _is_in(name, path)]
        return f"'{name}' could be any of {listing(fits, 4)}." if fits else f"videos/ has no '{name}'."


def _bare(path: Path, meant: Meant) -> str:
    """Return a file's name without its suffix, which need not be a usual video suffix."""
    return path.stem if path.stem == meant.source.name or meant.part is not None else path.name


def _loosely(name: str) -> tuple[str, ...]:
    """Return a key for a name that ignores leading zeros, spaces and brackets, which spreadsheets and uploads alter."""
    pieces = re.findall(r"\d+|[^\W\d_]+", key := video_key(name))
    return tuple(piece.lstrip("0") for piece in pieces) or (key,)


def _is_in(name: str, path: Path) -> bool:
    """Return whether the folders in a name agree with those of a path, as far up as both go."""
    given = [folder for folder in folders_of(name) if folder not in MEDIA_FOLDERS]
    return all(_loosely(a) == _loosely(b) for a, b in zip(reversed(given), reversed(path.parent.parts), strict=False))


def read_library(root: Path, usual: str) -> Library:
    """Read a dataset's operations from its `operations.csv`, or else from whatever its folder of videos holds.

    `usual` is that folder's name in the dataset's layout.
    """
    media, table = child(root, usual, *MEDIA_FOLDERS), operations_file(root)
    found = search(media) if media and media.is_dir() else Found()
    library = listed_library(table, found, media or root) if table else _found_library(found, media or root)
    for group in library.twins:
        message = f"{listing((each.path for each in group), 3)} have the same name to a label. {DRAFT_ADVICE}"
        library.problems.append(Problem("error", message, kind="names that several videos have"))
    library.problems += [Problem("warning", note, kind="folders that are passed over") for note in found.notes()]
    return library


def _found_library(found: Found, media: Path) -> Library:
    return Library(found.sources, paths=[(_below(each.path, media), Meant(each)) for each in found.sources])


def listed_library(table: Path, found: Found, media: Path) -> Library:
    library = Library()
    folders: dict[Path, set[Meant]] = defaultdict(set)
    files: set[Path] = set()
    for operation in read_operations(table):
        source, whole = operation.source, Meant(operation.source)
        library.sources.append(source)
        library.about[source.name] = operation.about
        library.problems += [Problem("obstacle", fault, source.name, "missing files") for fault in operation.faults]
        library.paths.append((Path(source.name), whole))
        for number, file in enumerate(operation.files):
            library.paths.append(
                (
                    path := _below(file, media, table.parent),
                    whole if len(operation.files) == 1 else Meant(source, number),
                )
            )
            folders[path.parent].add(whole)
            files.add(file.resolve())
    library.paths += [(folder, held.pop()) for folder, held in folders.items() if len(held) == 1 and folder.name]
    if unlisted := [each.path for each in found.sources if each.path.resolve() not in files]:
        library.problems.append(Problem("warning", f"Not in {table.name}, so left out: {listing(unlisted)}."))
    return library


def _below(path: Path, *folders: Path) -> Path:
    below = next((path.relative_to(folder) for folder in folders if path.is_relative_to(folder)), path)
    return below if below.name else Path(path.name)


def left_out(library: Library, used: Iterable[Source | None], why: str) -> Sequence[Problem]:
    names = {source.name for source in used if source}
    unused = [source.name for source in library.sources if source.name not in names]
    return [Problem("warning", f"{listing(unused)}: {why}, so left out.")] if unused else []
