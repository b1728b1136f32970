"""A whole model: one or more members, each a frame model with or without a temporal one."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from tercet.models.decoder import Decoder
from tercet.models.frame import FrameModel, Outputs
from tercet.models.smoother import Smoother
from tercet.models.spec import MemberSpec, ModelSpec, TcnSpec, TemporalSpec
from tercet.models.tcn import Tcn
from tercet.models.temporal import State, Temporal
from tercet.vocabulary import Vocabulary

_DARK_LEVEL = 24
_LIT_SHARE = 0.005


def is_lit(images: Tensor) -> Tensor:
    """[B, 3, S, S] → [B]: false for a black frame, even with a little noise or text on it."""
    return (images[:, :, ::4, ::4] > _DARK_LEVEL).float().mean(dim=(1, 2, 3)) > _LIT_SHARE


def new_temporal(spec: TemporalSpec, features: int, vocabulary: Vocabulary) -> Temporal:
    outputs = len(Outputs(vocabulary))
    return Tcn(spec, features, outputs) if isinstance(spec, TcnSpec) else Decoder(spec, features, outputs)


class Member(nn.Module):
    def __init__(self, spec: MemberSpec, vocabulary: Vocabulary, fps: float) -> None:
        super().__init__()
        self.frame = FrameModel(spec.frame, vocabulary)
        self.temporal = new_temporal(spec.temporal, self.frame.width, vocabulary) if spec.temporal else None
        self.triplets = len(vocabulary)
        if spec.smoothing:
            self.temporal = Smoother(spec.smoothing, fps, self.triplets)

    def forward(self, features: Tensor, logits: Tensor, frames: Tensor, state: State | None = None) -> Tensor:
        """The frame model's outputs → triplet probabilities: of a whole video or, with a state, of its next frame."""
        from_frame = logits[:, : self.triplets].sigmoid()
        if self.temporal is None:
            return from_frame
        inputs = logits[:, : self.triplets] if isinstance(self.temporal, Smoother) else features
        sets = self.temporal(inputs, frames) if state is None else self.temporal.step(inputs, frames[0], state)
        return self.temporal.probabilities(sets, from_frame)


class Network(nn.Module):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec = spec
        self.members = nn.ModuleList(Member(member, spec.card.vocabulary, spec.card.fps) for member in spec.members)

    def each(self) -> list[Member]:
        return [member for member in self.members if isinstance(member, Member)]

    def empty_states(self) -> list[State | None]:
        return [member.temporal.history.empty() if member.temporal else None for member in self.each()]

    def forward(
        self,
        encoded: Sequence[tuple[Tensor, Tensor]],
        frames: Tensor,
        lit: Tensor,
        states: Sequence[State | None] | None = None,
    ) -> Tensor:
        """Each member's (features, logits) → the model's [T, triplets] probabilities, zero on black frames."""
        inputs = zip(self.each(), encoded, states or [None] * len(encoded), strict=True)
        votes = [member(features, logits, frames, state) for member, (features, logits), state in inputs]
        return average(self.spec, votes) * lit[:, None]


def average(spec: ModelSpec, votes: Sequence[Tensor]) -> Tensor:
    """Combine the members' probabilities."""
    stacked = torch.stack(list(votes))
    total = sum(member.weight for member in spec.members)
    shares = stacked.new_tensor([member.weight / total for member in spec.members]).view(-1, 1, 1)
    if spec.average == "logits":
        return (torch.logit(stacked, eps=1e-7) * shares).sum(0).sigmoid()
    return (stacked * shares).sum(0)
