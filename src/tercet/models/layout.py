"""The assignment of the linear head's rows to outputs."""

from collections.abc import Mapping

import numpy as np

from tercet.outputs.base import Classes
from tercet.outputs.registry import output_named
from tercet.vocabulary import Vocabulary, class_key


class Layout:
    """The order of the head's rows: triplets, each part's classes, then those of any further outputs with rows."""

    def __init__(self, vocabulary: Vocabulary, further: Mapping[str, Classes] | None = None) -> None:
        self.vocabulary = vocabulary
        self.classes = {"triplet": vocabulary.names} | {part: vocabulary.part(part).names for part in vocabulary.parts}
        self.classes |= further or {}
        self.outputs = {name: output_named(name) for name in self.classes}
        self.heads: dict[str, slice] = {}
        self.rows: list[tuple[str, str]] = []
        for name, classes in self.classes.items():
            if self.outputs[name].has_rows:
                self.heads[name] = slice(len(self.rows), len(self.rows) + len(classes))
                self.rows += [(name, each) for each in classes]

    def __len__(self) -> int:
        return len(self.rows)

    def rows_in(self, other: "Layout") -> np.ndarray:
        """Return, for each row, the row of `other` that has the same output and class, or -1 if there is none."""
        theirs = {(group, class_key(name)): index for index, (group, name) in enumerate(other.rows)}
        return np.array([theirs.get((group, class_key(name)), -1) for group, name in self.rows])

    def joined(self, targets: Mapping[str, np.ndarray]) -> np.ndarray:
        """Join each output's targets into one [frames, rows] array, in the order of the head's rows."""
        return np.hstack([targets[name] for name in self.heads])
