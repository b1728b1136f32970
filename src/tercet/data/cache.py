"""The frame cache: each video's labelled frames, decoded and resized once, in a memory-mapped uint8 file."""

import hashlib
import mmap
import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from filelock import FileLock
from PIL import Image

from tercet.console import progress
from tercet.data.dataset import Video
from tercet.errors import TercetError
from tercet.files import atomic, digest, read_json, remove, remove_partial, write_json
from tercet.media.identity import Identity, picture_hash
from tercet.media.images import resize
from tercet.media.survey import SURVEYS, thumbnail
from tercet.user_cache import MODELS, cache_root, private_folder

_VERSION = 1
_DECODING = 3
"""The decoding version. Raise it when the same file would give different pixels, so that frames are decoded again."""
PREVIEWS = "tercet-previews"
"""The cache folder in which a review encodes pieces of video, each of which it deletes at once."""
_PIXELS = "frames.u8"
_ENTRY = "entry.json"


@dataclass(frozen=True)
class CachedVideo:
    video: Video
    """The video's labels, without its damaged frames."""
    path: Path
    size: int
    content: str
    """A hash of the pixels, the same wherever and whenever they were decoded."""

    def read(self, rows: np.ndarray) -> np.ndarray:
        """Read frames as [rows, size, size, 3]. The file is mapped only for this call, so it is never held whole."""
        with self.path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
            return np.frombuffer(mapped, np.uint8).reshape(-1, self.size, self.size, 3)[rows]

    def identity(self) -> Identity:
        """Return the video's identity, with a hash of every frame by its row. It is cached beside the pixels."""
        path = self.path.with_name(f"hashes-{self.content[:16]}.json")
        if not path.exists():
            pictures = (Image.fromarray(self.read(np.array([row]))[0]) for row in range(len(self.video.frames)))
            write_json(path, str(Identity.of(dict(enumerate(picture_hash(thumbnail(each)) for each in pictures)))))
        return Identity.parse(read_json(path))


class Frames:
    """The cached frames of several videos, indexed as one sequence of rows."""

    def __init__(self, cached: Sequence[CachedVideo]) -> None:
        self.cached = tuple(cached)
        self.videos = tuple(each.video for each in cached)
        self.starts = np.cumsum([0] + [len(video.frames) for video in self.videos])

    def __len__(self) -> int:
        return int(self.starts[-1])

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        owners = np.searchsorted(self.starts, rows, side="right") - 1
        size = self.cached[0].size
        images = np.empty((len(rows), size, size, 3), np.uint8)
        for owner in np.unique(owners):
            images[owners == owner] = self.cached[owner].read(rows[owners == owner] - self.starts[owner])
        return images

    def per_video(self, values: np.ndarray) -> list[np.ndarray]:
        return np.split(values, self.starts[1:-1])


def cache_frames(videos: Sequence[Video], fps: float, size: int) -> Frames:
    """Decode whatever is not in the cache yet, or has changed since it was put there."""
    with progress("Decoding frames", sum(len(video.frames) for video in videos)) as advance:
        return Frames([_cache_video(video, fps, size, advance) for video in videos])


def _cache_video(video: Video, fps: float, size: int, advance: Callable[[int], None]) -> CachedVideo:
    source = video.source
    assert source is not None, "check refuses to train on a video without frames"
    location = str(source.location.resolve())
    folder = private_folder("frames") / digest(_VERSION, location, source.name, fps, size, video.frames.tobytes())
    folder.mkdir(mode=0o700, exist_ok=True)
    pixels, frame_bytes = folder / _PIXELS, size * size * 3
    needed = len(video.frames) * frame_bytes
    with FileLock(folder / "lock"):
        stamp = digest(_DECODING, source.stamp())
        entry = read_json(folder / _ENTRY) if (folder / _ENTRY).exists() else {}
        if entry.get("stamp") == stamp and pixels.exists() and pixels.stat().st_size == entry["frames"] * frame_bytes:
            advance(len(video.frames))
            return CachedVideo(_without(video, entry["damaged"]), pixels, size, entry["content"])
        remove(folder / _ENTRY)
        remove_partial(folder)
        if needed > shutil.disk_usage(folder).free:
            raise TercetError(
                f"{folder.parent}: no room for the {needed / 1e9:.1f} GB of {video.name}'s frames. "
                "Run `tercet cache --clear`, or set TERCET_CACHE to a folder on a larger disk."
            )
        hasher, damaged = hashlib.sha256(), set(video.frames.tolist())
        with atomic(pixels) as target, open(target, "wb", opener=partial(os.open, mode=0o600)) as file:
            for frame, image in source.read(fps, partial(resize, size=size), video.frames.tolist()):
                file.write(image.data)
                hasher.update(image.data)
                damaged.remove(frame)
                advance(1)
        video = _without(video, sorted(damaged))
        entry = {"source": location, "frames": len(video.frames), "size": size, "content": hasher.hexdigest()}
        write_json(folder / _ENTRY, entry | {"stamp": stamp, "damaged": sorted(damaged)})
        return CachedVideo(video, pixels, size, hasher.hexdigest())


def _without(video: Video, damaged: list[int]) -> Video:
    if len(damaged) == len(video.frames):
        raise TercetError(f"{video.name}: all its labelled frames are damaged. Copy it again, or remove its labels.")
    return video.only(np.setdiff1d(video.frames, damaged)) if damaged else video


@dataclass(frozen=True)
class CacheEntry:
    source: str
    frames: int
    size: int
    bytes: int


def cache(*, clear: bool = False) -> list[CacheEntry]:
    """List the cached videos. With `clear`, also delete them and all surveys, previews, models and compiled code."""
    entries = []
    for path in sorted((cache_root() / "frames").glob(f"*/{_ENTRY}")):
        entry = read_json(path)
        used = sum(file.stat().st_size for file in path.parent.iterdir())
        entries.append(CacheEntry(entry["source"], entry["frames"], entry["size"], used))
    if clear:
        # TERCET_CACHE may point at a folder that holds other things: delete only what Tercet names.
        hashed = "[0-9a-f]" * len(digest())
        for path in [*cache_root().glob(f"frames/{hashed}"), *cache_root().glob(f"{SURVEYS}/{hashed}.json")]:
            remove(path)
        for name in ("tercet-compiled", PREVIEWS, MODELS):
            remove(cache_root() / name)
    return entries
