"""From a recipe and a fold's videos, through stages, to a model."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from tercet.data.dataset import class_counts
from tercet.models.lookout import Lookout, new_lookout
from tercet.models.network import average
from tercet.models.spec import FrameSpec, MemberSpec, ModelSpec
from tercet.models.store import LOOKOUT, WEIGHTS, Stored, prefixed, read_spec, read_weights, save_model
from tercet.outputs.base import Learned
from tercet.outputs.registry import output_named
from tercet.pipeline.feature_stages import FeatureStage, HeadStage, TemporalStage
from tercet.pipeline.frame_stage import VALIDATION_SCORES, FrameStage
from tercet.pipeline.inputs import Inputs
from tercet.pipeline.members import MemberSettings
from tercet.pipeline.recipe import Recipe
from tercet.pipeline.stage import StageResult, Stages
from tercet.pipeline.teachers import Search, teach
from tercet.pipeline.validation import Validation
from tercet.predictions.card import Card
from tercet.predictions.seen import card_marks
from tercet.predictions.thresholds import fit_thresholds
from tercet.records import Record


class Choices(Record):
    """What validation decided for one member."""

    epoch: int | None = None
    teacher_epochs: list[int] = []
    temporal_epoch: int | None = None


@dataclass(frozen=True)
class Built:
    """One member's finished stages."""

    settings: MemberSettings
    frame: StageResult
    temporal: StageResult | None
    search: Search | None

    @property
    def choices(self) -> Choices:
        return Choices(
            epoch=self.frame.result["epoch"],
            teacher_epochs=self.search.epochs if self.search else [],
            temporal_epoch=self.temporal.result["epoch"] if self.temporal else None,
        )

    def spec(self) -> MemberSpec:
        frame, temporal = FrameSpec(**self.frame.result["spec"]), self.settings.temporal
        if temporal:
            return MemberSpec(frame=frame, temporal=temporal.spec())
        return MemberSpec(frame=frame, smoothing=self.settings.smoothing)

    def validation_scores(self, inputs: Inputs) -> torch.Tensor:
        """The probabilities that this member gives the validation frames."""
        scores = np.load((self.temporal or self.frame).folder / VALIDATION_SCORES)
        return torch.from_numpy(Validation(inputs, self.settings.image_size, self.spec().smoothing).smoothed(scores))


@dataclass(frozen=True)
class Trained:
    """A model's members. `validated` are those that saw the validation videos: the same, or an earlier pass."""

    recipe: Recipe
    members: list[Built]
    inputs: Inputs
    validated: list[Built]
    validated_on: Inputs


def build(recipe: Recipe, inputs: Inputs, stages: Stages, prefix: str, *, refit: bool) -> Trained:
    """With `refit`, the validation videos only make the choices, and the final model trains on them too."""
    members = recipe.distinct_members(has_phases=any(dataset.phases for dataset in inputs.datasets))
    labels = [f"member {number + 1}: " if len(members) > 1 else "" for number in range(len(members))]
    refit = refit and bool(inputs.validation)
    prefixes = [f"{prefix}{'selection: ' if refit else ''}{label}" for label in labels]
    numbers = range(len(members))
    first = stages.workers.each(lambda n: _member(members[n], inputs, stages, prefixes[n], Choices()), numbers)
    if not refit:
        return Trained(recipe, first, inputs, first, inputs)
    everything = replace(inputs, train=inputs.train + inputs.validation, validation=())
    final = stages.workers.each(
        lambda n: _member(members[n], everything, stages, prefix + labels[n], first[n].choices), numbers
    )
    return Trained(recipe, final, everything, first, inputs)


