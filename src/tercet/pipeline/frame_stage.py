"""The stage that trains a frame model: a plain one, a teacher or a student."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.special import expit

from tercet.console import say
from tercet.errors import TercetError
from tercet.files import atomic
from tercet.inference.encoder import encode_cached
from tercet.methods.distillation import mean_soft_labels, read_soft_labels, soft_label_file, write_soft_labels
from tercet.methods.losses import LOSSES
from tercet.methods.plain import Plain, hard_targets, start_at_prior
from tercet.methods.terl import Terl
from tercet.models.backbone import frame_spec, freeze_first, new_backbone
from tercet.models.frame import FrameModel
from tercet.models.spec import FrameSpec, SmoothingSpec
from tercet.models.store import WEIGHTS, load_network, read_spec, write_weights
from tercet.pipeline.inputs import Inputs
from tercet.pipeline.recipe import FrameSettings
from tercet.pipeline.stage import Result, Stage
from tercet.pipeline.validation import Validation
from tercet.runtime import Runtime
from tercet.training.batches import FrameBatches
from tercet.training.distributed import SINGLE_PROCESS, World
from tercet.training.log import Metrics
from tercet.training.loop import VALIDATION_AP, Fitted, Schedule, Trainer

VALIDATION_SCORES = "validation.npy"


def save_array(path: Path, array: np.ndarray) -> None:
    with atomic(path) as partial:
        np.save(partial, array)


def training_result(fitted: Fitted) -> Result:
    return {
        "epoch": fitted.epoch,
        VALIDATION_AP: fitted.history[fitted.epoch - 1].get(VALIDATION_AP),
        "history": fitted.history,
    }


@dataclass(frozen=True)
class FrameStage(Stage):
    kind = "frame"
    distributed = True
    label: str
    frame: FrameSettings
    inputs: Inputs
    until: int | None = None
    """Stop after this epoch, on the schedule of all of them."""
    teaches: bool = False
    """Save soft labels after each epoch, in place of weights."""
    teachers: tuple[Path, ...] = ()
    teacher_epochs: tuple[int, ...] = ()
    smoothing: SmoothingSpec | None = None
    """What the finished model will do to these scores, and so what validation does."""

    @property
    def epochs(self) -> int:
        return self.until or self.frame.epochs

    @property
    def runtime(self) -> Runtime:
        return Runtime.choose(self.frame.device, self.frame.precision, self.inputs.compile)

    def detail(self) -> str:
        return f"{self.frame.backbone} at {self.frame.image_size} px, {self.epochs} epochs"

    def settings(self) -> dict[str, Any]:
        anywhere = self.frame.model_copy(update={"device": self.frame.device.split(":")[0]})
        smoothing = self.smoothing if self.inputs.validation else None
        return {
            "frame": anywhere.model_dump(mode="json", exclude_defaults=True),
            "smoothing": smoothing and smoothing.model_dump(exclude_defaults=True),
            "videos": self.inputs.names(),
            "until": self.epochs,
            "teaches": self.teaches,
            "teachers": [teacher.name for teacher in self.teachers],
            "teacher_epochs": self.teacher_epochs,
        }

    def methods(self) -> list[str]:
        return ["frame", "terl"] if self.frame.terl else ["frame"]

    def content(self) -> object:
        start = read_spec(self.frame.init).card.id if self.frame.init else self.frame.weights
        if start == self.frame.weights and start not in ("pretrained", "none"):
            with Path(start).open("rb") as file:
                start = hashlib.file_digest(file, "sha256").hexdigest()
        return self.inputs.content(self.frame.image_size), start

    def guess(self) -> Result:
        return {"epoch": self.epochs, VALIDATION_AP: None, "history": []}

    def spec(self) -> FrameSpec:
        """What the trained model will be. Refuses settings that cannot work, before any work is done."""
        settings = self.frame
        head = {"phases": self.inputs.phases if settings.phase else (), "residual": settings.residual}
        if settings.init is None:
            if settings.weights not in ("pretrained", "none") and not Path(settings.weights).is_file():
                raise TercetError(f"weights: expected 'pretrained', 'none' or a file; there is no {settings.weights}.")
            return frame_spec(settings.backbone, settings.image_size).model_copy(update=head)
        members = read_spec(settings.init).members
        parent = members[0].frame
        if len(members) > 1:
            raise TercetError(f"{settings.init}: is an ensemble. Fine-tune a model that has a single backbone.")
        if (parent.backbone, parent.image_size) != (settings.backbone.split(".")[0], settings.image_size):
            raise TercetError(
                f"{settings.init}: is a {parent.backbone} at {parent.image_size} px, and a fine-tuned model stays so. "
                "Leave backbone and image_size unset."
            )
        return parent.model_copy(update=head | {"antialias": True})  # As the frames that it now trains on are.

    def trainer(self, folder: Path, world: World = SINGLE_PROCESS) -> Trainer:
        settings, runtime, videos = self.frame, self.runtime, self.inputs.train
        labels = np.concatenate([video.labels for video in videos])
        if world.size > min(settings.batch_size, len(labels)):
            raise TercetError(f"A batch of {settings.batch_size} frames cannot be shared by {world.size} devices.")
        with runtime.repeatable():
            model, targets = self.new_model()
            objective = Plain(model, LOSSES[settings.loss], runtime)
            if settings.terl:
                objective = Terl(model, objective.loss, runtime, settings.terl, labels.mean(axis=0), settings.epochs)
        # The whole schedule decides, so that a resumed run computes as the first did.
        if runtime.should_compile(len(labels) * settings.epoch_share * settings.epochs, settings.image_size):
            objective.use_compiler()
        frames = self.inputs.frames(videos, settings.image_size)
        batches = FrameBatches(
            frames, targets, labels, settings.augment, settings.batch_size, settings.epoch_share, settings.seed, world
        )
        keep_best = settings.select == "best" and not self.teaches
        schedule = Schedule(
            settings.optimizer, settings.epochs, settings.seed, self.until, keep_best, self.inputs.accumulate
        )
        return Trainer(objective, batches, schedule, runtime, folder, world)

    def new_model(self) -> tuple[FrameModel, np.ndarray]:
        """The model as training starts, and its targets."""
        settings, spec = self.frame, self.spec()
        torch.manual_seed(settings.seed)
        name, weights = (spec.backbone, "none") if settings.init else (settings.backbone, settings.weights)
        model = FrameModel(spec, self.inputs.vocabulary, new_backbone(name, spec, weights, settings.drop_path))
        targets = hard_targets(self.inputs.train, model.outputs)
        start_at_prior(model.head, targets)
        if spec.residual is not None:
            for parameter in model.head.parameters():
                parameter.data[model.outputs.heads["triplet"]] = 0
        freeze_first(model.backbone, settings.freeze)
        if settings.init:
            model.inherit(load_network(settings.init).each()[0].frame)
        if self.teachers:
            soft = mean_soft_labels(self.teachers, self.teacher_epochs, self.inputs.train)
            # Where only the student has a phase head, that head keeps its hard labels.
            targets = np.concatenate([soft[:, : targets.shape[1]], targets[:, soft.shape[1] :]], axis=1)
        return model, targets

    def run(self, folder: Path, world: World = SINGLE_PROCESS) -> Result:
        trainer, inputs = self.trainer(folder, world), self.inputs
        model = trainer.objective.model
        assert isinstance(model, FrameModel)
        validation = Validation(inputs, model.spec.image_size, self.smoothing)

        def soft_labels(role: str, epoch: int) -> np.ndarray:
            frames = inputs.frames(getattr(inputs, role), model.spec.image_size)
            own = encode_cached(model, frames, trainer.runtime, rows=world.shard(len(frames)))
            probabilities = expit(world.all_reduce(torch.from_numpy(own)).numpy())
            if world.is_main:
                write_soft_labels(soft_label_file(folder, epoch, role), frames.videos, probabilities)
            return probabilities

        def after_epoch(epoch: int) -> Metrics:
            if self.teaches:
                soft_labels("train", epoch)
            return {VALIDATION_AP: validation.ap(soft_labels("validation", epoch))} if inputs.validation else {}

        say(f"{self.label}: on {trainer.runtime}" + (f", {world.size} processes" if world.size > 1 else ""))
        fitted = trainer.fit(self.label, after_epoch)
        if world.is_main and not self.teaches:
            write_weights(folder / WEIGHTS, model.state_dict())
            if inputs.validation:
                kept = read_soft_labels(soft_label_file(folder, fitted.epoch, "validation"), inputs.validation)
                save_array(folder / VALIDATION_SCORES, kept[:, : len(inputs.vocabulary)])
        return training_result(fitted) | {"spec": model.spec.model_dump(mode="json"), "runtime": str(trainer.runtime)}
