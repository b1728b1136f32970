"""The stages that follow a frame model: feature extraction, head refitting and temporal model training."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.special import expit

from tercet import plugins
from tercet.console import progress
from tercet.files import atomic
from tercet.inference.encoder import encode_cached
from tercet.methods.head_prior import refit_head
from tercet.methods.plain import start_at_prior
from tercet.methods.temporal import TemporalObjective, TemporalSettings
from tercet.models.frame import FrameModel
from tercet.models.layout import Layout
from tercet.models.network import new_temporal
from tercet.models.spec import FrameSpec
from tercet.models.store import WEIGHTS, read_weights, write_weights
from tercet.pipeline.frame_stage import VALIDATION_SCORES, save_array, training_result
from tercet.pipeline.inputs import Inputs
from tercet.pipeline.overrides import with_code
from tercet.pipeline.stage import Pass, Result, Stage, StageResult
from tercet.pipeline.validation import Validation
from tercet.runtime import Runtime
from tercet.training.batches import Sequences
from tercet.training.distributed import SINGLE_PROCESS, World
from tercet.training.log import Metrics
from tercet.training.loop import VALIDATION_AP, Schedule, Trainer

FEATURES = "features.npy"
LOCAL = "local.npy"
SCORES = "scores.npy"
_MORE_FOR_HEAD = 4000
"""The most frames that each further dataset contributes to refitting a head."""


def trained_model(stage: StageResult, inputs: Inputs) -> FrameModel:
    with torch.random.fork_rng([]):
        model = FrameModel(FrameSpec(**stage.result["spec"]), inputs.vocabulary)
    model.load_state_dict(read_weights(stage.folder / WEIGHTS))
    return model


def head_rows(inputs: Inputs) -> np.ndarray:
    """Return the training rows for refitting a head: all of the main dataset's, and a sample of each further one's."""
    sizes, starts = inputs.sizes, np.cumsum(inputs.sizes)
    more = [
        start + np.arange(0, size, size // _MORE_FOR_HEAD + 1) for start, size in zip(starts, sizes[1:], strict=False)
    ]
    return np.concatenate([np.arange(sizes[0]), *more])


def head_data(model: FrameModel, folder: Path, inputs: Inputs) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Load the pooled and local features that `write_features` saved, and the targets of the `head_rows`."""
    features = np.load(folder / FEATURES, mmap_mode="r")
    local = np.load(folder / LOCAL, mmap_mode="r") if model.locator else features[:, :0]
    return features, local, model.layout.joined(inputs.targets(model.layout))[head_rows(inputs)]


def write_features(
    folder: Path, label: str, model: FrameModel, inputs: Inputs, runtime: Runtime, *, local: bool = False
) -> None:
    """Save the pooled features and triplet probabilities of the `head_rows`, then of the validation frames.

    With `local`, also save the features pooled under each instrument's map, if the model has such maps.
    """
    runtime.place(model)
    frames = inputs.frames([*inputs.pictured, *inputs.validation], model.spec.image_size)
    rows = np.append(head_rows(inputs), np.arange(sum(inputs.sizes), len(frames)))
    shapes: dict[str, tuple[str, tuple[int, ...]]] = {"features": (FEATURES, (model.width,))}
    if local and model.locator:
        shapes["local"] = LOCAL, (model.locator.instruments, model.locator.width)
    with ExitStack() as stack:
        arrays = {
            name: np.lib.format.open_memmap(
                stack.enter_context(atomic(folder / file)), "w+", np.float32, (len(rows), *shape)
            )
            for name, (file, shape) in shapes.items()
        }
        advance = stack.enter_context(progress(label, len(rows)))
        logits = encode_cached(model, frames, runtime, rows=rows, keep=arrays, advance=advance)
        while arrays:
            arrays.popitem()[1].flush()
    save_array(folder / SCORES, expit(logits[rows, : len(inputs.vocabulary)]))


@dataclass(frozen=True)
class FeatureStage(Stage):
    kind = "features"
    label: str
    frame_model: StageResult
    inputs: Inputs
    device: str
    precision: str
    for_head: bool = False

    def settings(self) -> dict[str, Any]:
        return {"frame_model": self.frame_model.folder.name, "for_head": self.for_head, "videos": self.inputs.names()}

    @property
    def _read(self) -> Inputs:
        return self.inputs if self.for_head else self.inputs.without_more()

    def passes(self) -> list[Pass]:
        validation = sum(len(video.frames) for video in self.inputs.validation)
        return [Pass(FrameSpec(**self.frame_model.result["spec"]), len(head_rows(self._read)) + validation)]

    def run(self, folder: Path, world: World = SINGLE_PROCESS) -> Result:
        runtime, inputs = Runtime.choose(self.device, self.precision, self.inputs.compile), self._read
        write_features(
            folder, self.label, trained_model(self.frame_model, inputs), inputs, runtime, local=self.for_head
        )
        return {}


@dataclass(frozen=True)
class HeadStage(Stage):
    """The stage that refits a frame model's head. Its folder and result are then used in place of that model's."""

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
        return {key: self.frame_model.result[key] for key in ("epoch", "spec")}

    def run(self, folder: Path, world: World = SINGLE_PROCESS) -> Result:
        model = trained_model(self.frame_model, self.inputs)
        features, local, targets = head_data(model, self.features, self.inputs)
        refit_head(model, features[: len(targets)], targets, self.spread, local[: len(targets)])
        write_weights(folder / WEIGHTS, model.state_dict())
        if self.inputs.validation:
            logits = (
                model.classify(*(torch.tensor(each[len(targets) :]) for each in (features, local))).detach().numpy()
            )
            save_array(folder / VALIDATION_SCORES, expit(logits))
        return self.guess()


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
        return f"{self.temporal.kind.rsplit(':')[-1]}, {self.until or self.temporal.epochs} epochs on features"

    def settings(self) -> dict[str, Any]:
        given = self.temporal.model_dump(mode="json", exclude_defaults=True) | {"kind": self.temporal.kind}
        return {
            "temporal": with_code(given, plugins.code_id),
            "features": self.features.name,
            "seed": self.seed,
            "until": self.until or self.temporal.epochs,
        }

    def guess(self) -> Result:
        return {"epoch": self.until or self.temporal.epochs}

    def run(self, folder: Path, world: World = SINGLE_PROCESS) -> Result:
        settings, inputs, layout = self.temporal, self.inputs.without_more(), Layout(self.inputs.vocabulary)
        features, from_frame = np.load(self.features / FEATURES, mmap_mode="r"), np.load(self.features / SCORES)
        runtime = Runtime.choose(self.device, self.precision)
        targets = layout.joined(inputs.targets(layout))
        with runtime.repeatable():
            torch.manual_seed(self.seed)
            model = new_temporal(settings.spec(), features.shape[1], inputs.vocabulary, settings.custom())
            for name, layer in model.named_modules():
                if name.endswith("head") and isinstance(layer, torch.nn.Linear) and layer.out_features == len(layout):
                    start_at_prior(layer, targets)
        objective = TemporalObjective(model, layout, targets, settings.part_weight, runtime)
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