def _member(settings: MemberSettings, inputs: Inputs, stages: Stages, prefix: str, given: Choices) -> Built:
    label = prefix + ("student" if settings.distill else "frame model")
    smoothing = None if settings.temporal else settings.smoothing
    stage = FrameStage(label, settings.frame(), inputs, given.epoch, smoothing=smoothing)
    search = None
    if settings.distill:
        stage, search = teach(stage, settings, stages, prefix, given.teacher_epochs)

    def features(model: StageResult, *, for_head: bool = False) -> Path:
        runs_on = settings.device, settings.precision
        return stages.get(FeatureStage(f"{prefix}features", model, inputs, *runs_on, for_head)).folder

    frame, temporal = stages.get(stage), None
    if settings.head_prior:
        frame = stages.get(
            HeadStage(f"{prefix}head", frame, features(frame, for_head=True), inputs, settings.head_prior)
        )
    if settings.temporal:
        temporal = stages.get(
            TemporalStage(
                f"{prefix}temporal model",
                settings.temporal,
                features(frame),
                inputs,
                settings.device,
                settings.precision,
                settings.seed,
                settings.image_size,
                given.temporal_epoch,
            )
        )
    return Built(settings, frame, temporal, search)


def parents(recipe: Recipe) -> list[Card]:
    """The models that a recipe's members and teachers start from."""
    members = recipe.each_member()
    frames = [*members, *(member.teacher() for member in members if member.distill)]
    return [read_spec(init).card for init in {frame.init for frame in frames} if init]


def _lookout(recipe: Recipe) -> Lookout | None:
    """A parent model's, or a new one if the recipe downloads weights at all."""
    members = recipe.each_member()
    for parent in (member.init for member in members if member.init and read_spec(member.init).lookout):
        return Stored(parent).lookout()
    return new_lookout() if any(each.weights == "pretrained" and not each.init for each in members) else None


def save(trained: Trained, folder: Path) -> None:
    recipe, inputs, inherited = trained.recipe, trained.inputs, parents(trained.recipe)
    members: list[MemberSpec] = []
    weights: dict[str, torch.Tensor] = {}
    for number, built in enumerate(trained.members):
        members.append(built.spec())
        for name, done in (("frame", built.frame), ("temporal", built.temporal)):
            if done:
                stored = {key: tensor.clone() for key, tensor in read_weights(done.folder / WEIGHTS).items()}
                weights |= prefixed(f"members.{number}.{name}.", stored)
    outputs = {name: classes for member in members for name, classes in member.frame.outputs.items()}
    marks = [mark for card in inherited for mark in card.trained_on]
    for dataset in inputs.datasets:
        marks = card_marks(dataset.videos, dataset.fps, marks)
    card = Card(
        vocabulary=inputs.vocabulary,
        fps=inputs.fps,
        causal=all(member.temporal is None or member.temporal.causal for member in members),
        trained_on=marks,
        selected_on=card_marks(inputs.validation, inputs.fps, (m for card in inherited for m in card.selected_on)),
        training_frames=sum(len(video.frames) for video in inputs.train),
        class_frames=class_counts(inputs.train).tolist(),
        outputs={
            name: Learned(classes=classes, parameters=output_named(name).fit(inputs.datasets, classes))
            for name, classes in outputs.items()
        },
        caveat=next((card.caveat for card in inherited if card.caveat), None),
        recipe=recipe.public(),
        choices=[built.choices.model_dump(exclude_defaults=True) for built in trained.members],
    )
    spec = ModelSpec(card=card, members=members, average=recipe.average)
    if lookout := _lookout(recipe):
        spec.lookout, weights = lookout.architecture, weights | prefixed(LOOKOUT, lookout.state_dict())
    if trained.validated_on.validation:
        votes = [built.validation_scores(trained.validated_on) for built in trained.validated]
        smallest = min(member.frame.image_size for member in members)
        validation = Validation(trained.validated_on, smallest)
        labels, scores = validation.labelled(validation.final(average(spec, votes).numpy()))
        spec.card.thresholds = fit_thresholds(np.concatenate(labels), np.concatenate(scores))
    save_model(folder, spec, weights)
