"""An operation's identity: hashes of a few of its pictures, which outlast remuxing, re-encoding and resizing.

A hash is 128 bits, the signs of fixed random sums over a picture's fine detail. It holds no colour, no brightness and
no place in the picture.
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
_SAMPLE = np.dtype([("second", "<u4"), ("hash", "<u8", 2)])
# From a hash function, since NumPy does not promise that its generators repeat in later versions.
_SIGNS = np.unpackbits(np.frombuffer(hashlib.shake_128(b"tercet").digest(_CELLS[0] * _CELLS[1] * 16), np.uint8))
_PROJECTION = _SIGNS.reshape(-1, _BITS).astype(np.float32) * 2 - 1
_SAME_PICTURE = 22
"""In bits that differ. A copy's picture differs in about 5, and another operation's in 64 ± 7."""
_SAME_MOMENT = 36
"""A looser bound for pictures of the same second, since a copy at another frame rate shows a neighbouring frame."""
_SAME_SCENE = 48
_SHARED_PICTURES = 5


def picture_hash(thumbnail: np.ndarray) -> bytes | None:
    """Hash a [96, 128, 3] uint8 picture. None for a black or plain one, which any operation could have."""
    grey = thumbnail.reshape(_CELLS[0], 4, _CELLS[1], 12).mean(axis=(1, 3), dtype=np.float32)
    fine = detail(np.log(grey + 16)) * spread(grey > 20, 1, np.minimum)  # Without the endoscope's circle.
    if (np.abs(fine) > 0.03).mean() < 0.05:
        return None
    return np.packbits(np.tanh(10 * fine).ravel() @ _PROJECTION > 0).tobytes()


def telling_seconds(seconds: np.ndarray, count: int) -> np.ndarray:
    """Which of these rising whole seconds to hash: the `count` roundest of all, and the roundest of the opening.

    Round means divisible by a high power of two. Two copies then choose alike, even where one is shorter or has gaps.
    """
    order = np.argsort(-(seconds & -seconds), kind="stable")
    by_roundness = np.concatenate([seconds[seconds == 0], seconds[order][seconds[order] > 0]])
    return np.union1d(by_roundness[:count], by_roundness[by_roundness < OPENING_S][:count])


@dataclass(frozen=True, eq=False)
class Identity:
    samples: np.ndarray
    """Each has a `second` and a `hash`."""

    @classmethod
    def of(cls, hashes: Mapping[int, bytes | None]) -> "Identity":
        rows = [(second, np.frombuffer(each, "<u8")) for second, each in sorted(hashes.items()) if each]
        return cls(np.array(rows, _SAMPLE))

    @classmethod
    def parse(cls, text: str) -> "Identity":
        """Undo `str`. Raises ValueError for other text."""
        return cls(np.frombuffer(base64.b64decode(text.removeprefix(PREFIX), validate=True), _SAMPLE))

    def __str__(self) -> str:
        return PREFIX + base64.b64encode(self.samples.tobytes()).decode()

    def __len__(self) -> int:
        return len(self.samples)

    def _distances(self, other: "Identity") -> np.ndarray:
        return np.bitwise_count(self.samples["hash"][:, None] ^ other.samples["hash"]).sum(axis=2)

    def in_step(self, other: "Identity", *, loosely: bool = False) -> bool | None:
        """Whether both show the same pictures at the same times. None if they have too few times in common to tell.

        `loosely` allows for clocks that are up to a second apart. It suits one expected pair, and not a search.
        """
        distances = self._distances(other)[self.samples["second"][:, None] == other.samples["second"]]
        if len(distances) < max(min(3, max(len(self), len(other))), 1):
            return None
        return bool(np.median(distances) <= _SAME_SCENE if loosely else np.percentile(distances, 70) <= _SAME_MOMENT)

    def matches(self, other: "Identity") -> bool:
        """Whether both are of one operation: they are in step, or share several different pictures at any times."""
        if self.in_step(other):
            return True
        shared = Identity(self.samples[(self._distances(other) <= _SAME_PICTURE).any(axis=1)])
        # A title card or colour bars count once, however long they are shown.
        repeats = np.tril(shared._distances(shared) <= _SAME_PICTURE, -1).any(axis=1)
        return len(shared) - int(repeats.sum()) >= _SHARED_PICTURES
