"""The one training loop. Every method is an objective handed to it."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning_fabric import Fabric
from lightning_fabric.plugins.environments import LightningEnvironment
from torch import Tensor, nn

from tercet.console import progress
from tercet.errors import TercetError
from tercet.files import atomic
from tercet.inference.runtime import Runtime
from tercet.media.threads import ahead
from tercet.training.batches import Batches
from tercet.training.log import Log, Metrics
from tercet.training.optimizer import OptimizerSettings

CHECKPOINT = "checkpoint.pt"
VALIDATION_AP = "validation_ap"
_MID_EPOCH_CHECKPOINT_S = 300.0
_WORK_PER_CHECKPOINT = 20
"""At an epoch's end, save only if the work since the last save took this many times as long as saving does."""
_PRECISIONS: dict[str, Any] = {"fp32": "32-true", "bf16": "bf16-mixed", "fp16": "16-mixed"}


class Objective(nn.Module):
    """Turns a batch into named loss terms, which the loop adds up.

    All its state goes into checkpoints; only `model` outlives the training.
    """

    model: nn.Module

    def forward(self, batch: Any) -> dict[str, Tensor]:
        raise NotImplementedError

    def after_step(self) -> None:
        """Update whatever learns without a gradient."""


@dataclass(frozen=True)
class Schedule:
    optimizer: OptimizerSettings
    epochs: int
    seed: int
    until: int | None = None
    """Stop after this epoch, keeping the rates of the full run."""
    keep_best: bool = False
    """End with the weights of the epoch with the best validation AP."""

    @property
    def last_epoch(self) -> int:
        return self.until or self.epochs


@dataclass
class Progress:
    """How far a run has come. With the weights and the optimiser's state, this is a checkpoint."""

    step: int = 0
    history: list[Metrics] = field(default_factory=list)
    sums: dict[str, Tensor] = field(default_factory=dict)
    """Of each loss term, over this epoch so far."""
    best_epoch: int | None = None
    best_weights: dict[str, Tensor] = field(default_factory=dict)


@dataclass(frozen=True)
class Fitted:
    history: list[Metrics]
    epoch: int
    """Whose weights the model now has, counting from 1."""


class Trainer:
    """Trains an objective in a folder, carrying on from the checkpoint there if it finds one."""

    def __init__(self, objective: Objective, batches: Batches, schedule: Schedule, runtime: Runtime, folder: Path):
        logging.getLogger("lightning_fabric").setLevel(logging.WARNING)
        self.objective, self.batches, self.schedule = objective, batches, schedule
        self.runtime, self.folder = runtime, folder
        device = runtime.device
        self.fabric = Fabric(
            accelerator=device.type,
            devices=[device.index or 0] if device.type == "cuda" else 1,
            precision=_PRECISIONS[runtime.precision],
            plugins=[LightningEnvironment()],
        )
        runtime.place(objective)
        self.module, self.optimizer = self.fabric.setup(objective, schedule.optimizer.build(objective))
        self.progress = Progress()
        self._saved_at, self._saving_takes = time.monotonic(), 0.0
        if (folder / CHECKPOINT).exists():
            self._restore()

    def fit(self, label: str, after_epoch: Callable[[int], Metrics]) -> Fitted:
        """`after_epoch` takes the number of finished epochs, and may validate or save soft labels."""
        state, steps, last = self.progress, self.batches.steps, self.schedule.last_epoch
        log = Log(self.folder, state.history)
        with self.runtime.repeatable(), closing(log), progress(label, last * steps, state.step) as advance:
            for epoch in range(len(state.history), last):
                started = time.monotonic()
                self.objective.train()
                for batch in ahead(self.batches.epoch(epoch, state.step - epoch * steps)):
                    rate = self.step(batch)
                    advance(1)
                    if state.step % steps and time.monotonic() - self._saved_at > _MID_EPOCH_CHECKPOINT_S:
                        self._save()
                losses = self._mean_losses(steps)
                self.objective.eval()
                log.add(
                    {"epoch": epoch + 1, "lr": rate, **losses, **after_epoch(epoch + 1), "seconds": _since(started)}
                )
                self._remember_best()
                state.sums = {}
                if epoch + 1 < last and time.monotonic() - self._saved_at > _WORK_PER_CHECKPOINT * self._saving_takes:
                    self._save()
        if state.best_weights:
            self.objective.model.load_state_dict(state.best_weights)
        return Fitted(state.history, state.best_epoch or last)

    def step(self, batch: Any) -> float:
        """Train on one batch. Returns the learning rate."""
        state, settings = self.progress, self.schedule.optimizer
        # Seeding each step makes dropout repeat after a resume, with no generator's state to save.
        torch.manual_seed(int(np.random.SeedSequence([self.schedule.seed, state.step]).generate_state(1)[0]))
        factor = settings.factor((state.step + 0.5) / (self.schedule.epochs * self.batches.steps))
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak"] * factor
        terms = self.module(batch)
        self.fabric.backward(torch.stack(list(terms.values())).sum())
        if settings.clip:
            self.fabric.clip_gradients(self.module, self.optimizer, max_norm=settings.clip, error_if_nonfinite=False)
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.objective.after_step()
        for name, value in terms.items():
            state.sums[name] = state.sums.get(name, 0) + value.detach()
        state.step += 1
        return settings.lr * factor

    def _mean_losses(self, steps: int) -> Metrics:
        losses = {f"loss_{name}": float(total) / steps for name, total in self.progress.sums.items()}
        if not math.isfinite(total := sum(losses.values())):
            raise TercetError(
                f"Training diverged in epoch {len(self.progress.history) + 1}: the loss is {total}. "
                f"Set the optimizer's lr below {self.schedule.optimizer.lr:g}."
            )
        return {"loss": total, **losses}

    def _remember_best(self) -> None:
        state = self.progress
        scores = [row.get(VALIDATION_AP, -math.inf) for row in state.history]
        if self.schedule.keep_best and scores[-1] > -math.inf and scores[-1] == max(scores):
            state.best_epoch = len(scores)
            state.best_weights = {k: v.to("cpu", copy=True) for k, v in self.objective.model.state_dict().items()}

    def _save(self) -> None:
        self._mean_losses(1)  # Never save weights that have diverged.
        started = time.monotonic()
        content = {
            "version": 1,
            "objective": self.objective.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "precision": self.fabric.strategy.precision.state_dict(),
            "progress": vars(self.progress),
        }
        with atomic(self.folder / CHECKPOINT) as partial:
            torch.save(content, partial)
        self._saved_at, self._saving_takes = time.monotonic(), time.monotonic() - started

    def _restore(self) -> None:
        content = torch.load(self.folder / CHECKPOINT, map_location="cpu", weights_only=True)
        self.objective.load_state_dict(content["objective"])
        self.optimizer.load_state_dict(content["optimizer"])
        if content["precision"]:
            self.fabric.strategy.precision.load_state_dict(content["precision"])
        self.progress = Progress(**content["progress"])
        self.progress.sums = {name: self.runtime.put(total) for name, total in self.progress.sums.items()}


def _since(started: float) -> float:
    return round(time.monotonic() - started, 3)
