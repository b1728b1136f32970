"""The stages after a frame model: its features, and a new head or a temporal model on them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.special import expit

from tercet.console import progress
from tercet.files import atomic
from tercet.inference.encoder import encode_cached
from tercet.methods.head_prior import refit_head
from tercet.methods.plain import hard_targets, start_at_prior
from tercet.methods.temporal import TemporalObjective, TemporalSettings
from tercet.models.frame import FrameModel, Outputs
from tercet.models.network import new_temporal
from tercet.models.spec import FrameSpec
from tercet.models.store import WEIGHTS, read_weights, write_weights
from tercet.pipeline.frame_stage import VALIDATION_SCORES, save_array, training_result
from tercet.pipeline.inputs import Inputs
from tercet.pipeline.stage import Result, Stage, StageResult
from tercet.pipeline.validation import Validation
from tercet.runtime import Runtime
from tercet.training.batches import Sequences
from tercet.training.distributed import SINGLE_PROCESS, World
from tercet.training.log import Metrics
from tercet.training.loop import VALIDATION_AP, Schedule, Trainer

FEATURES = "features.npy"
SCORES = "scores.npy"


def _trained(stage: StageResult, inputs: Inputs) -> FrameModel:
    with torch.random.fork_rng([]):
        model = FrameModel(FrameSpec(**stage.result["spec"]), inputs.vocabulary)
    model.load_state_dict(read_weights(stage.folder / WEIGHTS))
    return model


def write_features(folder: Path, label: str, model: FrameModel, inputs: Inputs, runtime: Runtime) -> None:
    """Save the pooled features and triplet probabilities of the training frames, then the validation frames."""
    runtime.place(model)
    frames = inputs.frames(inputs.train + inputs.validation, model.spec.image_size)
    with atomic(folder / FEATURES) as partial, progress(label, len(frames)) as advance:
        features = np.lib.format.open_memmap(partial, "w+", np.float32, (len(frames), model.width))
        logits = encode_cached(model, frames, runtime, features=features, advance=advance)
        features.flush()
        del features
    save_array(folder / SCORES, expit(logits[:, : len(inputs.vocabulary)]))


@dataclass(frozen=True)
class FeatureStage(Stage):
    kind = "features"
    label: str
    frame_model: StageResult
    inputs: Inputs
    device: str
    precision: str

    def settings(self) -> dict[str, Any]:
        return {"frame_model": self.frame_model.folder.name}

    def run(self, folder: Path, world: World = SINGLE_PROCESS) -> Result:
        runtime = Runtime.choose(self.device, self.precision, self.inputs.compile)
        write_features(folder, self.label, _trained(self.frame_model, self.inputs), self.inputs, runtime)
        return {}


@dataclass(frozen=True)
class HeadStage(Stage):
    """Its folder and result stand in for the frame model's."""

    kind = "head"
    label: str
    frame_model: StageResult
    features: Path
    inputs: Inputs
    spread: float

    def detail(self) -> str:
        return "fitted again on features"

    def settings(self) -> dict[str, Any]:
        return {"features": self.features.name, "spread": self.spread}

    def guess(self) -> Result:
        return {"epoch": self.frame_model.result["epoch"]}

    def run(self, folder: Path, world: World = SINGLE_PROCESS) -> Result:
        model, features = _trained(self.frame_model, self.inputs), np.load(self.features / FEATURES, mmap_mode="r")
        targets = hard_targets(self.inputs.train, model.outputs)
        refit_head(model, features[: len(targets)], targets, self.spread)
        write_weights(folder / WEIGHTS, model.state_dict())
        if self.inputs.validation:
            logits = model.classify(torch.tensor(features[len(targets) :])).detach().numpy()
            save_array(folder / VALIDATION_SCORES, expit(logits[:, model.outputs.heads["triplet"]]))
        return {key: self.frame_model.result[key] for key in ("epoch", "spec")}


@dataclass(frozen=True)
class TemporalStage(Stage):
    kind = "temporal"
    label: str
    temporal: TemporalSettings
    features: Path
    inputs: Inputs
    device: str
    precision: str
    seed: int
    image_size: int | None
    until: int | None = None

    def detail(self) -> str:
        return f"{self.temporal.kind}, {self.until or self.temporal.epochs} epochs on features"

    def settings(self) -> dict[str, Any]:
        return {
            "temporal": self.temporal.model_dump(mode="json", exclude_defaults=True) | {"kind": self.temporal.kind},
            "features": self.features.name,
            "seed": self.seed,
            "until": self.until or self.temporal.epochs,
        }

    def guess(self) -> Result:
        return {"epoch": self.until or self.temporal.epochs}

    def run(self, folder: Path, world: World = SINGLE_PROCESS) -> Result:
        settings, inputs, outputs = self.temporal, self.inputs, Outputs(self.inputs.vocabulary)
        features, from_frame = np.load(self.features / FEATURES, mmap_mode="r"), np.load(self.features / SCORES)
        runtime = Runtime.choose(self.device, self.precision)
        targets = hard_targets(inputs.train, outputs)
        with runtime.repeatable():
            torch.manual_seed(self.seed)
            model = new_temporal(settings.spec(), features.shape[1], inputs.vocabulary)
            for name, layer in model.named_modules():
                if name.endswith("head"):
                    start_at_prior(layer, targets)
        objective = TemporalObjective(model, outputs, targets, settings.part_weight, runtime)
        batches = settings.batches(Sequences(features, targets, [video.frames for video in inputs.train]), self.seed)
        starts = np.cumsum([len(targets)] + [len(video.frames) for video in inputs.validation])

        validation = Validation(inputs, self.image_size)

        def probabilities() -> np.ndarray:
            spans = zip(inputs.validation, starts, starts[1:], strict=False)
            return np.concatenate([objective.predict(features[a:b], v.frames, from_frame[a:b]) for v, a, b in spans])

        def after_epoch(epoch: int) -> Metrics:
            return {VALIDATION_AP: validation.ap(probabilities())} if inputs.validation else {}

        schedule = Schedule(settings.optimizer, settings.epochs, self.seed, self.until, settings.select == "best")
        fitted = Trainer(objective, batches, schedule, runtime, folder).fit(self.label, after_epoch)
        write_weights(folder / WEIGHTS, model.state_dict())
        if inputs.validation:
            save_array(folder / VALIDATION_SCORES, probabilities())
        return training_result(fitted)
