"""Matching the names that people type: of videos, and of classes."""

import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePath

from tercet.data.official import name_key
from tercet.media.video import VIDEO_SUFFIXES

_MIN_LETTERS_FOR_A_TYPO = 5


def clean(text: str) -> str:
    """Text without its letter case and stray spaces."""
    return " ".join(unicodedata.normalize("NFC", text).lower().split())


def video_key(name: str) -> str:
    """The same for a video's name with or without its folder and extension, in any letter case."""
    path = PurePath(clean(name).replace("\\", "/"))
    return name_key(path.stem if path.suffix in VIDEO_SUFFIXES else path.name)


def near_duplicates(names: Iterable[str]) -> list[tuple[str, str]]:
    """Pairs that differ only in spacing and punctuation, or by one slip of the finger."""
    neighbourhoods = defaultdict(set)
    for name in names:
        letters = re.sub(r"[\W_]+", "", name)
        neighbourhoods[letters].add(name)
        if len(letters) >= _MIN_LETTERS_FOR_A_TYPO:
            for index, letter in enumerate(letters):
                if not letter.isdigit():  # "segment 2" and "segment 3" are meant to differ.
                    neighbourhoods[letters[:index] + letters[index + 1 :]].add(name)
    return sorted({pair for group in neighbourhoods.values() for pair in itertools.combinations(sorted(group), 2)})
