"""Optimisers and the learning-rate schedule."""

import math
from collections import defaultdict
from typing import Literal

import torch
from pydantic import Field
from timm.optim import param_groups_weight_decay
from torch import nn

from tercet.training.settings import Settings


class OptimizerSettings(Settings):
    name: Literal["adamw", "adam", "sgd"] = "adamw"
    lr: float = Field(1e-4, gt=0)
    """The peak learning rate."""
    weight_decay: float = Field(0.0, ge=0)
    momentum: float = Field(0.0, ge=0, lt=1)
    """The momentum, which only SGD uses."""
    head_lr: float = Field(1.0, gt=0)
    """The learning rate of everything but the backbone, as a multiple of `lr`."""
    warmup: float = Field(0.0, ge=0, le=1)
    """The share of the run over which the rate climbs, linearly, from `start` × `lr`."""
    start: float = Field(0.0, ge=0)
    decay: Literal["cosine", "exponential"] = "cosine"
    end: float = Field(0.1, ge=0)
    """The final learning rate, as a multiple of `lr`."""
    clip: float | None = Field(None, gt=0)
    """The largest norm that the gradient may have."""

    def factor(self, done: float) -> float:
        """Return the learning rate, as a multiple of `lr`, when the share `done` of the run is complete."""
        if done < self.warmup:
            return self.start + (1 - self.start) * done / self.warmup
        after = (done - self.warmup) / (1 - self.warmup)
        if self.decay == "exponential":
            return float(self.end**after)
        return self.end + (1 - self.end) * (1 + math.cos(math.pi * after)) / 2

    def build(self, module: nn.Module, *, scaled: bool = False) -> torch.optim.Optimizer:
        """Build the optimiser, with each parameter group's highest learning rate stored as its `peak`.

        `scaled` says that the loss will be scaled, as it is in fp16. Weight decay skips biases, normalisation scales
        and whatever a backbone exempts, such as position embeddings.
        """
        exempt = [
            f"{name}.{key}" for name, each in module.named_modules() for key in getattr(each, "no_weight_decay", set)()
        ]
        rates = {
            each: self.lr * (1 if "backbone." in name else self.head_lr) for name, each in module.named_parameters()
        }
        grouped = defaultdict(list)
        for group in param_groups_weight_decay(module, self.weight_decay, no_weight_decay_list=exempt):
            for parameter in group["params"]:
                grouped[rates[parameter], group["weight_decay"]].append(parameter)
        groups = [{"params": each, "peak": rate, "weight_decay": decay} for (rate, decay), each in grouped.items()]
        if self.name == "sgd":
            # Fused SGD cannot start one parameter's momentum later than the others', as TERL's warm-up needs.
            return torch.optim.SGD(groups, self.lr, self.momentum, foreach=True)
        kind = torch.optim.AdamW if self.name == "adamw" else torch.optim.Adam
        # A fused optimiser unscales gradients within its step, which is too late to clip them.
        return kind(groups, self.lr, fused=not (scaled and self.clip))
