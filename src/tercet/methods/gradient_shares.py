"""How hard each loss term pulls on the backbone. A term's value says little of that, since its gradient may be flat."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from tercet.training.distributed import World
from tercet.training.log import Metrics


class GradientShares(nn.Module):
    """A running measure of each term's gradient at the pooled features, where it enters the backbone."""

    squares: Tensor

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__()
        self.names = tuple(names)
        self.register_buffer("squares", torch.zeros(len(names)))

    def add(self, terms: Mapping[str, Tensor], features: Tensor) -> None:
        """Add some frames' terms, which were computed from these [B, D] features."""
        for name, term in terms.items():
            (gradient,) = torch.autograd.grad(term, features, retain_graph=True, materialize_grads=True)
            self.squares[self.names.index(name)] += gradient.square().sum()

    def collect(self, world: World) -> Metrics:
        """Return each term's gradient norm, as a share of the sum of all the terms' norms, and start again."""
        norms = world.all_reduce(self.squares.clone()).sqrt().tolist()
        self.squares.zero_()
        return {f"gradient_{name}": norm / sum(norms) for name, norm in zip(self.names, norms, strict=True) if norm}
