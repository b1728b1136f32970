"""Multi-task classification: one loss term for each head."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from tercet.data.dataset import NO_PHASE, Video
from tercet.models.frame import FrameModel, Outputs
from tercet.runtime import Runtime, keep_compiled_code
from tercet.training.augment import augment
from tercet.training.batches import FrameBatch
from tercet.training.loop import Objective

Loss = Callable[[Tensor, Tensor], Tensor]


def hard_targets(videos: Sequence[Video], outputs: Outputs) -> np.ndarray:
    """[frames, outputs] float16, which holds 0, 1 and NaN exactly."""
    labels = np.concatenate([video.labels for video in videos])
    targets = np.full((len(labels), len(outputs)), np.nan, np.float16)
    targets[:, outputs.heads["triplet"]] = labels
    for part in outputs.vocabulary.parts:
        targets[:, outputs.heads[part]] = outputs.vocabulary.part(part).project(labels)
    if head := outputs.heads.get("phase"):
        phases = np.concatenate([np.full(len(v.frames), NO_PHASE) if v.phases is None else v.phases for v in videos])
        targets[phases != NO_PHASE, head] = np.eye(head.stop - head.start)[phases[phases != NO_PHASE]]
    return targets


def prior_logits(targets: np.ndarray) -> Tensor:
    """Of each class's frequency."""
    positives = np.nansum(targets, axis=0, dtype=np.float64)
    return torch.as_tensor(np.log((positives + 1) / (len(targets) - positives + 1))).float()


@torch.no_grad()
def start_at_prior(head: torch.nn.Linear, targets: np.ndarray) -> None:
    """Start each output at its class's frequency, so that no step is spent on learning that most are rare."""
    head.weight.normal_(std=0.003)
    head.bias.copy_(prior_logits(targets))


class Plain(Objective):
    model: FrameModel

    def __init__(self, model: FrameModel, loss: Loss, runtime: Runtime) -> None:
        super().__init__()
        self.model, self.loss, self.runtime = model, loss, runtime
        self.run: Callable[[Tensor], tuple[Tensor, Tensor]] = model.__call__

    def use_compiler(self) -> None:
        keep_compiled_code()
        self.run = torch.compile(self.model.forward, dynamic=False)

    def forward(self, batch: FrameBatch) -> dict[str, Tensor]:
        features, logits = self.run(augment(batch.pixels, batch.views[0], self.runtime))
        return self.terms(batch, features, logits)

    def terms(self, batch: FrameBatch, features: Tensor, logits: Tensor) -> dict[str, Tensor]:
        targets = self.runtime.put(batch.targets)
        share, heads = len(batch.pixels) / len(batch.labels), self.model.outputs.heads
        return {name: share * self.loss(logits[:, rows], targets[:, rows]) for name, rows in heads.items()}
