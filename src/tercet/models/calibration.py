"""Calibration of each instrument's presence, and then of its triplets given that it is present.

In a vocabulary without instruments, the first part stands in for them.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad, softplus

from tercet.vocabulary import Vocabulary

INSTRUMENT_CONTEXT = 0.5
"""The weight of the phase in an instrument's presence. It is below 1, as the phase was inferred from instruments."""
_LEAST_LOGIT = -60.0


class Calibration(nn.Module):
    """A calibrator of [T, triplets + instruments] logits. Its tables have the same columns, unless stated."""

    trust: Tensor
    """[triplets] The weight of the frame model's logit for each triplet. The log prior has the remaining weight."""
    usual: Tensor
    """The share of all labelled frames that have each class."""
    expected: Tensor
    """[states, columns] The share of frames that have each class, in each hidden state of the `Course`."""
    learned: Tensor
    """[instruments] The share of the frame model's training frames that have each instrument."""
    owners: Tensor
    own_triplets: Tensor

    def __init__(self, vocabulary: Vocabulary, states: int) -> None:
        super().__init__()
        part = vocabulary.part(vocabulary.parts[0])
        self.sizes = [len(vocabulary), len(part.names)]
        self.register_buffer("trust", torch.ones(self.sizes[0]))
        self.register_buffer("usual", torch.full([sum(self.sizes)], 0.5))
        self.register_buffer("expected", torch.full([states, sum(self.sizes)], 0.5))
        self.register_buffer("learned", torch.full(self.sizes[1:], 0.5))
        own = [torch.as_tensor(np.flatnonzero(part.of_triplet == each)) for each in range(self.sizes[1])]
        padded = nn.utils.rnn.pad_sequence(own, batch_first=True, padding_value=len(vocabulary))
        self.register_buffer("owners", torch.as_tensor(part.of_triplet), persistent=False)
        self.register_buffer("own_triplets", padded, persistent=False)

    def evidence(self, logits: Tensor) -> Tensor:
        """Return each state's [T, states] log likelihood of the predicted instruments, up to a constant per frame."""
        expected = self.expected[:, self.sizes[0] :]
        there, away = expected / self.learned, (1 - expected) / (1 - self.learned)
        pieces = logits[:, None, self.sizes[0] :].sigmoid().split(128)
        return torch.cat([(each * there + (1 - each) * away).log().sum(2) for each in pieces])

    def forward(self, logits: Tensor, belief: Tensor | None = None) -> Tensor:
        """Return [T, triplets] calibrated probabilities. `belief` is the `Course`'s [T, states] probabilities."""
        context = self.usual[None] if belief is None else belief @ self.expected
        triplets, instruments = logits.split(self.sizes, 1)
        prior, lift = context[:, : self.sizes[0]].log(), (context / self.usual)[:, self.sizes[0] :].log()
        tempered = (self.trust * triplets + (1 - self.trust) * prior).clamp(min=_LEAST_LOGIT)
        # The chance that an instrument has any triplet is 1 - exp(-hazard). Its tanh form is exact for small ones too.
        half = (pad(softplus(tempered), (0, 1))[:, self.own_triplets].sum(2) / 2).tanh()
        scale = (instruments + INSTRUMENT_CONTEXT * lift).sigmoid() * (1 + half) / (2 * half)
        return ((-softplus(-tempered)).exp() * scale[:, self.owners]).clamp(max=1)
