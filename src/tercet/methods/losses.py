"""Classification losses. Each takes [B, K] logits and targets from 0 to 1, and skips targets that are NaN."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid


def _known(per_output: Tensor, targets: Tensor) -> Tensor:
    return torch.where(targets.isnan(), 0, per_output)


def summed_bce(logits: Tensor, targets: Tensor) -> Tensor:
    """Binary cross-entropy, summed over classes and averaged over frames."""
    losses = torch.nn.functional.binary_cross_entropy_with_logits(logits, targets.nan_to_num(), reduction="none")
    return _known(losses, targets).sum(1).mean()


def asymmetric(logits: Tensor, targets: Tensor, positive_gamma: float = 0.0, negative_gamma: float = 2.0) -> Tensor:
    """TERL's equation (2), averaged over classes and frames.

    A soft target weights the equation's two branches. The focal weights take no gradient.
    """
    p, y = logits.detach().sigmoid(), targets.nan_to_num()
    positive = y * (1 - p) ** positive_gamma * logsigmoid(logits)
    negative = (1 - y) * p**negative_gamma * logsigmoid(-logits)
    return -_known(positive + negative, targets).mean()


LOSSES = {"bce": summed_bce, "asymmetric": asymmetric}
