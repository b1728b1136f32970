"""The stage that trains a frame model: a plain one, a teacher or a student."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.special import expit

from tercet import plugins
from tercet.console import say
from tercet.data.dataset import Video
from tercet.errors import TercetError, counted
from tercet.files import atomic
from tercet.inference.encoder import encode_cached
from tercet.methods.distillation import mean_soft_labels, soft_label_file, write_soft_labels
from tercet.methods.losses import loss_named
from tercet.methods.plain import FrameObjective
from tercet.methods.terl import Terl
from tercet.models.frame import FrameModel
from tercet.models.layout import Layout
from tercet.models.spec import FrameSpec
from tercet.models.store import WEIGHTS, write_weights
from tercet.pipeline.inputs import Inputs
from tercet.pipeline.members import FrameSettings, MemberSettings
from tercet.pipeline.overrides import with_code
from tercet.pipeline.stage import Pass, Result, Stage, read_stage
from tercet.pipeline.start import further_outputs, new_model, planned_spec, start_id
from tercet.pipeline.validation import Validation
from tercet.runtime import Runtime
from tercet.training.batches import FrameBatches, Mixture
from tercet.training.distributed import SINGLE_PROCESS, World
from tercet.training.log import Metrics
from tercet.training.loop import VALIDATION_AP, Fitted, Schedule, Trainer
from tercet.training.resizing import small_side
from tercet.training.sampler import Sampler

VALIDATION_SCORES = "validation.npy"


def save_array(path: Path, array: np.ndarray) -> None:
    with atomic(path) as partial:
        np.save(partial, array)


def shares_of(mix: Sequence[float], sizes: Sequence[int]) -> list[float]:
    """Return each further dataset's share of a batch. A dataset with no frames gets a share of 0."""
    if sizes and len(mix) not in (1, len(sizes)):
        raise TercetError(f"mix: has {len(mix)} shares, for {counted(len(sizes), 'further dataset')}.")
    shares = mix if len(mix) > 1 else [mix[0] / (sum(map(bool, sizes)) or 1)] * len(sizes)
    return [share * bool(size) for share, size in zip(shares, sizes, strict=False)]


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
    """The epoch after which to stop. The learning-rate schedule is still that of the full run."""
    teaches: bool = False
    """Whether to save soft labels after each epoch instead of the final weights."""
    only_scored: bool = False
    """Whether to skip saving the weights, because only the validation AP is needed."""
    teachers: tuple[Path, ...] = ()
    teacher_epochs: tuple[int, ...] = ()
    member: MemberSettings | None = None
    """The member whose smoothing and calibration are applied in validation, as they will be in the finished model."""

    @property
    def epochs(self) -> int:
        return self.until or self.frame.epochs

    @property
    def runtime(self) -> Runtime:
        return Runtime.choose(self.frame.device, self.frame.precision, self.inputs.compile)

    def detail(self) -> str:
        further = " and ".join(further_outputs(self.frame, self.inputs))
        size = f"{self.frame.backbone} at {self.frame.image_size} px, {counted(self.epochs, 'epoch')}"
        return f"{size}, also learning {further}" if further else size

    def settings(self) -> dict[str, Any]:
        outputs = tuple(further_outputs(self.frame, self.inputs))
        anywhere = self.frame.model_copy(update={"device": self.frame.device.split(":")[0], "outputs": outputs})
        after = self.member if self.inputs.validation else None
        return {
            "frame": with_code(anywhere.model_dump(mode="json", exclude_defaults=True), plugins.code_id),
            "after": after.model_dump(include={"smoothing", "calibrate"}, exclude_defaults=True) if after else {},
            "videos": self.inputs.names(),
            "until": self.epochs,
            "teaches": self.teaches,
            "teachers": [teacher.name for teacher in self.teachers],
            "teacher_epochs": self.teacher_epochs,
        } | ({"only_scored": True} if self.only_scored else {})

    def methods(self) -> list[str]:
        return ["frame", "terl"] if self.frame.terl else ["frame"]

    def content(self) -> object:
        return self.inputs.content(self.frame.image_size), start_id(self.frame)

    def guess(self) -> Result:
        return {"epoch": self.epochs, VALIDATION_AP: None, "history": [], "spec": self.spec().model_dump(mode="json")}

    def passes(self) -> list[Pass]:
        settings, spec, steps = self.frame, self.spec(), self.mixture().steps * self.epochs
        small, area = min(self.small_steps(), steps), (small_side(spec.image_size) / spec.image_size) ** 2
        learned = round(settings.batch_size * (steps - small + small * area))
        validation = sum(len(video.frames) for video in self.inputs.validation)
        scored = self.epochs * (validation + self.inputs.sizes[0] * self.teaches) + learned * bool(settings.terl)
        return [Pass(spec, scored, learned, settings.freeze)]

    def spec(self) -> FrameSpec:
        return planned_spec(self.frame, self.inputs)

    def mixture(self, world_size: int = 1) -> Mixture:
        settings, (own, *more) = self.frame, self.inputs.sizes
        if world_size > min(settings.batch_size, own):
            raise TercetError(f"A batch of {settings.batch_size} frames cannot be shared by {world_size} devices.")
        return Mixture([own, *more], shares_of(settings.mix, more), settings.batch_size, settings.epoch_share)

    def small_steps(self) -> int:
        """Return the number of steps, from the first, that train on small pictures."""
        return int(self.frame.progressive * self.spec().takes_any_size * self.frame.epochs * self.mixture().steps)

    def trainer(self, folder: Path, world: World = SINGLE_PROCESS) -> Trainer:
        settings, runtime, mixture = self.frame, self.runtime, self.mixture(world.size)
        with runtime.repeatable():
            model, targets = new_model(settings, self.inputs)
            labels = targets["triplet"] == 1
            own = labels[: mixture.sizes[0]]
            objective = self._objective(model, own)
        self._soften(targets, model.layout)
        # Decide from the whole schedule, so that a resumed run compiles exactly when the first attempt did.
        if runtime.should_compile(mixture.steps * settings.batch_size * settings.epochs, settings.image_size):
            objective.use_compiler()
        sampler = Sampler(own)
        if settings.sampler:
            sampler = plugins.construct(settings.sampler, Sampler, own, **settings.sampler_options)
        frames = self.inputs.frames(self.inputs.pictured, settings.image_size)
        batches = FrameBatches(
            frames, targets, labels, mixture, sampler, settings.augment, settings.seed, world, self.small_steps()
        )
        keep_best = settings.select == "best" and not self.teaches
        schedule = Schedule(
            settings.optimizer, settings.epochs, settings.seed, self.until, keep_best, self.inputs.accumulate
        )
        return Trainer(objective, batches, schedule, runtime, folder, world)

    def _objective(self, model: FrameModel, labels: np.ndarray) -> FrameObjective:
        settings = self.frame
        given = model, loss_named(settings.loss, settings.loss_options), self.runtime
        if settings.objective:
            return plugins.construct(settings.objective, FrameObjective, *given, **settings.objective_options)
        if settings.terl:
            shares = labels.mean(axis=0)
            fitted = settings.terl.for_run(self.mixture().steps * settings.epochs, settings.batch_size, shares)
            return Terl(*given, fitted, shares, settings.epochs)
        return FrameObjective(*given)

    def _soften(self, targets: dict[str, np.ndarray], layout: Layout) -> None:
        """Replace the main dataset's targets with the teachers' soft labels, for each output that the teachers score.

        All other targets are left as they are.
        """
        if self.teachers:
            soft = mean_soft_labels(self.teachers, self.teacher_epochs, self.inputs.train)
            theirs = Layout(self.inputs.vocabulary, FrameSpec(**read_stage(self.teachers[0])["result"]["spec"]).outputs)
            for name in layout.heads.keys() & theirs.heads.keys():
                targets[name] = np.vstack([soft[:, theirs.heads[name]], targets[name][len(soft) :]])

    def run(self, folder: Path, world: World = SINGLE_PROCESS) -> Result:
        trainer, inputs = self.trainer(folder, world), self.inputs
        model = trainer.objective.model
        assert isinstance(model, FrameModel)
        finished = self.member.spec(model.spec, inputs) if self.member else None
        validation = Validation(inputs, model.spec.image_size, finished, self.frame)
        latest: dict[int, np.ndarray] = {}

        def probabilities(videos: Sequence[Video]) -> np.ndarray:
            frames = inputs.frames(videos, model.spec.image_size)
            own = encode_cached(model, frames, trainer.runtime, rows=world.shard(len(frames)))
            return expit(world.all_reduce(torch.from_numpy(own)).numpy())

        def after_epoch(epoch: int) -> Metrics:
            if self.teaches:
                soft = probabilities(inputs.train)
                if world.is_main:
                    write_soft_labels(soft_label_file(folder, epoch), inputs.train, soft)
            if not inputs.validation:
                return {}
            latest.clear()
            latest[epoch] = probabilities(inputs.validation)
            if self.teaches and world.is_main:
                write_soft_labels(soft_label_file(folder, epoch, "validation"), inputs.validation, latest[epoch])
            return {VALIDATION_AP: validation.ap(latest[epoch])}

        say(f"{self.label}: on {trainer.runtime}" + (f", {world.size} processes" if world.size > 1 else ""))
        fitted = trainer.fit(self.label, after_epoch)
        if not (self.teaches or self.only_scored):
            if inputs.validation and fitted.epoch not in latest:
                latest[fitted.epoch] = probabilities(inputs.validation)
            if world.is_main:
                write_weights(folder / WEIGHTS, model.state_dict())
                if inputs.validation:
                    save_array(folder / VALIDATION_SCORES, latest[fitted.epoch])
        return training_result(fitted) | {"spec": model.spec.model_dump(mode="json"), "runtime": str(trainer.runtime)}
