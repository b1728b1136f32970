"""Classification losses. Each takes [B, K] logits and targets from 0 to 1, and skips targets that are NaN."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from tercet import plugins
from tercet.errors import TercetError
from tercet.outputs.base import Loss


def _known(per_output: Tensor, targets: Tensor) -> Tensor:
    return torch.where(targets.isnan(), 0, per_output)


def summed_bce(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the binary cross-entropy, summed over classes and averaged over frames."""
    losses = torch.nn.functional.binary_cross_entropy_with_logits(logits, targets.nan_to_num(), reduction="none")
    return _known(losses, targets).sum(1).mean()


def asymmetric(logits: Tensor, targets: Tensor, positive_gamma: float = 0.0, negative_gamma: float = 2.0) -> Tensor:
    """Return the asymmetric loss of TERL's equation (2), averaged over classes and frames.

    A soft target weights the equation's two branches. The focal weights take no gradient.
    """
    p, y = logits.detach().sigmoid(), targets.nan_to_num()
    positive = y * (1 - p) ** positive_gamma * logsigmoid(logits)
    negative = (1 - y) * p**negative_gamma * logsigmoid(-logits)
    return -_known(positive + negative, targets).mean()


LOSSES: dict[str, Loss] = {"bce": summed_bce, "asymmetric": asymmetric}


def masked(per_output: Callable[[Tensor, Tensor], Tensor]) -> Loss:
    """Wrap a user's function, which returns [B, K] losses, one per logit, as a loss that skips unknown targets.

    The function never sees a NaN target.
    """

    def loss(logits: Tensor, targets: Tensor) -> Tensor:
        losses = per_output(logits, targets.nan_to_num())
        if losses.shape != logits.shape:
            raise TercetError(
                f"A loss must give a value for each logit, {list(logits.shape)}; found {list(losses.shape)}."
            )
        return _known(losses, targets).sum(1).mean()

    return loss


def loss_named(name: str, options: dict[str, Any]) -> Loss:
    """Return the built-in loss with this name, or a loss made from a user's function or class."""
    if name in LOSSES:
        return LOSSES[name]
    if isinstance(found := plugins.resolve(name), type):
        return masked(plugins.construct(name, None, **options))
    plugins.require_fit(name, "logits", "targets", **options)
    return masked(partial(found, **options))
