"""The training loop that all methods share. Each method supplies an `Objective` to it."""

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
from lightning_fabric.plugins import MixedPrecision, Precision
from lightning_fabric.strategies import DDPStrategy
from torch import Tensor, nn

from tercet.console import progress, say
from tercet.errors import TercetError
from tercet.files import atomic
from tercet.media.threads import ahead
from tercet.runtime import Runtime
from tercet.training.batches import Batches
from tercet.training.distributed import SINGLE_PROCESS, Launched, World
from tercet.training.log import Log, Metrics
from tercet.training.optimizer import OptimizerSettings

CHECKPOINT = "checkpoint.pt"
VALIDATION_AP = "validation_ap"
_MID_EPOCH_CHECKPOINT_S = 300.0
_WORK_PER_CHECKPOINT = 20
"""At an epoch's end, save only if the work since the last save took this many times as long as saving does."""
_MIXED: dict[str, Any] = {"bf16": "bf16-mixed", "fp16": "16-mixed"}


class Objective(nn.Module):
    """Turns a batch into named loss terms, which the loop adds up.

    If a batch is split, among devices or to save memory, its parts' terms must add up to the whole batch's terms.
    All its state goes into checkpoints; only `model` outlives the training.
    """

    model: nn.Module
    uses_all_parameters = True
    """Whether every trainable parameter gets a gradient in every step."""

    def forward(self, batch: Any) -> dict[str, Tensor]:
        raise NotImplementedError

    def after_step(self, world: World = SINGLE_PROCESS) -> None:
        """Update any state that is not learned by gradient descent. It is called after each optimiser step."""

    def epoch_metrics(self, world: World = SINGLE_PROCESS) -> Metrics:
        """Return any figures to log beside the losses. It is called once, at the end of each epoch."""
        return {}


@dataclass(frozen=True)
class Schedule:
    optimizer: OptimizerSettings
    epochs: int
    seed: int
    until: int | None = None
    """The epoch after which to stop. The learning-rate schedule is still that of the full run."""
    keep_best: bool = False
    """Whether to end with the weights of the epoch that had the best validation AP."""
    accumulate: int = 1
    """The number of parts in which each device accumulates the gradients of its frames."""

    @property
    def last_epoch(self) -> int:
        return self.until or self.epochs


@dataclass
class Progress:
    """How far a run has come. With the weights and the optimiser's state, this is a checkpoint."""

    step: int = 0
    history: list[Metrics] = field(default_factory=list)
    sums: dict[str, Tensor] = field(default_factory=dict)
    """The sum of each loss term over the current epoch so far."""
    best_epoch: int | None = None
    best_weights: dict[str, Tensor] = field(default_factory=dict)


@dataclass(frozen=True)
class Fitted:
    history: list[Metrics]
    epoch: int
    """The epoch whose weights the model now has, counting from 1."""


class Trainer:
    """Trains an objective in a folder, carrying on from the checkpoint there if it finds one."""

    def __init__(
        self,
        objective: Objective,
        batches: Batches,
        schedule: Schedule,
        runtime: Runtime,
        folder: Path,
        world: World = SINGLE_PROCESS,
    ):
        logging.getLogger("lightning_fabric").setLevel(logging.WARNING)
        self.objective, self.batches, self.schedule = objective, batches, schedule
        self.runtime, self.folder, self.world, self.parts = runtime, folder, world, schedule.accumulate
        # Buffers are not sent at each step: TERL's bank is the same everywhere already.
        together = DDPStrategy(find_unused_parameters=not objective.uses_all_parameters, broadcast_buffers=False)
        device = runtime.device
        # Asked by name, Fabric would turn fp16 on a CPU into bf16.
        mixed = _MIXED.get(runtime.precision)
        precision = MixedPrecision(mixed, device.type) if mixed else Precision()
        self.fabric = Fabric(
            accelerator=device.type,
            devices=[device.index or 0] if device.type == "cuda" else 1,
            strategy=together if world.size > 1 else "auto",
            num_nodes=world.size,
            plugins=[Launched(world), precision],
        )
        if world.size > 1:
            self.fabric.launch()
        runtime.place(objective)
        optimizer = schedule.optimizer.build(objective, scaled=runtime.precision == "fp16")
        self.module, self.optimizer = self.fabric.setup(objective, optimizer)
        self.progress = Progress()
        self._saved_at, self._saving_takes = time.monotonic(), 0.0
        if (folder / CHECKPOINT).exists():
            self._restore()

    def fit(self, label: str, after_epoch: Callable[[int], Metrics]) -> Fitted:
        """Train up to the schedule's last epoch.

        `after_epoch` is called with the number of finished epochs, and may validate or save soft labels.
        """
        state, steps, last = self.progress, self.batches.steps, self.schedule.last_epoch
        log = Log(self.folder if self.world.is_main else None, state.history)
        with self.runtime.repeatable(), closing(log), progress(label, last * steps, state.step) as advance:
            for epoch in range(len(state.history), last):
                started = time.monotonic()
                self.objective.train()
                for batch in ahead(self.batches.epoch(epoch, state.step - epoch * steps)):
                    rate = self.step(batch)
                    advance(1)
                    if state.step % steps and time.monotonic() - self._saved_at > _MID_EPOCH_CHECKPOINT_S:
                        self._save()
                losses = self._mean_losses(steps, self.world) | self.objective.epoch_metrics(self.world)
                self.world.broadcast(self.objective.model.buffers())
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
        factor = settings.factor((state.step + 0.5) / (self.schedule.epochs * self.batches.steps))
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak"] * factor
        while (terms := self._gradients(batch)) is None:
            self.parts *= 2
            say(f"The batch does not fit the device's memory: accumulating it in {self.parts} parts.")
        if settings.clip:
            self.fabric.clip_gradients(self.module, self.optimizer, max_norm=settings.clip, error_if_nonfinite=False)
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.objective.after_step(self.world)
        for name, value in terms:
            state.sums[name] = state.sums.get(name, 0) + value
        state.step += 1
        return settings.lr * factor

    def _gradients(self, batch: Any) -> list[tuple[str, Tensor]] | None:
        """Accumulate a batch's gradients and return its loss terms, or None if smaller parts must be tried."""
        # Seeding each step makes dropout repeat after a resume, with no generator's state to save.
        entropy = [self.schedule.seed, self.progress.step, self.world.rank]
        torch.manual_seed(int(np.random.SeedSequence(entropy).generate_state(1)[0]))
        parts, seen = batch.parts(self.parts), []
        try:
            for part in parts:
                with self.fabric.no_backward_sync(self.module, enabled=part is not parts[-1]):
                    terms = self.module(part)
                    # The terms are shares of the whole step's loss, and DDP averages over the processes.
                    self.fabric.backward(self.world.size * torch.stack(list(terms.values())).sum())
                seen += [(name, value.detach()) for name, value in terms.items()]
        except torch.OutOfMemoryError:
            if self.world.size > 1 or len(batch.parts(2 * self.parts)) == len(parts):
                raise TercetError(
                    f"{self.runtime.device} ran out of memory. Raise `accumulate`, or use a smaller model or image."
                ) from None
            self.optimizer.zero_grad()
            return None
        return seen

    def _mean_losses(self, steps: int, world: World) -> Metrics:
        losses: Metrics = {}
        for sums in world.all_gather({name: float(total) for name, total in self.progress.sums.items()}):
            losses |= {f"loss_{name}": losses.get(f"loss_{name}", 0) + total / steps for name, total in sums.items()}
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
        if not self.world.is_main:
            return
        self._mean_losses(1, SINGLE_PROCESS)  # Never save weights that have diverged.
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
