"""What Tercet learns from looking at a source's pictures: which operation it is, and when it is outside the body."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from tercet.console import progress
from tercet.files import digest, read_json, write_json
from tercet.media import outside
from tercet.media.identity import OPENING_S, Identity, picture_hash, telling_seconds
from tercet.media.sources import Source
from tercet.media.times import TIME_SLACK_S, Spans
from tercet.user_cache import private_folder

SURVEYS = "surveys"
_VERSION = 2
_PROBE_FPS = 6
_SMALLEST_JUDGED = 64
"""The fewest pixels on the longer side of a picture that is judged. A smaller one lacks the detail for the cues."""


def thumbnail(image: Image.Image) -> np.ndarray:
    return np.asarray(image.resize((128, 96), Image.Resampling.BILINEAR, reducing_gap=2.0))


class Glance(NamedTuple):
    """What is kept of one picture: its hash, and its points for being outside the body."""

    hash: bytes | None
    outside: float


def glance(image: Image.Image, second_look: outside.SecondLook | None = None) -> Glance:
    small = thumbnail(image)
    judged = max(image.size) >= _SMALLEST_JUDGED
    return Glance(picture_hash(small), outside.points(small, second_look) if judged else 0.0)


def _seconds(source: Source, fps: float) -> tuple[float, np.ndarray, np.ndarray]:
    """Return the rate to read a source at, the whole seconds that it has a picture for, and the frame id of each."""
    if source.has_clock:
        return 1, source.frame_ids(1), source.frame_ids(1)
    frames = source.frame_ids(fps)
    seconds, firsts = np.unique((frames / fps + TIME_SLACK_S).astype(np.int64), return_index=True)
    return fps, seconds, frames[firsts]


def identity_at(source: Source, fps: float, wanted: np.ndarray, seen: Mapping[int, Glance] | None = None) -> Identity:
    """Return the identity made by hashing a source at those of the `wanted` seconds that it has."""
    rate, seconds, frames = _seconds(source, fps)
    chosen = np.isin(seconds, wanted)
    second_of = dict(zip(frames[chosen].tolist(), seconds[chosen].tolist(), strict=True))
    ids = {frame: frame * fps / rate for frame in second_of}
    hashes = {frame: seen[int(id)].hash for frame, id in ids.items() if seen and id in seen}
    if missing := [frame for frame in second_of if frame not in hashes]:
        hashes |= source.read(rate, lambda image: picture_hash(thumbnail(image)), missing)
    return Identity.of({second_of[frame]: each for frame, each in hashes.items()})


def identify(source: Source, fps: float, seen: Mapping[int, Glance] | None = None) -> Identity:
    """Return a source's identity. `fps` is a frame folder's rate. Frames `seen` at that rate are not read again."""

    def read() -> str:
        _, seconds, _ = _seconds(source, fps)
        if source.has_clock:
            # Where every frame must be decoded to reach the next, only the opening is.
            wanted = telling_seconds(seconds if source.can_seek else seconds[:OPENING_S], 16)
        else:
            # Frames are cheap to reach, so a folder gives more, and also by position, which renumbering keeps.
            wanted = np.union1d(telling_seconds(seconds, 32), seconds[telling_seconds(np.arange(len(seconds)), 32)])
        return str(identity_at(source, fps, wanted, seen))

    return Identity.parse(_remembered("identity", source, 1 if source.has_clock else fps, read))


def outside_spans(glances: Iterable[tuple[int, Glance]], fps: float) -> Spans:
    """Return the spans that are outside the body, margins included, from a glance at each frame in turn."""
    watch = outside.Watch(1 / fps)
    for frame, each in glances:
        watch.see(frame / fps, each.outside)
    return watch.spans


def find_outside(source: Source, fps: float, second_look: outside.SecondLook | None = None) -> Spans:
    """Find the spans outside the body. A video is read once a second, and a frame folder, of rate `fps`, in full."""
    rate = 1.0 if source.has_clock else fps

    def glances() -> Iterator[tuple[int, Glance]]:
        with progress(f"Looking for footage outside the body in {source.name}", len(source.frame_ids(rate))) as advance:
            for each in source.read(rate, partial(glance, second_look=second_look)):
                advance(1)
                yield each

    if second_look:
        return outside_spans(glances(), rate)
    return [(start, end) for start, end in _remembered("outside", source, rate, lambda: outside_spans(glances(), rate))]


def outside_among(source: Source, fps: float, frames: np.ndarray, second_look: outside.SecondLook | None) -> np.ndarray:
    """Return whether each of these frames, judged alone, is from outside the body."""

    def judged() -> list[bool]:
        looks = dict(source.read(fps, partial(glance, second_look=second_look), frames.tolist()))
        return [frame in looks and bool(looks[frame].outside > outside.SURE) for frame in frames.tolist()]

    return np.array(_remembered(digest("outside", frames.tobytes(), bool(second_look)), source, fps, judged), bool)


def probe(source: Source, fps: float, every: int) -> Identity:
    """Hash one second in `every`, to search for another video's pictures among. `fps` is a frame folder's rate.

    A video's second is hashed many times over, so that one hash is in step with a copy that was cut at any moment.
    """

    def read() -> str:
        rate, frames = fps, source.frame_ids(fps)[::every]
        if source.has_clock:
            rate, frames = _PROBE_FPS, source.frame_ids(_PROBE_FPS)
            frames = frames[frames // _PROBE_FPS % every == 0]
        return str(Identity.of(dict(source.read(rate, lambda image: picture_hash(thumbnail(image)), frames.tolist()))))

    return Identity.parse(_remembered(f"probe {every}", source, fps, read))


def _remembered(kind: str, source: Source, fps: float, find: Callable[[], Any]) -> Any:
    """Return what `find` gives, cached until the source changes. Without a writable cache, it is found each time."""
    name, found = f"{digest(_VERSION, kind, source.stamp(), float(fps))}.json", None
    with suppress(OSError):
        if (path := private_folder(SURVEYS) / name).exists():
            found = read_json(path)
    if found is None:
        found = find()
        with suppress(OSError):
            write_json(private_folder(SURVEYS) / name, found)
    return found
