"""A member's last step: following the course of the operation, and calibrating the triplets in its light."""

import torch
from torch import Tensor, nn

from tercet.models.calibration import Calibration
from tercet.models.course import STEPS, Course
from tercet.models.spec import MemberSpec
from tercet.models.temporal import State
from tercet.outputs.base import Encoded
from tercet.vocabulary import Vocabulary


class Readout(nn.Module):
    """It has no weights, only tables that are counted from labels. It takes frames at any rate."""

    def __init__(self, spec: MemberSpec, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.course = Course(len(spec.phases)) if spec.phases else None
        # A model that is not smoothed scores each frame alone.
        self.in_context = bool(spec.calibrated and spec.phases and spec.smoothing)
        states = STEPS * len(spec.phases) * self.in_context
        self.calibration = Calibration(vocabulary, states) if spec.calibrated else None

    def empty(self) -> State | None:
        return self.course.empty() if self.course else None

    def forward(
        self, votes: Tensor, pictured: Tensor | None, frames: Tensor, fps: float, lit: Tensor, state: State | None
    ) -> Encoded:
        """A member's votes, and any logits of phases → the probabilities of each `triplet` and `phase`."""
        found, belief, calibration = {}, None, self.calibration
        with torch.autocast(votes.device.type, enabled=False):
            if self.course:
                instruments = calibration.evidence(votes) if calibration and self.in_context else None
                belief = self.course(pictured, instruments, frames, fps, lit, state)
                found["phase"] = belief.unflatten(1, (STEPS, -1)).sum(1)
            found["triplet"] = calibration(votes, belief if self.in_context else None) if calibration else votes
        return found
