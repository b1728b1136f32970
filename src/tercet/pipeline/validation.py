"""Scoring the validation frames as the finished model will, so that what is selected is what ships."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from tercet.evaluation.protocols import triplet_ap
from tercet.models.network import is_lit
from tercet.models.smoother import Smoother
from tercet.models.spec import SmoothingSpec
from tercet.pipeline.inputs import Inputs

_FRAMES_AT_ONCE = 64


@dataclass(frozen=True)
class Validation:
    inputs: Inputs
    image_size: int | None
    """Of the frames to look for black ones among. None where there are only features."""
    smoothing: SmoothingSpec | None = None

    @cached_property
    def _lit(self) -> np.ndarray:
        if self.image_size is None:
            return np.ones(1, bool)
        frames = self.inputs.frames(self.inputs.validation, self.image_size)
        batches = np.array_split(np.arange(len(frames)), -(-len(frames) // _FRAMES_AT_ONCE))
        return np.concatenate([is_lit(torch.from_numpy(frames[rows]).permute(0, 3, 1, 2)).numpy() for rows in batches])

    def _per_video(self, values: np.ndarray) -> list[np.ndarray]:
        return np.split(values, np.cumsum([len(video.frames) for video in self.inputs.validation])[:-1])

    def smoothed(self, probabilities: np.ndarray) -> np.ndarray:
        """[validation frames, ≥ triplets] probabilities → those of the triplets, after any smoothing."""
        scores = probabilities[:, : len(self.inputs.vocabulary)]
        if self.smoothing is None:
            return scores
        smoother = Smoother(self.smoothing, self.inputs.fps, scores.shape[1])
        videos = zip(self._per_video(scores), self.inputs.validation, strict=True)
        logits = [smoother(torch.logit(torch.tensor(p), eps=1e-7), torch.tensor(v.frames))[0] for p, v in videos]
        return torch.cat(logits).sigmoid().numpy()

    def final(self, probabilities: np.ndarray) -> np.ndarray:
        """The same, and zero on black frames."""
        return self.smoothed(probabilities) * self._lit[:, None]

    def ap(self, probabilities: np.ndarray) -> float:
        return triplet_ap(self.inputs.vocabulary, *self.labelled(self.final(probabilities)))

    def labelled(self, scores: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Each video's labels and scores, without the frames whose labels are partial."""
        videos = self.inputs.validation
        return (
            [video.labels[video.fully_labelled] for video in videos],
            [own[video.fully_labelled] for video, own in zip(videos, self._per_video(scores), strict=True)],
        )
