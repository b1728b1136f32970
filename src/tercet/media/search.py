"""Finding the videos and frame folders in a folder, and saying what else is there."""

from dataclasses import dataclass, field
from pathlib import Path

from tercet.errors import TercetError, listing
from tercet.files import children
from tercet.media.container import open_video
from tercet.media.features import FEATURE_SUFFIXES, FeatureFile
from tercet.media.images import IMAGE_SUFFIXES
from tercet.media.sources import FrameFolder, Source, VideoFile
from tercet.media.video import VIDEO_SUFFIXES


@dataclass
class Found:
    sources: list[Source] = field(default_factory=list)
    others: list[Path] = field(default_factory=list)
    """Files that are neither video nor numbered frames."""
    unusable: dict[Path, str] = field(default_factory=dict)
    """Folders that cannot be read as frames, each with a message."""

    def notes(self) -> list[str]:
        others = [f"Not video, so passed over: {listing((path.name for path in self.others), 10)}."]
        return others * bool(self.others) + list(self.unusable.values())


def search(folder: Path) -> Found:
    """Find the sources at any depth of a folder, which is itself a source if it holds frames.

    Feature files count as sources only if there are no others.
    """
    found = _search(folder, Found(), frozenset())
    if not found.sources:
        found.sources = [FeatureFile(path) for path in found.others if path.suffix.lower() in FEATURE_SUFFIXES]
        found.others = [path for path in found.others if path.suffix.lower() not in FEATURE_SUFFIXES]
    return found


def _search(folder: Path, found: Found, above: frozenset[Path]) -> Found:
    if (real := folder.resolve()) in above:  # A link that leads back.
        return found
    try:
        entries = children(folder)
    except OSError as error:
        found.unusable[folder] = f"{folder}: cannot be read ({error.strerror})."
        return found
    images = [path for path in entries if path.suffix.lower() in IMAGE_SUFFIXES]
    rest, before = [path for path in entries if path.suffix.lower() not in IMAGE_SUFFIXES], len(found.sources)
    for path in sorted(rest, key=Path.is_dir):
        if path.is_dir():
            _search(path, found, above | {real})
        elif path.suffix.lower() in VIDEO_SUFFIXES or _opens(path):
            found.sources.append(VideoFile(path))
        else:
            found.others.append(path)
    try:
        # Images beside videos, or beside folders of frames, are thumbnails.
        frames = FrameFolder.scan(folder) if images and len(found.sources) == before else None
    except TercetError as error:
        found.unusable[folder] = str(error)
        return found
    if frames and frames.files:
        found.sources.append(frames)
    else:
        found.others += images
    return found


def _opens(path: Path) -> bool:
    if not path.is_file():  # Opening a pipe would wait for ever.
        return False
    try:
        with open_video(path):
            return True
    except TercetError:
        return False
