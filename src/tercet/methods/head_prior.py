"""Fitting a trained model's head again, to convergence and under a Gaussian prior.

A few hundred steps leave a rare class's row mostly noise. The prior holds it to what its examples share, and counts for
less as the examples grow in number.
"""

import numpy as np
import torch
from torch import Tensor

from tercet.methods.losses import summed_bce
from tercet.methods.plain import prior_logits
from tercet.models.frame import FrameModel

_ITERATIONS = 150


def refit_head(model: FrameModel, features: np.ndarray, targets: np.ndarray, spread: float) -> None:
    """Give the head its most probable weights, for [frames, D] features and [frames, outputs] targets.

    Under the prior, what a row adds to its logit varies by `spread` from frame to frame, and by 1 in its bias.
    """
    inputs, truth = torch.tensor(features), torch.tensor(targets).float()
    mean = inputs.mean(0)
    unit = spread / inputs.sub_(mean).square().sum(1).mean().sqrt().clamp(min=1e-6)
    start, gain = prior_logits(targets), torch.ones(len(model.outputs))
    if model.spec.residual is not None:
        triplets = model.outputs.heads["triplet"]
        start[triplets], gain[triplets] = 0, 1 / (model.spec.residual or 1)
    # Each row's weights, then its bias, in units of the prior's deviation.
    standard = torch.zeros(len(model.outputs), model.width + 1, requires_grad=True)
    optimizer = torch.optim.LBFGS([standard], max_iter=_ITERATIONS, history_size=10, line_search_fn="strong_wolfe")

    def head() -> tuple[Tensor, Tensor]:
        return gain[:, None] * unit * standard[:, :-1], start + gain * standard[:, -1]

    def loss() -> Tensor:
        optimizer.zero_grad()
        logits = model.compose(torch.nn.functional.linear(inputs, *head()))
        total = summed_bce(logits, truth) + standard.square().sum() / 2 / len(inputs)
        total.backward()
        return total.detach()

    optimizer.step(loss)
    with torch.no_grad():
        weight, bias = head()
        model.head.weight.copy_(weight)
        model.head.bias.copy_(bias - weight @ mean)
