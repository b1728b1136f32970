"""Causal smoothing of a frame model's logits. It has nothing to learn."""

import math

import torch
from torch import Tensor

from tercet.models.spec import SmoothingSpec
from tercet.models.temporal import History, State, Temporal, neighbours

_LAGS = 32
_TIME_CONSTANTS = 4


class Smoother(Temporal):
    """A causal smoother that pulls each logit towards its recent values, by a limited amount.

    z'(t) = z(t) + Σ w(l) · clip(z(t - l) - z(t), ±limit) / (1 + Σ w(l)), over the earlier frames that exist.

    With w(l) = exp(-l / seconds), that is a fading mean while the model wavers. The clip keeps it from overruling a
    model that is sure, as a plain mean would wherever an action starts or ends.
    """

    weights: Tensor

    def __init__(self, spec: SmoothingSpec, fps: float, columns: int) -> None:
        super().__init__()
        frames = spec.seconds * fps
        lags = sorted({math.ceil(_TIME_CONSTANTS * frames * (n + 1) / _LAGS) for n in range(_LAGS)})
        self.limit, self.history = spec.limit, History([lags], columns)
        self.register_buffer("weights", torch.exp(-torch.tensor(lags) / frames), persistent=False)

    def forward(self, features: Tensor, frames: Tensor, rows: Tensor | None = None) -> Tensor:
        """Smooth one video's logits. Here, `features` holds the frame model's logits."""
        found, present = neighbours(frames, -self.history.lags[0], rows)
        pieces = (each.split(1024) for each in (features if rows is None else features[rows], found, present))
        return torch.cat(
            [self._pulled(own, features[past], there) for own, past, there in zip(*pieces, strict=True)], 1
        )

    def step(self, features: Tensor, frame: Tensor, state: State) -> Tensor:
        past, present = self.history.read(state, frame)
        self.history.write(state, frame, features)
        return self._pulled(features, past, present)

    def _pulled(self, logits: Tensor, past: Tensor, present: Tensor) -> Tensor:
        """Pull [T, K] logits towards [T, lags, K] earlier ones, masked by [T, lags] `present`. Return [1, T, K]."""
        weights = (self.weights * present)[..., None]
        pull = (weights * (past - logits[:, None]).clamp(-self.limit, self.limit)).sum(1)
        return (logits + pull / (1 + weights.sum(1)))[None]
