"""An operation's video in pieces that a browser plays."""

import math
import tempfile
import threading
from functools import lru_cache
from pathlib import Path

from tercet.data.cache import PREVIEWS
from tercet.media.copies import write_copy
from tercet.media.sources import Recording, Source
from tercet.media.video import browsers_play
from tercet.user_cache import private_folder

_PIECE_S = 20
_encoding = threading.Lock()


@lru_cache(256)
def pieces_of(source: Source) -> list[tuple[float, Path | float]]:
    """Return each piece's start, with its file if browsers play that, or else its end, to be encoded on request."""
    if isinstance(source, Recording) and all(map(browsers_play, source.parts)):
        return [(start, part) for (start, _), part in zip(source.extents, source.parts, strict=True)]
    pictured = source.pictured(1)
    numbers = sorted(
        {n for start, end in pictured for n in range(int(start // _PIECE_S), math.ceil(end / _PIECE_S - 1e-4))}
    )
    return [(n * _PIECE_S, min((n + 1) * _PIECE_S, pictured[-1][1])) for n in numbers]


def encoded(source: Source, start: float, end: float) -> bytes:
    with _encoding:  # A browser asks for one piece several times over.
        return _encoded(source, start, end)


@lru_cache(32)
def _encoded(source: Source, start: float, end: float) -> bytes:
    with tempfile.TemporaryDirectory(dir=private_folder(PREVIEWS)) as folder:
        path = Path(folder) / "piece.mp4"
        return path.read_bytes() if write_copy(source, path, 1, start, end, [], preview=True) else b""
