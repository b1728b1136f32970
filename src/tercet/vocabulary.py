"""Class names, and how a triplet maps to its parts."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from tercet.errors import TercetError, listing

PARTS = ("instrument", "verb", "target")
PARTS_OF_A_NAME = {1: ("verb",), 2: PARTS[1:], 3: PARTS}
"""What the words of a name such as `cut/duct` stand for, by their number."""
COMPONENTS = ("i", "v", "t", "iv", "it", "ivt")
MAX_CLASSES = 10_000
UNKNOWN = "?"
"""The placeholder for a part of an action that is not known."""
HEAD_SHARE = 0.11
"""A class in more than this share of the training frames is a head class: 10,000 of CholecT45's 90,489."""


def null_name(part: str) -> str:
    """Return the name that a triplet uses for an absent part, such as the target of an idle instrument."""
    return f"null_{part}"


@lru_cache(2**16)
def class_key(name: str) -> str:
    """Return a key for matching names that ignores letter case, spaces, hyphens, underscores and a final full stop."""
    return re.sub(r"[\s_\u2010-\u2015-]+|\.(?=/|$)", "", unicodedata.normalize("NFKC", name).casefold())


def is_absent(part: str, name: str) -> bool:
    return class_key(name) in (class_key(null_name(part)), "null", "none")


class Spelling:
    """A callable that respells each name in a triplet as it was spelled in the first triplet that had it."""

    def __init__(self, triplets: Iterable[Sequence[str]] = ()) -> None:
        self._first: dict[tuple[int, str], str] = {}
        for triplet in triplets:
            self(triplet)

    def __call__(self, triplet: Sequence[str]) -> tuple[str, ...]:
        return tuple(self._first.setdefault((place, class_key(name)), name) for place, name in enumerate(triplet))


@dataclass(frozen=True)
class Component:
    """The classes of a part or a pair of parts, and the one that each triplet belongs to."""

    names: tuple[str, ...]
    of_triplet: np.ndarray

    def project(self, values: np.ndarray) -> np.ndarray:
        """Reduce [frames, triplets] to [frames, classes] by taking the maximum over each class's triplets."""
        return self._reduced(np.maximum, values)

    def total(self, probabilities: np.ndarray) -> np.ndarray:
        """Reduce [frames, triplets] to [frames, classes] by summing over each class's triplets, capped at 1."""
        return self._reduced(np.add, probabilities).clip(max=1)

    def _reduced(self, operation: np.ufunc, values: np.ndarray) -> np.ndarray:
        order = np.argsort(self.of_triplet, kind="stable")
        starts = np.searchsorted(self.of_triplet[order], np.arange(len(self.names)))
        return operation.reduceat(values[:, order], starts, axis=1)


@dataclass(frozen=True)
class Vocabulary:
    """The triplets that a dataset labels or a model scores. `parts` says which of the three they have."""

    triplets: tuple[tuple[str, ...], ...]
    parts: tuple[str, ...] = PARTS

    def __post_init__(self) -> None:
        if not bool(self.parts) <= len(self.triplets) <= MAX_CLASSES:
            raise TercetError(f"A vocabulary holds 1 to {MAX_CLASSES:,} classes; this one has {len(self.triplets):,}.")
        if wrong := ["/".join(triplet) for triplet in self.triplets if len(triplet) != len(self.parts)]:
            raise TercetError(f"Expected classes named {'/'.join(self.parts)}; found {listing(wrong, 3)}.")
        if repeated := [name for name, count in Counter(self.names).items() if count > 1]:
            raise TercetError(f"The vocabulary lists {listing(repeated)} twice. Keep one of each.")

    @classmethod
    def of(cls, triplets: Iterable[Sequence[str]], parts: Sequence[str] = PARTS) -> "Vocabulary":
        return cls(tuple(tuple(triplet) for triplet in triplets), tuple(parts))

    def __len__(self) -> int:
        return len(self.triplets)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple("/".join(triplet) for triplet in self.triplets)

    @cached_property
    def keys(self) -> tuple[str, ...]:
        """Return the keys by which classes are matched between a model and labels, or between two models."""
        return tuple(map(class_key, self.names))

    @cached_property
    def components(self) -> dict[str, Component]:
        """Return the components (i, v, t, iv, it, ivt) that these parts allow. `ivt` is always the whole class."""
        initials = [part[0] for part in self.parts]
        found = {}
        for key in COMPONENTS:
            letters = initials if key == "ivt" else list(key)
            if set(letters) <= set(initials):
                names = ["/".join(triplet[initials.index(letter)] for letter in letters) for triplet in self.triplets]
                index = {name: number for number, name in enumerate(dict.fromkeys(names))}
                found[key] = Component(tuple(index), np.array([index[name] for name in names]))
        return found

    def part(self, part: str) -> Component:
        return self.components[part[0]]

    @cached_property
    def is_null(self) -> np.ndarray:
        """Return a mask of the triplets that stand for an instrument that is in view and idle."""
        has_both = self.parts[-2:] == PARTS[1:]
        return np.array([has_both and all(map(is_absent, PARTS[1:], each[-2:])) for each in self.triplets], bool)

    def to_json(self) -> dict[str, object]:
        return {"parts": list(self.parts), "triplets": [list(triplet) for triplet in self.triplets]}


