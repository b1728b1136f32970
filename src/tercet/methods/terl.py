"""Tail-Enhanced Representation Learning (Gui and Wang, MICCAI 2024) as an objective for the training loop."""

import copy
import math
from collections.abc import Callable
from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import normalize

from tercet.methods import bank
from tercet.methods.gradient_shares import GradientShares
from tercet.methods.plain import FrameObjective
from tercet.methods.tail_instances import TailInstances
from tercet.models.frame import FrameModel
from tercet.outputs.base import Encoded, Loss
from tercet.runtime import Runtime
from tercet.training.augment import augment
from tercet.training.batches import FrameBatch
from tercet.training.distributed import SINGLE_PROCESS, World
from tercet.training.log import Metrics
from tercet.training.settings import Settings
from tercet.vocabulary import HEAD_SHARE

_KEYS_AT_ONCE_ON_CPU = 4
_STEPS_PER_MEASURE = 4
"""The terms' gradients are measured in about one step of this many."""


class TerlSettings(Settings):
    alpha: float = Field(1.0, ge=0)
    """The paper's α. The contrastive term's weight is `alpha` × `contrast_weight`."""
    beta: float = Field(1.0, ge=0)
    """The paper's β. The prototype term's weight is `beta` × `prototype_weight`."""
    contrast_weight: float = Field(0.001, ge=0)
    prototype_weight: float = Field(1.0, ge=0)
    tail_weight: float = Field(1.0, ge=0)
    """The weight of the tail branch's classification term. With this, `alpha` and `beta` at 0, TERL is its baseline."""
    cam: bool = True
    prototypes: tuple[Literal["instrument", "verb", "target"], ...] = ("instrument", "verb", "target")
    k: int = Field(7, ge=0)
    temperature: float = Field(0.07, gt=0)
    prototype_temperature: float = Field(1.0, gt=0)
    bank_size: int = Field(16_384, ge=1, le=2**20)
    momentum: float = Field(0.999, ge=0, le=1)
    memory: float | None = Field(0.1, gt=0, le=1)
    """The largest share of a run that the key encoder and the bank may remember. The paper's runs stay under 0.1."""
    head_share: float = Field(HEAD_SHARE, gt=0, le=1)
    warmup_epochs: int = Field(1, ge=0)
    """The number of initial epochs in which the triplet, tail and prototype loss terms are left out."""

    def for_run(self, steps: int, batch_size: int, shares: np.ndarray) -> "TerlSettings":
        """Return the settings with the momentum and the bank cut down to their `memory` of a run of this length.

        `shares` is each triplet's share of the training frames.
        """
        if self.memory is None:
            return self
        remembered = max(self.memory * steps, 1)
        keys = math.ceil(remembered * batch_size * shares[shares <= self.head_share].sum())
        fitted = {"momentum": min(self.momentum, 1 - 1 / remembered), "bank_size": min(self.bank_size, max(keys, 1))}
        return self.model_copy(update=fitted)


class TailBranch(nn.Module):
    """The tail branch of equation (3), computed on pooled features.

    Pooling first is equivalent: a 1 × 1 convolution commutes with a mean, and the mean of a CAM is its logit.
    """

    def __init__(self, width: int, cam: bool) -> None:
        super().__init__()
        self.cam = cam
        self.mix = nn.Linear(width + cam, width)

    def forward(self, features: Tensor, logits: Tensor, frames: Tensor, triplets: Tensor) -> Tensor:
        """Return [N, D] embeddings of [N] (frame, triplet) instances, from [B, D] features and [B, K] logits."""
        own = [logits[frames, triplets, None]] if self.cam else []
        return self.mix(torch.cat([*own, features[frames]], dim=1))


