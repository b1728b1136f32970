"""Your own loss, objective, sampler and temporal model. `own_method.yaml` names them, and Tercet is not edited.

tercet train DATA --recipe examples/own_method.yaml --out RUN
tercet predict RUN/model VIDEO.mp4 --out PREDICTIONS --temporal examples/own_method.py:Recurrent
"""

import numpy as np
import torch
from torch import nn

import tercet


def focal(logits, targets, gamma=2.0):
    """A value for each logit. Tercet leaves out those whose target is unknown, and adds up the rest."""
    errors = (logits.sigmoid() - targets).abs()
    return errors**gamma * nn.functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")


class Consistent(tercet.FrameObjective):
    """Adds a term: no triplet should be likelier than its instrument."""

    def __init__(self, model, loss, runtime, weight=1.0):
        super().__init__(model, loss, runtime)
        self.weight = weight
        self.instruments = runtime.put(model.layout.vocabulary.part("instrument").of_triplet)

    def terms(self, batch, encoded):
        excess = (encoded["triplet"].sigmoid() - encoded["instrument"].sigmoid()[:, self.instruments]).relu()
        return super().terms(batch, encoded) | {"consistency": self.weight * batch.share * excess.sum(1).mean()}


class RareFirst(tercet.Sampler):
    """Draws a frame the more often, the rarer its rarest triplet is."""

    def rows(self, count, random):
        rarity = 1 / np.sqrt(self.labels.sum(axis=0) + 1)
        weights = np.maximum((self.labels * rarity).max(axis=1), rarity.min())
        return random.choice(len(weights), count, p=weights / weights.sum())


class Recurrent(tercet.WindowModel):
    """A GRU over the last few frames' features."""

    def __init__(self, features, outputs, width=128):
        super().__init__(features, outputs)
        self.cell, self.head = nn.GRUCell(features, width), nn.Linear(width, outputs)

    def forward(self, windows, present):
        state = windows.new_zeros(len(windows), self.cell.hidden_size)
        for frame in range(windows.shape[1]):
            state = torch.where(present[:, frame, None], self.cell(windows[:, frame], state), state)
        return self.head(state)
