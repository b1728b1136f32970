"""A whole model: one or more members, each a frame model with or without a temporal one."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from tercet.models.decoder import Decoder, WindowModel
from tercet.models.frame import FrameModel
from tercet.models.layout import Layout
from tercet.models.readout import Readout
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
"""Users' own temporal models, by class name. A model's files never name a module, so the caller supplies these."""


def is_lit(images: Tensor) -> Tensor:
    """Return a [B] mask of the [B, 3, S, S] images that are not black. A little noise or text still counts as black."""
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


def voted_columns(spec: MemberSpec, vocabulary: Vocabulary) -> int:
    """Return how many logits a member votes on: the triplets' and, if it is calibrated, the instruments'."""
    return len(vocabulary) + spec.calibrated * len(vocabulary.part(vocabulary.parts[0]).names)


class Member(nn.Module):
    def __init__(self, spec: MemberSpec, vocabulary: Vocabulary, fps: float, custom: Custom | None) -> None:
        super().__init__()
        self.spec, self.columns = spec, voted_columns(spec, vocabulary)
        self.frame = FrameModel(spec.frame, vocabulary)
        self.temporal = new_temporal(spec.temporal, self.frame.width, vocabulary, custom) if spec.temporal else None
        if spec.smoothing:
            self.temporal = Smoother(spec.smoothing, fps, self.columns)
        self.readout = Readout(spec, vocabulary)

    def forward(self, encoded: Encoded, frames: Tensor, state: State | None = None) -> Tensor:
        """Turn the frame model's outputs into votes, for a whole video or, given a state, for its next frame.

        Votes are the triplets' probabilities or, if they are still to be calibrated, logits.
        """
        logits = encoded["logits"][:, : self.columns]
        if self.temporal:
            inputs = encoded["features"] if self.spec.temporal else logits
            sets = self.temporal(inputs, frames) if state is None else self.temporal.step(inputs, frames[0], state)
            if self.spec.temporal:
                return self.temporal.probabilities(sets, logits.sigmoid())
            logits = sets[0]
        return logits if self.spec.calibrated else logits.sigmoid()


class Network(nn.Module):
    """A whole model, run in two steps: `votes` at the frame rate that it was trained at, then `finish` at any rate."""

    def __init__(self, spec: ModelSpec, custom: Custom | None = None) -> None:
        super().__init__()
        self.spec, card = spec, spec.card
        self.members = nn.ModuleList(Member(member, card.vocabulary, card.fps, custom) for member in spec.members)
        self.outputs = {name: output_named(name) for name in card.outputs}

    def each(self) -> list[Member]:
        return [member for member in self.members if isinstance(member, Member)]

    @property
    def reads(self) -> set[str]:
        """The names of the frame models' tensors that the network needs."""
        return {"logits", *self.outputs, *("features" for member in self.spec.members if member.temporal)}

    def empty_states(self) -> list[State | None]:
        """Return each member's initial temporal state for `votes`, or None where it has no such state."""
        return [member.temporal.history.empty() if member.temporal else None for member in self.each()]

    def empty_courses(self) -> list[State | None]:
        """Return each member's initial `Course` state for `finish`, or None where it tracks no phases."""
        return [member.readout.empty() for member in self.each()]

    def votes(
        self, encoded: Sequence[Encoded], frames: Tensor, states: Sequence[State | None] | None = None
    ) -> list[Tensor]:
        inputs = zip(self.each(), encoded, states or [None] * len(encoded), strict=True)
        return [member(each, frames, state).float() for member, each, state in inputs]

    def finish(
        self,
        encoded: Sequence[Encoded],
        votes: Sequence[Tensor],
        frames: Tensor,
        fps: float,
        lit: Tensor,
        courses: Sequence[State | None],
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the [T, triplets] probabilities, which are zero on black frames, and the further outputs by name."""
        finished = [
            each | member.readout(own, each.get("phase"), frames, fps, lit, course)
            for member, each, own, course in zip(self.each(), encoded, votes, courses, strict=True)
        ]
        triplets, card = average(self.spec, [each["triplet"] for each in finished]) * lit[:, None], self.spec.card
        further = {}
        for name, output in self.outputs.items():
            members = zip(self.spec.members, finished, strict=True)
            values = [each[name] for member, each in members if member.outputs.get(name) == card.outputs[name]]
            further[name] = output.finish(values, Context(card.vocabulary, triplets, lit))
        return triplets, further


def average(spec: ModelSpec, votes: Sequence[Tensor]) -> Tensor:
    """Combine the members' probabilities."""
    total = sum(member.weight for member in spec.members)
    in_logits = spec.average == "logits"
    terms = [
        member.weight / total * (torch.logit(vote, eps=1e-7) if in_logits else vote)
        for member, vote in zip(spec.members, votes, strict=True)
    ]
    return torch.stack(terms).sum(0).sigmoid() if in_logits else torch.stack(terms).sum(0)