class Terl(FrameObjective):
    """TERL's objective, equation (1): classification plus the tail, instance-level contrast and prototype terms."""

    uses_all_parameters = False

    def __init__(
        self, model: FrameModel, loss: Loss, runtime: Runtime, settings: TerlSettings, shares: np.ndarray, epochs: int
    ) -> None:
        """Set up the tail branch, key encoder and bank. `shares` is each triplet's share of the training frames."""
        super().__init__(model, loss, runtime)
        vocabulary = model.layout.vocabulary
        self.settings = settings
        self.is_tail = shares <= settings.head_share
        self.warmup_epochs = min(settings.warmup_epochs, epochs - 1)
        self.tail = TailBranch(model.width, settings.cam)
        self.key_model = copy.deepcopy(model).requires_grad_(False)
        self.key_tail = copy.deepcopy(self.tail).requires_grad_(False)
        self.bank = bank.Bank(settings.bank_size, model.width)
        self.parts = {
            part: runtime.put(vocabulary.part(part).of_triplet)
            for part in vocabulary.parts
            if part in settings.prototypes
        }
        self.memberships = {
            part: nn.functional.one_hot(ids, len(vocabulary.part(part).names)).T.float()
            for part, ids in self.parts.items()
        }
        self.needs_keys = settings.alpha > 0 or (settings.beta > 0 and bool(self.parts))
        self.run_keys: Callable[[Tensor], Encoded] = self.key_model.__call__
        self.gradients = GradientShares([*model.layout.heads, "tail", "contrast", "prototype"])
        self._new_keys: tuple[Tensor, Tensor] | None = None

    def train(self, mode: bool = True) -> "Terl":
        # A key must not depend on the frames beside it, as it would through batch statistics.
        super().train(mode)
        self.key_model.eval()
        return self

    def use_compiler(self) -> None:
        super().use_compiler()
        compiled = torch.compile(self.key_model.forward, dynamic=False)
        size = _KEYS_AT_ONCE_ON_CPU if self.runtime.device.type == "cpu" else 16

        def in_equal_batches(images: Tensor) -> Encoded:
            rows = torch.arange(len(images) + -len(images) % size, device=images.device).clamp(max=len(images) - 1)
            chunks = [compiled(images[chunk]) for chunk in rows.split(size)]
            return {name: torch.cat([each[name] for each in chunks])[: len(images)] for name in ("features", "logits")}

        self.run_keys = in_equal_batches

    def terms(self, batch: FrameBatch, encoded: Encoded) -> dict[str, Tensor]:
        instances, features = TailInstances.of(batch, self.is_tail), encoded["features"]
        step_triplets = self.runtime.put(instances.step_triplets)
        if self.needs_keys and len(step_triplets):
            # The bank gets the keys of the whole step. Each part of it fills in its own.
            self._new_keys = self._new_keys or (
                features.new_zeros(len(step_triplets), features.shape[1]),
                step_triplets,
            )
            if instances.share:
                self._new_keys[0][instances.own] = self.keys(batch, instances.frames, instances.triplets)
        if batch.seed % _STEPS_PER_MEASURE == 0:
            self._measure_gradients(batch, encoded, instances)
        return self._terms(batch, encoded, instances)

    def _measure_gradients(self, batch: FrameBatch, encoded: Encoded, instances: TailInstances) -> None:
        """Compute the head and the terms again from the features, since a compiled model hides the path between."""
        apart = {name: each.detach() for name, each in encoded.items()}
        logits = apart["logits"] = self.model.classify(apart["features"].requires_grad_(), apart.get("local"))
        apart |= {name: logits[:, rows] for name, rows in self.model.layout.heads.items()}
        terms = self._terms(batch, apart, instances)
        self.gradients.add({name: terms[name] for name in self.gradients.names if name in terms}, apart["features"])

    def _terms(self, batch: FrameBatch, encoded: Encoded, instances: TailInstances) -> dict[str, Tensor]:
        terms, features = super().terms(batch, encoded), encoded["features"]
        if instances.share:
            with torch.autocast(features.device.type, enabled=False):
                frames, step_triplets = self.runtime.put(instances.frames), self.runtime.put(instances.step_triplets)
                embeddings = self.tail(features, encoded["logits"], frames, step_triplets[instances.own])
                losses = self._instance_terms(embeddings, step_triplets, instances.own, batch.seed)
            terms |= {name: instances.share * loss for name, loss in losses.items()}
        waiting = ("triplet", "tail", "prototype") if batch.epoch < self.warmup_epochs else ()
        return {name: value for name, value in terms.items() if name not in waiting}

    def _instance_terms(self, embeddings: Tensor, step_triplets: Tensor, own: slice, seed: int) -> dict[str, Tensor]:
        """Return the tail, contrast and prototype terms. `embeddings` is the slice `own` of the step's instances."""
        settings, triplets, queries = self.settings, step_triplets[own], normalize(embeddings)
        scores = self.model.classify(embeddings)[:, : len(self.is_tail)]
        one_hot = torch.zeros_like(scores).scatter_(1, triplets[:, None], 1.0)
        terms = {"tail": settings.tail_weight * self.loss(scores, one_hot)} if settings.tail_weight else {}
        if settings.alpha and self._new_keys:
            stored, labels = self.bank.contents()
            # Drawn for the whole step, so that splitting it changes no draw.
            generator = torch.Generator(labels.device).manual_seed(seed)
            rows, exists = bank.draw_positives(step_triplets, labels, settings.k, generator)
            keys = self._new_keys[0][own].clone()
            contrast = bank.contrastive_loss(queries, keys, stored, (rows[own], exists[own]), settings.temperature)
            terms["contrast"] = settings.alpha * settings.contrast_weight * contrast
        if settings.beta and self.parts:
            terms["prototype"] = settings.beta * settings.prototype_weight * self._prototypes(queries, triplets)
        return terms

    @torch.no_grad()
    def keys(self, batch: FrameBatch, frames: np.ndarray, triplets: np.ndarray) -> Tensor:
        """Return each instance's embedding by the key encoder, from the second view of its frame."""
        needed, rows = np.unique(frames, return_inverse=True)
        encoded = self.run_keys(augment(batch.pixels[needed], batch.views[1].of(needed), self.runtime))
        features, logits = encoded["features"], encoded["logits"]
        with torch.autocast(features.device.type, enabled=False):
            return normalize(self.key_tail(features, logits, self.runtime.put(rows), self.runtime.put(triplets)))

    def _prototypes(self, queries: Tensor, triplets: Tensor) -> Tensor:
        sums, counts = bank.class_sums(*self.bank.contents(), len(self.is_tail))
        losses = []
        for part, classes in self.parts.items():
            means = bank.prototypes(sums, counts, self.memberships[part])
            losses.append(bank.prototype_loss(queries, classes[triplets], *means, self.settings.prototype_temperature))
        return torch.stack(losses).sum()

    def epoch_metrics(self, world: World = SINGLE_PROCESS) -> Metrics:
        return self.gradients.collect(world)

    @torch.no_grad()
    def after_step(self, world: World = SINGLE_PROCESS) -> None:
        """Update the key encoder, and add the step's keys to the bank now that the backward pass no longer reads it."""
        if self._new_keys:
            # Each process has filled its own rows, which may be none, and left the others zero.
            self.bank.add(world.all_reduce(self._new_keys[0]), self._new_keys[1])
            self._new_keys = None
        if self.needs_keys:
            slow, fast = _floats(self.key_model, self.key_tail), _floats(self.model, self.tail)
            torch._foreach_lerp_(slow, fast, 1 - self.settings.momentum)


def _floats(*modules: nn.Module) -> list[Tensor]:
    return [t for module in modules for t in (*module.parameters(), *module.buffers()) if t.is_floating_point()]