NO_ACTIONS = Vocabulary((), ())
"""The empty vocabulary of a dataset that has only phases."""

_CHOLEC_TARGETS = {
    "grasper": {
        "dissect": "cystic_plate gallbladder omentum",
        "grasp": "cystic_artery cystic_duct cystic_pedicle cystic_plate gallbladder gut liver omentum peritoneum "
        "specimen_bag",
        "pack": "gallbladder",
        "retract": "cystic_duct cystic_pedicle cystic_plate gallbladder gut liver omentum peritoneum",
    },
    "bipolar": {
        "coagulate": "abdominal_wall_cavity blood_vessel cystic_artery cystic_duct cystic_pedicle cystic_plate "
        "gallbladder liver omentum peritoneum",
        "dissect": "adhesion cystic_artery cystic_duct cystic_plate gallbladder omentum",
        "grasp": "cystic_plate liver specimen_bag",
        "retract": "cystic_duct cystic_pedicle gallbladder liver omentum",
    },
    "hook": {
        "coagulate": "blood_vessel cystic_artery cystic_duct cystic_pedicle cystic_plate gallbladder liver omentum",
        "cut": "blood_vessel peritoneum",
        "dissect": "blood_vessel cystic_artery cystic_duct cystic_plate gallbladder omentum peritoneum",
        "retract": "gallbladder liver",
    },
    "scissors": {
        "coagulate": "omentum",
        "cut": "adhesion blood_vessel cystic_artery cystic_duct cystic_plate liver omentum peritoneum",
        "dissect": "cystic_plate gallbladder omentum",
    },
    "clipper": {"clip": "blood_vessel cystic_artery cystic_duct cystic_pedicle cystic_plate"},
    "irrigator": {
        "aspirate": "fluid",
        "dissect": "cystic_duct cystic_pedicle cystic_plate gallbladder omentum",
        "irrigate": "abdominal_wall_cavity cystic_pedicle liver",
        "retract": "gallbladder liver omentum",
    },
}

CHOLEC = Vocabulary.of(
    [
        (instrument, verb, target)
        for instrument, verbs in _CHOLEC_TARGETS.items()
        for verb, targets in verbs.items()
        for target in targets.split()
    ]
    + [(instrument, null_name("verb"), null_name("target")) for instrument in _CHOLEC_TARGETS]
)
"""The 100 triplets of CholecT45 and CholecT50, in their official order."""

CHOLEC_PART_ORDER = {
    "instrument": tuple(_CHOLEC_TARGETS),
    "verb": ("grasp", "retract", "dissect", "coagulate", "clip", "cut", "aspirate", "irrigate", "pack", "null_verb"),
    "target": (
        *("gallbladder", "cystic_plate", "cystic_duct", "cystic_artery", "cystic_pedicle", "blood_vessel", "fluid"),
        *("abdominal_wall_cavity", "liver", "adhesion", "omentum", "peritoneum", "gut", "specimen_bag", "null_target"),
    ),
}
"""The official numbering of the parts, which other tools' weights follow."""

CHOLEC_PHASES = (
    *("preparation", "carlot-triangle-dissection", "clipping-and-cutting", "gallbladder-dissection"),
    *("gallbladder-packaging", "cleaning-and-coagulation", "gallbladder-extraction"),
)
"""The seven phases of a cholecystectomy, spelled as in CholecT50's label files."""
