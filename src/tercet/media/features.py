"""An operation that has no pictures, only a vector of features for each frame."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from tercet.errors import TercetError, listing
from tercet.files import digest, file_print, file_stamp
from tercet.media.numbering import other_scale
from tercet.media.times import Spans, spans_of

FEATURE_SUFFIXES = ".npy", ".npz"


@dataclass(frozen=True)
class FeatureFile:
    """A `.npy` file of [frames, width] whose row n is frame n, or a `.npz` file with `features` and `frame` ids."""

    path: Path
    extents: ClassVar[Spans] = ()
    pixel_aspect: ClassVar[float] = 1.0
    has_clock: ClassVar[bool] = False
    can_seek: ClassVar[bool] = True
    plays_in_browsers: ClassVar[bool] = False

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def location(self) -> Path:
        return self.path

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the file's rising frame ids, and their features."""
        try:
            content = np.load(self.path, mmap_mode="r", allow_pickle=False)
            values = content if isinstance(content, np.ndarray) else content["features"]
            frames = np.arange(len(values)) if values is content or "frame" not in content else content["frame"]
            sound = values.ndim == 2 and values.size and values.dtype.kind in "biuf" and frames.dtype.kind in "iu"
            if sound and frames.shape == values.shape[:1] and (np.diff(frames.astype(np.int64), prepend=-1) > 0).all():
                return frames.astype(np.int64), values
        except Exception:  # NumPy passes on whatever parsing a header or a ZIP file raises.
            pass
        raise TercetError(
            f"{self.path}: expected [frames, width] numbers or, in a .npz, `features` and rising `frame` ids."
        )

    def features(self, frames: np.ndarray) -> np.ndarray:
        ids, values = self.arrays()
        if not np.isfinite(own := np.asarray(values[np.searchsorted(ids, frames)], np.float32)).all():
            raise TercetError(f"{self.path}: expected finite numbers; found NaN or infinity.")
        return own

    @cached_property
    def _frames(self) -> np.ndarray:
        return self.arrays()[0]

    def frame_ids(self, fps: float) -> np.ndarray:
        return self._frames

    def pictured(self, fps: float) -> Spans:
        return spans_of(self._frames, fps)

    def own_rate(self, fps: float) -> float:
        return fps

    def faults(self, frames: np.ndarray, fps: float) -> list[str]:
        try:
            missing, scale = np.setdiff1d(frames, self._frames), other_scale(self._frames, frames)
        except TercetError as error:
            return [str(error)]
        if scale:
            return [f"{self.path}: seems to have {scale} rows for each labelled frame. Keep every {scale}th."]
        return [f"{self.path}: has no row for the labelled frames {listing(missing)}."] * bool(len(missing))

    def notes(self, frames: np.ndarray | None = None) -> list[str]:
        return []

    @cached_property
    def fingerprint(self) -> str:
        return f"content:{file_print(self.path)}"

    def stamp(self) -> str:
        return digest(file_stamp(self.path))

    def shown(self, fps: float, start: float, end: float) -> Iterator[Any]:
        return iter(())

    def read(self, fps: float, prepare: Callable[[Any], Any], wanted: Sequence[int] | None = None) -> Iterator[Any]:
        return iter(())
