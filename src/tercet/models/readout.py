"""A member's last step: tracking the operation's phase, and calibrating the triplets given that phase."""

import torch
from torch import Tensor, nn

from tercet.models.calibration import Calibration
from tercet.models.course import STEPS, Course
from tercet.models.spec import MemberSpec
from tercet.models.temporal import State
from tercet.outputs.base import Encoded
from tercet.vocabulary import Vocabulary


class Readout(nn.Module):
    """A member's phase tracker and calibrator. It has only tables counted from labels, and runs at any frame rate."""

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
        """Turn a member's votes and any phase logits (`pictured`) into `triplet` and `phase` probabilities."""
        found, belief, calibration = {}, None, self.calibration
        with torch.autocast(votes.device.type, enabled=False):
            if self.course:
                instruments = calibration.evidence(votes) if calibration and self.in_context else None
                belief = self.course(pictured, instruments, frames, fps, lit, state)
                found["phase"] = belief.unflatten(1, (STEPS, -1)).sum(1)
            found["triplet"] = calibration(votes, belief if self.in_context else None) if calibration else votes
        return found
