"""A whole model: one or more members, each a frame model with or without a temporal one."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from tercet.models.decoder import Decoder, WindowModel
from tercet.models.frame import FrameModel
from tercet.models.layout import Layout
from tercet.models.smoother import Smoother
from tercet.models.spec import MemberSpec, ModelSpec, TemporalSpec
from tercet.models.tcn import Tcn
from tercet.models.temporal import State, Temporal
from tercet.outputs.base import Context, Encoded
from tercet.outputs.registry import output_named
from tercet.vocabulary import Vocabulary

_DARK_LEVEL = 24
_LIT_SHARE = 0.005
Custom = Mapping[str, type[WindowModel]]
"""Users' own temporal models, by their bare names. A model's files never name a module, so whoever loads them does."""


def is_lit(images: Tensor) -> Tensor:
    """[B, 3, S, S] → [B]: false for a black frame, even with a little noise or text on it."""
    return (images[:, :, ::4, ::4] > _DARK_LEVEL).float().mean(dim=(1, 2, 3)) > _LIT_SHARE


def new_temporal(spec: TemporalSpec, features: int, vocabulary: Vocabulary, custom: Custom | None = None) -> Temporal:
    outputs = len(Layout(vocabulary))
    match spec.kind:
        case "tcn":
            return Tcn(spec, features, outputs)
        case "decoder":
            return Decoder.published(spec, features, outputs)
        case "custom":
            assert custom is not None
            return Decoder([custom[spec.name](features, outputs, **spec.options)], spec.window, features)


class Member(nn.Module):
    def __init__(self, spec: MemberSpec, vocabulary: Vocabulary, fps: float, custom: Custom | None) -> None:
        super().__init__()
        self.frame = FrameModel(spec.frame, vocabulary)
        self.temporal = new_temporal(spec.temporal, self.frame.width, vocabulary, custom) if spec.temporal else None
        if spec.smoothing:
            self.temporal = Smoother(spec.smoothing, fps, len(vocabulary))

    def forward(self, encoded: Encoded, frames: Tensor, state: State | None = None) -> Tensor:
        """The frame model's outputs → triplet probabilities: of a whole video or, with a state, of its next frame."""
        from_frame = encoded["triplet"].sigmoid()
        if self.temporal is None:
            return from_frame
        inputs = encoded[self.temporal.reads]
        sets = self.temporal(inputs, frames) if state is None else self.temporal.step(inputs, frames[0], state)
        return self.temporal.probabilities(sets, from_frame)


class Network(nn.Module):
    def __init__(self, spec: ModelSpec, custom: Custom | None = None) -> None:
        super().__init__()
        self.spec, card = spec, spec.card
        self.members = nn.ModuleList(Member(member, card.vocabulary, card.fps, custom) for member in spec.members)
        self.outputs = {name: output_named(name) for name in card.outputs}

    def each(self) -> list[Member]:
        return [member for member in self.members if isinstance(member, Member)]

    @property
    def reads(self) -> set[str]:
        """What it needs of the frame models' tensors."""
        return {"triplet", *self.outputs, *(member.temporal.reads for member in self.each() if member.temporal)}

    def empty_states(self) -> list[State | None]:
        """One for each member."""
        return [member.temporal.history.empty() if member.temporal else None for member in self.each()]

    def empty_output_states(self) -> list[State | None]:
        """One for each further output."""
        shapes = (output.memory(self.spec.card.outputs[name]) for name, output in self.outputs.items())
        return [shape and State.empty(shape, self.each()[0].frame.mean.device) for shape in shapes]

    def triplets(
        self, encoded: Sequence[Encoded], frames: Tensor, lit: Tensor, states: Sequence[State | None] | None = None
    ) -> Tensor:
        """Each member's tensors → the model's [T, triplets] probabilities, zero on black frames."""
        inputs = zip(self.each(), encoded, states or [None] * len(encoded), strict=True)
        return average(self.spec, [member(each, frames, state) for member, each, state in inputs]) * lit[:, None]

    def further(
        self,
        encoded: Sequence[Encoded],
        triplets: Tensor,
        frames: Tensor,
        fps: float,
        lit: Tensor,
        states: Sequence[State | None],
    ) -> dict[str, Tensor]:
        """The further outputs by name, from the members that learned them. They take frames at any rate."""
        card, found = self.spec.card, {}
        for (name, output), state in zip(self.outputs.items(), states, strict=True):
            learned, members = card.outputs[name], zip(self.spec.members, encoded, strict=True)
            values = [each[name] for member, each in members if member.frame.outputs.get(name) == learned.classes]
            with torch.autocast(triplets.device.type, enabled=False):
                found[name] = output.finish(
                    values, Context(learned, card.vocabulary, triplets, frames, fps, lit), state
                )
        return found


def average(spec: ModelSpec, votes: Sequence[Tensor]) -> Tensor:
    """Combine the members' probabilities."""
    total = sum(member.weight for member in spec.members)
    in_logits = spec.average == "logits"
    terms = [
        member.weight / total * (torch.logit(vote, eps=1e-7) if in_logits else vote)
        for member, vote in zip(spec.members, votes, strict=True)
    ]
    return torch.stack(terms).sum(0).sigmoid() if in_logits else torch.stack(terms).sum(0)
