"""Training a temporal model on a frame model's features."""

from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Discriminator, Field, Tag
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as bce

from tercet import plugins
from tercet.models.decoder import WindowModel
from tercet.models.layout import Layout
from tercet.models.network import Custom
from tercet.models.spec import CustomSpec, DecoderSpec, TcnSpec
from tercet.models.temporal import Temporal
from tercet.runtime import Runtime
from tercet.training.batches import Batches, SequenceBatch, Sequences, VideoBatches, WindowBatches
from tercet.training.loop import Objective
from tercet.training.optimizer import OptimizerSettings
from tercet.training.settings import Settings


class _Training(Settings):
    select: Literal["last", "best"] = "best"
    part_weight: float = Field(0.1, ge=0)
    """The weight of the instrument, verb and target loss terms, relative to the triplet term."""

    def custom(self) -> Custom:
        return {}


class TcnSettings(_Training, TcnSpec):
    epochs: int = Field(1000, ge=1)
    whole: float = Field(0.7, ge=0, le=1)
    """The chance that a step takes a whole video rather than a clip."""
    optimizer: OptimizerSettings = OptimizerSettings()

    def spec(self) -> TcnSpec:
        return TcnSpec(**self.model_dump(include=set(TcnSpec.model_fields)))

    def batches(self, data: Sequences, seed: int) -> Batches:
        return VideoBatches(data, self.whole, seed)


class DecoderSettings(_Training, DecoderSpec):
    epochs: int = Field(10, ge=1)
    batch_size: int = Field(64, ge=1)
    optimizer: OptimizerSettings = OptimizerSettings()

    def spec(self) -> DecoderSpec:
        return DecoderSpec(**self.model_dump(include=set(DecoderSpec.model_fields)))

    def batches(self, data: Sequences, seed: int) -> Batches:
        return WindowBatches(data, max(self.windows) - 1, self.batch_size, seed)


class CustomSettings(_Training):
    kind: str
    """A user's own `WindowModel` subclass, as module:Name."""
    window: int = Field(16, ge=2, le=512)
    options: dict[str, Any] = {}
    epochs: int = Field(10, ge=1)
    batch_size: int = Field(64, ge=1)
    optimizer: OptimizerSettings = OptimizerSettings()

    def custom(self) -> Custom:
        plugins.require_fit(self.kind, "features", "outputs", **self.options)
        return {self.spec().name: plugins.resolve(self.kind, WindowModel)}

    def spec(self) -> CustomSpec:
        return CustomSpec(name=self.kind.rsplit(":", 1)[1], window=self.window, options=self.options)

    def batches(self, data: Sequences, seed: int) -> Batches:
        return WindowBatches(data, self.window - 1, self.batch_size, seed)


def _kind(settings: Any) -> Any:
    kind = settings.get("kind") if isinstance(settings, dict) else getattr(settings, "kind", None)
    return "custom" if plugins.is_reference(kind) else kind if kind in ("tcn", "decoder") else None


TemporalSettings = Annotated[
    Annotated[TcnSettings, Tag("tcn")]
    | Annotated[DecoderSettings, Tag("decoder")]
    | Annotated[CustomSettings, Tag("custom")],
    Discriminator(
        _kind, custom_error_type="kind", custom_error_message="expected a `kind`: tcn, decoder or module:Name"
    ),
]


def positive_weights(targets: np.ndarray) -> np.ndarray:
    """Return median-frequency class weights for a part's [frames, classes] targets. An absent class gets 1."""
    counts = np.asarray(np.nansum(targets, axis=0, dtype=np.float32))
    return (
        np.where(counts > 0, np.median(counts[counts > 0]) / np.maximum(counts, 1), 1) if counts.any() else counts + 1
    )


class TemporalObjective(Objective):
    """BCE on the triplets plus weighted BCE on the parts, summed over the model's sets of logits."""

    model: Temporal

    def __init__(self, model: Temporal, layout: Layout, targets: np.ndarray, part_weight: float, runtime: Runtime):
        super().__init__()
        self.model, self.heads, self.part_weight, self.runtime = model, layout.heads, part_weight, runtime
        self.weights = {p: runtime.put(positive_weights(targets[:, self.heads[p]])) for p in layout.vocabulary.parts}

    def forward(self, batch: SequenceBatch) -> dict[str, Tensor]:
        put = self.runtime.put
        logits = self.model(put(batch.features), put(batch.frames), None if batch.rows is None else put(batch.rows))
        targets = put(batch.targets).expand_as(logits)
        terms, known, targets = {}, targets.isfinite().float(), targets.nan_to_num()
        for name, rows in self.heads.items():
            loss = len(logits) * bce(
                logits[..., rows], targets[..., rows], known[..., rows], pos_weight=self.weights.get(name)
            )
            terms[name] = loss if name == "triplet" else self.part_weight * loss
        return terms

    @torch.no_grad()
    def predict(self, features: np.ndarray, frames: np.ndarray, from_frame: np.ndarray) -> np.ndarray:
        put = self.runtime.put
        with self.runtime.autocast():
            logits = self.model(put(np.array(features)), put(frames))
        return self.model.probabilities(logits, put(from_frame)).cpu().numpy()
