"""An operation's identity: hashes of a few of its pictures, which outlast remuxing, re-encoding and resizing.

A hash is 24 bytes: the signs of 128 fixed random sums over a picture's fine detail, and 8 such sums over its colours.
Every sum is over the whole picture, so none stands for a place in it.
"""

import base64
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tercet.media.filters import detail, spread

PREFIX = "pictures:"
OPENING_S = 256
_BITS = 128
_CELLS = 24, 32
_SAMPLE = np.dtype([("second", "<u4"), ("detail", "<u8", 2), ("colour", "i1", 8)])
# From a hash function, since NumPy does not promise that its generators repeat in later versions.
_SIGNS = np.unpackbits(np.frombuffer(hashlib.shake_128(b"tercet").digest(_CELLS[0] * _CELLS[1] * 16), np.uint8))
_PROJECTION = _SIGNS.reshape(-1, _BITS).astype(np.float32) * 2 - 1
_TO_CHROMA = np.array([[-0.169, 0.5], [-0.331, -0.419], [0.5, -0.081]], np.float32)
_SAME_PICTURE = 22
"""The most bits in which hashes of one picture differ. A copy's differs in about 5, another operation's in 64 ± 7."""
_SAME_MOMENT = 36
"""A looser bound for pictures of the same second, since a copy at another frame rate shows a neighbouring frame."""
_SAME_SCENE = 48
_SAME_COLOUR = 5
"""The largest RMS colour difference between hashes of one picture, in levels of 255.

A copy differs by under 2, even with the wrong colour matrix.
"""
_SHARED_PICTURES = 5
_MOST_COMPARED = 512


def picture_hash(thumbnail: np.ndarray) -> bytes | None:
    """Hash a [96, 128, 3] uint8 picture. Return None for a black or plain one, which any operation could have."""
    grey = thumbnail.reshape(_CELLS[0], 4, _CELLS[1], 12).mean(axis=(1, 3), dtype=np.float32)
    fine = detail(np.log(grey + 16)) * spread(grey > 20, 1, np.minimum)  # Without the endoscope's circle.
    if (np.abs(fine) > 0.03).mean() < 0.05:
        return None
    coarse = thumbnail.reshape(6, 16, 8, 16, 3).mean(axis=1, dtype=np.float32).mean(axis=2)
    chroma = (coarse @ _TO_CHROMA).ravel()
    colour = np.rint(chroma @ _PROJECTION[: len(chroma), :8] / len(chroma) ** 0.5).clip(-127, 127).astype(np.int8)
    return np.packbits(np.tanh(10 * fine).ravel() @ _PROJECTION > 0).tobytes() + colour.tobytes()


def telling_seconds(seconds: np.ndarray, count: int) -> np.ndarray:
    """Choose which of these rising whole seconds to hash: the `count` roundest of all, and as many of the opening.

    Round means divisible by a high power of two. Two copies then choose alike, even where one is shorter or has gaps.
    """
    order = np.argsort(-(seconds & -seconds), kind="stable")
    by_roundness = np.concatenate([seconds[seconds == 0], seconds[order][seconds[order] > 0]])
    return np.union1d(by_roundness[:count], by_roundness[by_roundness < OPENING_S][:count])


@dataclass(frozen=True, eq=False)
class Identity:
    samples: np.ndarray
    """One record per hashed picture, with its `second`, and the `detail` and `colour` of its hash."""

    @classmethod
    def of(cls, hashes: Mapping[int, bytes | None]) -> "Identity":
        rows = [second.to_bytes(4, "little") + each for second, each in sorted(hashes.items()) if each]
        return cls(np.frombuffer(b"".join(rows), _SAMPLE))

    @classmethod
    def parse(cls, text: str) -> "Identity":
        """Read an identity from the text that `str` gives. Raise ValueError for other text."""
        return cls(np.frombuffer(base64.b64decode(text.removeprefix(PREFIX), validate=True), _SAMPLE))

    def __str__(self) -> str:
        return PREFIX + base64.b64encode(self.samples.tobytes()).decode()

    def __len__(self) -> int:
        return len(self.samples)

    def _distances(self, other: "Identity") -> np.ndarray:
        """Return the Hamming distance from each picture to each of the other's. It is the maximum if colours differ."""
        bits = np.bitwise_count(self.samples["detail"][:, None] ^ other.samples["detail"]).sum(axis=2)
        ours, theirs = (each.samples["colour"].astype(np.float32) for each in (self, other))
        squares = np.square(ours).sum(axis=1)[:, None] + np.square(theirs).sum(axis=1) - 2 * ours @ theirs.T
        return np.where(squares <= ours.shape[1] * _SAME_COLOUR**2, bits, _BITS)

    def in_step(self, other: "Identity", *, loosely: bool = False) -> bool | None:
        """Return whether both show the same pictures at the same times, or None if they share too few times to tell.

        `loosely` allows for clocks that are half a second apart. It suits one expected pair, and not a search.
        """
        distances = self._distances(other)[self.samples["second"][:, None] == other.samples["second"]]
        if len(distances) < max(min(3, max(len(self), len(other))), 1):
            return None
        return bool(np.median(distances) <= _SAME_SCENE if loosely else np.percentile(distances, 70) <= _SAME_MOMENT)

    def matches(self, other: "Identity") -> bool:
        """Return whether both show one operation: they are in step, or share several distinct pictures at any time."""
        return bool(self.in_step(other)) or self._shared(other)[0] >= _SHARED_PICTURES

    def shares_pictures(self, other: "Identity") -> bool:
        """Return whether two identities that hash every frame share several pictures, or most of the smaller one's."""
        fewer, many = sorted((self, other), key=len)
        some = Identity(fewer.samples[:: len(fewer) // _MOST_COMPARED + 1])
        different, in_all = some._shared(many)
        return different >= _SHARED_PICTURES or 2 * in_all > len(some)

    def recurs_in(self, other: "Identity") -> bool:
        """Return whether two distinct pictures among these few samples of a long video also occur in the other."""
        pieces = np.array_split(self.samples, len(self) // _MOST_COMPARED + 1)
        shared = [each[(Identity(each)._distances(other) <= _SAME_PICTURE).any(axis=1)] for each in pieces]
        return Identity(np.concatenate(shared)[:_MOST_COMPARED])._shared(other)[0] >= 2

    def _shared(self, other: "Identity") -> tuple[int, int]:
        """Count the pictures that the other identity has too: first without repeats, and then with them."""
        shared = Identity(self.samples[(self._distances(other) <= _SAME_PICTURE).any(axis=1)])
        # A title card or colour bars count once, however long they are shown.
        repeats = np.tril(shared._distances(shared) <= _SAME_PICTURE, -1).any(axis=1)
        return len(shared) - int(repeats.sum()), len(shared)
