"""Multi-task learning: one loss term for each output."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from tercet.models.frame import FrameModel
from tercet.outputs.base import Encoded, Loss
from tercet.runtime import Runtime, keep_compiled_code
from tercet.training.augment import augment
from tercet.training.batches import FrameBatch
from tercet.training.loop import Objective


def prior_logits(targets: np.ndarray) -> Tensor:
    """Return the logit of each class's frequency among the [frames, classes] targets that are known."""
    positives, known = np.nansum(targets, axis=0, dtype=np.float64), np.isfinite(targets).sum(axis=0)
    return torch.as_tensor(np.log((positives + 1) / (known - positives + 1))).float()


@torch.no_grad()
def start_at_prior(head: torch.nn.Linear, targets: np.ndarray) -> None:
    """Start each output at its class's frequency, so that no step is spent on learning that most are rare."""
    head.weight.normal_(std=0.003)
    head.bias.copy_(prior_logits(targets))


class FrameObjective(Objective):
    """The training objective of a frame model. A method subclasses it, overriding `terms` and perhaps `after_step`.

    Any modules that a subclass adds are trained too, and are not part of the finished model.
    """

    model: FrameModel

    def __init__(self, model: FrameModel, loss: Loss, runtime: Runtime) -> None:
        super().__init__()
        self.model, self.loss, self.runtime = model, loss, runtime
        self.run: Callable[[Tensor], Encoded] = model.__call__

    def use_compiler(self) -> None:
        keep_compiled_code()
        self.run = torch.compile(self.model.forward, dynamic=False)

    def forward(self, batch: FrameBatch) -> dict[str, Tensor]:
        return self.terms(batch, self.run(augment(batch.pixels, batch.views[0], self.runtime)))

    def terms(self, batch: FrameBatch, encoded: Encoded) -> dict[str, Tensor]:
        """Return the loss terms by name, each a mean over the frames multiplied by `batch.share`.

        `encoded` has the model's `features`, and each output's logits by the names that `batch.targets` has.
        """
        return {
            name: batch.share * output.loss(encoded, self.runtime.put(batch.targets[name]), self.loss)
            for name, output in self.model.layout.outputs.items()
        }
