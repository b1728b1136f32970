"""Turning scores into actions: a triplet or, where only part of it is sure, `clipper/clip/?` or `clipper/?/?`."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tercet.predictions.segments import RELEASE, Segment, active_frames, segment, settled_segments
from tercet.predictions.thresholds import Thresholds
from tercet.vocabulary import UNKNOWN, Component, Vocabulary

_SURE = 0.5
"""The lowest threshold for an instrument's verb, so that an instrument has one verb at most."""


@dataclass(frozen=True)
class Level:
    """Actions that are named by their first parts alone. A score is the sum of their triplets' scores."""

    component: Component
    triplets: list[tuple[str, ...]]
    owners: np.ndarray
    """The index of each action's instrument."""
    thresholds: np.ndarray

    @cached_property
    def names(self) -> list[str]:
        return ["/".join(triplet) for triplet in self.triplets]


@dataclass(frozen=True)
class Rules:
    """How one model's scores become actions."""

    vocabulary: Vocabulary
    thresholds: Thresholds

    @cached_property
    def instruments(self) -> Component:
        return self.vocabulary.part(self.vocabulary.parts[0])

    @cached_property
    def levels(self) -> list[Level]:
        """The levels of partial action, the most specific first. Empty where there are no instrument thresholds."""
        if self.thresholds.instruments is None:
            return []
        levels, parts = [], self.vocabulary.parts
        for known in range(len(parts) - 1, 0, -1):
            component = self.vocabulary.components["".join(part[0] for part in parts[:known])]
            examples = np.unique(component.of_triplet, return_index=True)[1]
            triplets = [(*self.vocabulary.triplets[n][:known], *[UNKNOWN] * (len(parts) - known)) for n in examples]
            owners = self.instruments.of_triplet[examples]
            thresholds = np.array(self.thresholds.instruments)[owners].clip(min=_SURE * (known > 1))
            levels.append(Level(component, triplets, owners, thresholds))
        return levels

    @cached_property
    def triplets(self) -> dict[str, tuple[str, ...]]:
        """The parts of every name that a segment can have, the whole triplets first and in their order."""
        partial = [triplet for level in self.levels for triplet in level.triplets]
        return {"/".join(triplet): triplet for triplet in (*self.vocabulary.triplets, *partial)}

    def segments(self, video: str, frames: np.ndarray, scores: np.ndarray, fps: float) -> list[Segment]:
        """Find a video's segments. Time that no triplet covers goes to an instrument's verb, or else to it alone."""
        found = segment(video, frames, scores, fps, self.vocabulary.names, self.thresholds.triplets)
        if self.levels:
            named = self.instruments.project(active_frames(found, frames, fps, self.vocabulary.names))
        for level in self.levels:
            sums = level.component.total(scores)
            whole = segment(video, frames, sums, fps, level.names, level.thresholds.tolist())
            left = active_frames(whole, frames, fps, level.names) & ~named[:, level.owners]
            partial = settled_segments(video, frames, left, fps, level.names, sums)
            named |= Component(self.instruments.names, level.owners).project(
                active_frames(partial, frames, fps, level.names)
            )
            found += partial
        return sorted(found, key=lambda each: (each.start, each.action))

    def now(self, scores: np.ndarray, before: set[str]) -> tuple[dict[str, float], dict[str, float], set[str]]:
        """Return the triplets and the partial actions in progress in one frame of a stream, each likeliest first.

        The third value names all that is above its threshold. Pass it as `before` with the next frame.
        """
        said: list[dict[str, float]] = [{}, {}]
        above, named = set(), set[int]()
        for level in (self._whole, *self.levels):
            sums, earlier = level.component.total(scores[None])[0], set(named)
            for column in sorted(np.flatnonzero(sums >= RELEASE * level.thresholds), key=lambda n: -sums[n]):
                name = level.names[column]
                if name in before or sums[column] >= level.thresholds[column]:
                    above.add(name)
                    if level.owners[column] not in earlier:
                        said[level is not self._whole][name] = float(sums[column])
                        named.add(level.owners[column])
        return said[0], said[1], above

    @cached_property
    def _whole(self) -> Level:
        thresholds, triplets = np.array(self.thresholds.triplets), list(self.vocabulary.triplets)
        return Level(self.vocabulary.components["ivt"], triplets, self.instruments.of_triplet, thresholds)
