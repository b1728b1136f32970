"""Refitting a trained model's head to convergence, under a Gaussian prior.

A few hundred steps leave a rare class's row mostly noise. The prior holds it to what its examples share, and counts for
less as the examples grow in number.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear

from tercet.methods.losses import summed_bce
from tercet.methods.plain import prior_logits
from tercet.models.frame import FrameModel

_ITERATIONS = 150


def _standardised(features: np.ndarray, spread: float) -> tuple[Tensor, Tensor, Tensor]:
    """Return the centred features, their mean, and the standard deviation of weights that give logits this spread."""
    centred = torch.tensor(features)
    mean = centred.mean(0)
    return centred, mean, spread / centred.sub_(mean).square().sum(-1).mean().sqrt().clamp(min=1e-6)


def refit_head(
    model: FrameModel, features: np.ndarray, targets: np.ndarray, spread: float, local: np.ndarray | None = None
) -> None:
    """Set the head to its most probable (MAP) weights, given [frames, D] features and [frames, rows] targets.

    Under the prior, what a row adds to its logit varies by `spread` from frame to frame, and by 1 in its bias. The same
    goes for an instrument head's reading of its [frames, instruments, width] `local` features.
    """
    (inputs, mean, unit), truth = _standardised(features, spread), torch.tensor(targets).float()
    start, gain = prior_logits(targets), torch.ones(len(model.layout))
    if model.spec.residual is not None:
        triplets = model.layout.heads["triplet"]
        start[triplets], gain[triplets] = 0, 1 / (model.spec.residual or 1)
    # Each row's weights, then its bias, in units of the prior's deviation.
    standard = [torch.zeros(len(model.layout), model.width + 1, requires_grad=True)]
    if locator := model.locator:
        assert local is not None
        places, place_mean, place_unit = _standardised(local, spread)
        standard += [
            torch.zeros_like(each, requires_grad=True) for each in (locator.local_head.weight, locator.local_bias)
        ]
    optimizer = torch.optim.LBFGS(standard, max_iter=_ITERATIONS, history_size=10, line_search_fn="strong_wolfe")

    def head() -> tuple[Tensor, Tensor]:
        return gain[:, None] * unit * standard[0][:, :-1], start + gain * standard[0][:, -1]

    def loss() -> Tensor:
        optimizer.zero_grad()
        offsets = linear(places, place_unit * standard[1]) + standard[2] if locator else None
        logits = model.compose(linear(inputs, *head()), offsets)
        total = summed_bce(logits, truth) + sum(each.square().sum() for each in standard) / 2 / len(inputs)
        total.backward()
        return total.detach()

    optimizer.step(loss)
    with torch.no_grad():
        weight, bias = head()
        model.head.weight.copy_(weight)
        model.head.bias.copy_(bias - weight @ mean)
        if locator:
            locator.local_head.weight.copy_(place_unit * standard[1])
            locator.local_bias.copy_(standard[2] - locator.local_head(place_mean))
