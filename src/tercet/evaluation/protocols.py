"""The named ways of averaging AP, and a table of per-video results that can be averaged again under resampling."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tercet.errors import TercetError, suggestion
from tercet.metrics import average_precision, mean_present
from tercet.vocabulary import Vocabulary


@dataclass(frozen=True)
class Protocol:
    name: str
    description: str
    pooled: bool = False
    null_triplets: bool = True

    def scored(self, vocabulary: Vocabulary) -> np.ndarray:
        """Return a mask of the triplets that count towards the triplet AP (IVT)."""
        return ~vocabulary.is_null | self.null_triplets


PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        Protocol("official", "AP per video and class, averaged over videos and then over all classes"),
        Protocol("challenge", "as official, with the null triplets left out of IVT", null_triplets=False),
        Protocol("pooled", "AP per class over all videos' frames together", pooled=True),
    )
}


def protocol_named(name: str) -> Protocol:
    if name.lower() not in PROTOCOLS:
        raise TercetError(f"Unknown protocol '{name}'. {suggestion(name, PROTOCOLS)}")
    return PROTOCOLS[name.lower()]


@dataclass(frozen=True, eq=False)
class ComponentAP:
    """The AP of one component's classes. Labels and scores hold one [frames, classes] array per video."""

    names: tuple[str, ...]
    labels: list[np.ndarray]
    scores: list[np.ndarray]
    pooled: bool

    @cached_property
    def support(self) -> np.ndarray:
        """[videos, classes] The number of positive frames of each class in each video."""
        return np.array([labels.sum(axis=0) for labels in self.labels])

    @cached_property
    def per_video(self) -> np.ndarray:
        return np.array([average_precision(*pair) for pair in zip(self.labels, self.scores, strict=True)])

    @cached_property
    def per_class(self) -> np.ndarray:
        if self.pooled:
            return average_precision(np.concatenate(self.labels), np.concatenate(self.scores))
        return mean_present(self.per_video, axis=0)

    @property
    def mean(self) -> float:
        """The mean AP over classes, in percent, or NaN if no class occurs."""
        return 100 * float(mean_present(self.per_class))

    def resampled(self, weights: np.ndarray) -> np.ndarray:
        """Return how far each resample moves the mean AP, in points, given [resamples, videos] draws of each video.

        The result is [resamples].
        """
        if not self.pooled:
            return (weights - 1) @ self._pulls()
        with np.errstate(invalid="ignore", divide="ignore"):
            per_class = np.stack([self._pooled_ap(column, weights) for column in range(len(self.names))], axis=1)
        return 100 * mean_present(per_class) - self.mean

    def _pulls(self) -> np.ndarray:
        """Return [videos] influences: how far each video pulls the mean AP from where the other videos put it.

        Scoring each resample anew would understate the spread, since most classes occur in few videos: a class's mean
        lies too near its own videos. So each video is measured against the mean without it, and a class that is in one
        video only against the mean of all classes.
        """
        counts, videos = np.count_nonzero(self.support, axis=0), len(self.support)
        centres = np.where(counts > 1, self.per_class, self.mean / 100)
        residuals = np.nan_to_num(self.per_video - centres) / np.maximum(counts - 1, 1)
        return 100 * residuals.sum(axis=1) / np.count_nonzero(counts) * (videos - 1) / videos

    def _pooled_ap(self, column: int, weights: np.ndarray, chunk: int = 512) -> np.ndarray:
        """Return one class's pooled AP in each resample.

        The counts above each positive's score are sums over videos, so all resamples share one sort.
        """
        everything = [np.sort(scores[:, column]) for scores in self.scores]
        positives = [np.sort(s[y[:, column], column]) for y, s in zip(self.labels, self.scores, strict=True)]
        cuts = np.concatenate(positives)
        owners = np.repeat(np.arange(len(positives)), self.support[:, column])
        hits, frames = (
            np.array([len(values) - np.searchsorted(values, cuts) for values in group], np.float32).T
            for group in (positives, everything)
        )
        copies = np.ascontiguousarray(weights.T, np.float32)
        total = np.zeros(len(weights))
        for start in range(0, len(cuts), chunk):
            part = slice(start, start + chunk)
            precision = (hits[part] @ copies) / np.maximum(frames[part] @ copies, 1)
            total += np.einsum("pr,pr->r", precision, copies[owners[part]])
        return total / (weights @ self.support[:, column])


def component_ap(
    key: str, vocabulary: Vocabulary, labels: Sequence[np.ndarray], scores: Sequence[np.ndarray], protocol: Protocol
) -> ComponentAP:
    """Score one of i, v, t, iv, it and ivt from each video's triplet labels and scores."""
    if key == "ivt":
        keep = protocol.scored(vocabulary)
        names = tuple(name for name, kept in zip(vocabulary.names, keep, strict=True) if kept)
        return ComponentAP(names, [y[:, keep] for y in labels], [s[:, keep] for s in scores], protocol.pooled)
    component = vocabulary.components[key]
    project = component.project
    return ComponentAP(component.names, list(map(project, labels)), list(map(project, scores)), protocol.pooled)


def triplet_ap(vocabulary: Vocabulary, labels: Sequence[np.ndarray], scores: Sequence[np.ndarray]) -> float:
    """Return the official triplet AP in percent, which is the figure that training selects on."""
    return component_ap("ivt", vocabulary, labels, scores, PROTOCOLS["official"]).mean
