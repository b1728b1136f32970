"""Scores validation frames exactly as the finished model will, so that selection measures the final predictions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.special import logit

from tercet.evaluation.protocols import triplet_ap
from tercet.models.layout import Layout
from tercet.models.network import is_lit, voted_columns
from tercet.models.readout import Readout
from tercet.models.smoother import Smoother
from tercet.models.spec import MemberSpec
from tercet.pipeline.inputs import Inputs
from tercet.pipeline.members import FrameSettings
from tercet.pipeline.start import readout_for

_FRAMES_AT_ONCE = 64


@dataclass(frozen=True)
class Validation:
    inputs: Inputs
    image_size: int | None
    """The image size at which frames are checked for being black. It is None if there are only features."""
    member: MemberSpec | None = None
    """The member whose smoothing and calibration are applied to the scores, or None to apply neither."""
    settings: FrameSettings | None = None
    """The training settings of `member`."""

    @cached_property
    def _lit(self) -> np.ndarray:
        if self.image_size is None:
            return np.ones(sum(len(video.frames) for video in self.inputs.validation), bool)
        frames = self.inputs.frames(self.inputs.validation, self.image_size)
        batches = np.array_split(np.arange(len(frames)), -(-len(frames) // _FRAMES_AT_ONCE))
        return np.concatenate([is_lit(torch.from_numpy(frames[rows]).permute(0, 3, 1, 2)).numpy() for rows in batches])

    @cached_property
    def _readout(self) -> Readout:
        assert self.member and self.settings
        return readout_for(self.member, self.settings, self.inputs)

    def _per_video(self, values: np.ndarray) -> list[np.ndarray]:
        return np.split(values, np.cumsum([len(video.frames) for video in self.inputs.validation])[:-1])

    def final(self, probabilities: np.ndarray) -> np.ndarray:
        """Turn the head's [validation frames, rows] probabilities into the model's final triplet probabilities."""
        if self.member and (self.member.smoothing or self.member.calibrated):
            logits = logit(probabilities.astype(float).clip(1e-30, 1 - 1e-7)).astype(np.float32)
            videos = zip(
                self._per_video(logits),
                (v.frames for v in self.inputs.validation),
                self._per_video(self._lit),
                strict=True,
            )
            probabilities = np.concatenate([self._finished(self.member, *map(torch.tensor, each)) for each in videos])
        return probabilities[:, : len(self.inputs.vocabulary)] * self._lit[:, None]

    def _finished(
        self, member: MemberSpec, logits: torch.Tensor, frames: torch.Tensor, lit: torch.Tensor
    ) -> np.ndarray:
        vocabulary, fps = self.inputs.vocabulary, self.inputs.fps
        votes = logits[:, : voted_columns(member, vocabulary)]
        if member.smoothing:
            votes = Smoother(member.smoothing, fps, votes.shape[1])(votes, frames)[0]
        if not member.calibrated:
            return votes.sigmoid().numpy()
        rows = Layout(vocabulary, member.frame.outputs).heads.get("phase")
        return self._readout(votes, rows and logits[:, rows], frames, fps, lit, self._readout.empty())[
            "triplet"
        ].numpy()

    def ap(self, probabilities: np.ndarray) -> float:
        return triplet_ap(self.inputs.vocabulary, *self.labelled(self.final(probabilities)))

    def labelled(self, scores: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Return each video's labels and scores, without the frames whose labels are partial."""
        videos = self.inputs.validation
        return (
            [video.labels[video.fully_labelled] for video in videos],
            [own[video.fully_labelled] for video, own in zip(videos, self._per_video(scores), strict=True)],
        )
