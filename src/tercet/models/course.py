"""The course of an operation: a hidden Markov model of its phases, of which only the forward pass is run."""

import torch
from torch import Tensor, nn

from tercet.models.temporal import State

STEPS = 4
"""The number of hidden steps chained in each phase. The chain makes a phase unlikely to end soon after it began."""
PICTURES_PER_S, INSTRUMENTS_PER_S = 0.5, 0.1
"""How much of one observation a second of each kind of evidence counts as, since nearby frames are correlated."""
LEAST_LOG = -6.0
"""The floor on a frame's log evidence for a phase, however sure the model is."""
SURPRISE_PER_S = 1e-10
"""The probability per second of a transition that the labels never showed."""
_SQUARINGS = 14


class Course(nn.Module):
    """A hidden Markov model of the phases, in which each state is one step of a phase.

    States are ordered by step: the first step of every phase, then the second of every phase, and so on.
    """

    rates: Tensor
    """[phases, phases] The rate of transitions from each phase to each other, per second spent in the first."""
    starts: Tensor
    """[phases] The probability that a video starts at each phase's first step. Otherwise it starts in any state."""
    pictures: Tensor
    """The weight of the frame model's own phase predictions as evidence, from 0 to 1."""

    def __init__(self, phases: int) -> None:
        super().__init__()
        self.states = STEPS * phases
        self.register_buffer("rates", torch.zeros(phases, phases))
        self.register_buffer("starts", torch.zeros(phases))
        self.register_buffer("pictures", torch.ones(()))

    def empty(self) -> State:
        return State.empty((1, self.states), self.rates.device)

    def transitions(self, seconds: Tensor) -> Tensor:
        """Return the [N, states, states] transition probabilities over each of [N] durations in seconds."""
        leaving, same = self.rates.sum(1), torch.eye(self.states, device=self.rates.device)
        ends = nn.functional.pad(self.rates / leaving[:, None].clamp(min=1e-12), (0, self.states - len(leaving)))
        following = torch.cat([same[len(leaving) :], ends])
        moment = seconds[:, None, None] / 2**_SQUARINGS
        moving = (moment * STEPS * leaving.repeat(STEPS)[:, None]).clamp(max=0.5)
        # The change from the identity is squared, since the matrix itself would round a moment's change away.
        change = moving * (following - same) + moment * SURPRISE_PER_S * (1 / self.states - same)
        for _ in range(_SQUARINGS):
            change = 2 * change + change @ change
        return (same + change).clamp(min=0)

    def forward(
        self, pictured: Tensor | None, instruments: Tensor | None, frames: Tensor, fps: float, lit: Tensor, state: State
    ) -> Tensor:
        """Return [T, states] probabilities, given each frame and all before it, and update `state` in place.

        The evidence is the frame model's [T, phases] logits, and the instruments' [T, states] log likelihoods.
        """
        stamps = torch.cat([state.stamps, frames + 1])
        gaps = (stamps[1:] - stamps[:-1]).float() / fps
        seen, logs = (gaps * lit)[:, None], self.rates.new_zeros(len(frames), self.states)
        if pictured is not None:
            # The head's outputs are sigmoids, so they are made to add up to one here.
            own = nn.functional.logsigmoid(pictured).log_softmax(1).clamp(min=LEAST_LOG).repeat(1, STEPS)
            logs = logs + self.pictures * (PICTURES_PER_S * seen).clamp(max=1) * own
        if instruments is not None:
            own = (instruments - instruments.amax(1, keepdim=True)).clamp(min=LEAST_LOG)
            logs = logs + (INSTRUMENTS_PER_S * seen).clamp(max=1) * own
        lengths, kinds = gaps.unique(return_inverse=True) if len(frames) > 1 else (gaps, None)
        transitions, evidence = self.transitions(lengths), logs.exp()
        start = nn.functional.pad(self.starts, (0, self.states - len(self.starts)))
        belief = state.memory[0] + (state.stamps == 0) * (start + (1 - start.sum()) / self.states)
        beliefs = []
        for row, kind in enumerate([0] if kinds is None else kinds.tolist()):
            belief = (belief @ transitions[kind]) * evidence[row]
            belief = belief / belief.sum()
            beliefs.append(belief)
        state.memory.copy_(belief[None])
        state.stamps.copy_(stamps[-1:])
        return torch.stack(beliefs)
