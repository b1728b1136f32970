"""Matching the names that people type: of videos, and of classes."""

import difflib
import itertools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from pathlib import PurePath

from tercet.data.official import cholec_id
from tercet.errors import TercetError
from tercet.media.sources import Source
from tercet.media.video import VIDEO_SUFFIXES

_MIN_LETTERS_FOR_A_TYPO = 5


def clean(text: str) -> str:
    """Normalise text to lower case, with no stray spaces."""
    return " ".join(unicodedata.normalize("NFKC", text).lower().split())


def is_unknown(name: str) -> bool:
    """Return whether a cleaned name marks a value as unknown. An empty name means absent, not unknown."""
    return name == "unknown" or set(name) == {"?"}


def video_key(name: str) -> str:
    """Return a key for matching video names that ignores the folder, the extension and letter case."""
    path = PurePath(clean(name).replace("\\", "/"))
    bare = path.stem if path.suffix in VIDEO_SUFFIXES else path.name
    return cholec_id(bare) or bare


def folders_of(name: str) -> tuple[str, ...]:
    """Return the folders that a video's name includes."""
    return PurePath(clean(name).replace("\\", "/")).parent.parts


def by_key(sources: Iterable[Source]) -> dict[str, Source]:
    """Index sources by `video_key`, refusing two that labels could not tell apart."""
    found: dict[str, Source] = {}
    for source in sources:
        if (twin := found.setdefault(video_key(source.name), source)) is not source:
            raise TercetError(f"{twin.path} and {source.path} have the same name to a label. Rename one of them.")
    return found


def near_duplicates(names: Iterable[str]) -> list[tuple[str, str]]:
    """Return the pairs of names that differ only in spacing and punctuation, or by one typo."""
    neighbourhoods = defaultdict(set)
    for name in names:
        letters = re.sub(r"[\W_]+", "", name)
        neighbourhoods[letters].add(name)
        if len(letters) >= _MIN_LETTERS_FOR_A_TYPO:
            for index, letter in enumerate(letters):
                if not letter.isdigit():  # "segment 2" and "segment 3" are meant to differ.
                    neighbourhoods[letters[:index] + letters[index + 1 :]].add(name)
    return sorted({pair for group in neighbourhoods.values() for pair in itertools.combinations(sorted(group), 2)})


def likely_slips(rows: Mapping[str, int]) -> dict[str, str]:
    """Map each video name that looks like a typo for a commoner name to that name. `rows` counts each name's rows.

    The two have the same numbers and ending, as `cse1` and `case01` do, and no other name begins as the slip does.
    """
    starts, by_ending = {}, defaultdict(list)
    for name in rows:
        start, *rest = re.split(r"(\d+)", re.sub(r"(?<!\d)[\W_]+|[\W_]+(?!\d)", "", video_key(name)))
        starts[name] = start
        by_ending[tuple(piece.lstrip("0") for piece in rest if piece.strip("-_ ."))].append(name)
    uses = Counter(starts.values())
    slips = {}
    for ending, names in by_ending.items():
        for slip, name in itertools.permutations(names if ending else [], 2):
            one, other = starts[slip], starts[name]
            alike = one == other or (uses[one] == 1 and difflib.SequenceMatcher(None, one, other).ratio() >= 0.75)
            if alike and rows[slip] < rows[name]:
                slips[slip] = name
    return slips
