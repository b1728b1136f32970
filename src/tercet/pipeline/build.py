"""Builds a model's members by running the stages that a recipe needs on a fold's videos."""

from dataclasses import dataclass, replace
from pathlib import Path

from tercet.models.spec import GIVEN_FEATURES, FrameSpec, MemberSpec
from tercet.pipeline.feature_stages import FeatureStage, HeadStage, TemporalStage
from tercet.pipeline.frame_stage import FrameStage, shares_of
from tercet.pipeline.given_features import GivenFeaturesStage
from tercet.pipeline.inputs import Inputs
from tercet.pipeline.members import MemberSettings
from tercet.pipeline.out_of_fold import OutOfFoldStage, folds_of, scored_by
from tercet.pipeline.recipe import Recipe
from tercet.pipeline.soft_labels import SoftLabelStage
from tercet.pipeline.stage import StageResult, Stages
from tercet.pipeline.teachers import Search, teach
from tercet.records import Record

_USUAL_SPREAD = 0.7
"""The prior's spread for out-of-fold heads and heads on given features, when the recipe sets no `head_prior`."""


class Choices(Record):
    """The epochs that were chosen for one member on the validation videos."""

    epoch: int | None = None
    teacher_epochs: list[int] = []
    temporal_epoch: int | None = None


@dataclass(frozen=True)
class Built:
    """One member's finished stages."""

    settings: MemberSettings
    inputs: Inputs
    """The data that the member's frame model was trained on."""
    frame: StageResult
    search: Search | None
    features: Path | None = None
    """The folder of the features on which the member's head was refitted."""
    temporal: StageResult | None = None
    out_of_fold: StageResult | None = None

    @property
    def choices(self) -> Choices:
        return Choices(
            epoch=self.frame.result["epoch"],
            teacher_epochs=self.search.epochs if self.search else [],
            temporal_epoch=self.temporal.result["epoch"] if self.temporal else None,
        )

    def spec(self) -> MemberSpec:
        return self.settings.spec(FrameSpec(**self.frame.result["spec"]), self.inputs)


@dataclass(frozen=True)
class Trained:
    """A model's trained members.

    `validated` holds the members that were scored on any validation videos: `members` itself, or an earlier pass.
    """

    recipe: Recipe
    members: list[Built]
    validated: list[Built]


def build(recipe: Recipe, inputs: Inputs, stages: Stages, prefix: str, *, refit: bool) -> Trained:
    """Train every member of a recipe.

    With `refit`, a first pass makes the choices on the validation videos, and the final pass trains on them too.
    """
    members = recipe.distinct_members(has_phases=any(dataset.phases for dataset in inputs.datasets))
    labels = [f"member {number + 1}: " if len(members) > 1 else "" for number in range(len(members))]
    refit = refit and bool(inputs.validation)
    prefixes = [f"{prefix}{'selection: ' if refit else ''}{label}" for label in labels]
    numbers = range(len(members))
    first = stages.workers.each(lambda n: _member(members[n], inputs, stages, prefixes[n], None), numbers)
    if not refit:
        return Trained(recipe, first, first)
    everything = replace(inputs, train=inputs.train + inputs.validation, validation=())
    final = stages.workers.each(
        lambda n: _member(members[n], everything, stages, prefix + labels[n], first[n].choices), numbers
    )
    return Trained(recipe, final, first)


def _member(settings: MemberSettings, inputs: Inputs, stages: Stages, prefix: str, earlier: Choices | None) -> Built:
    """Run one member's stages. `earlier` holds the choices of an earlier pass with validation videos, if any."""
    given = earlier or Choices()
    if from_features := settings.backbone == GIVEN_FEATURES:
        linear = GivenFeaturesStage(
            f"{prefix}features", inputs, settings.residual, settings.head_prior or _USUAL_SPREAD
        )
        built = Built(settings, inputs, stages.get(linear), None)
    else:
        built = _frame_model(settings, inputs, stages, prefix, given)
    if settings.temporal:
        stage = TemporalStage(
            f"{prefix}temporal model",
            settings.temporal,
            built.frame.folder if from_features else _features(built, built.inputs, stages, prefix, for_head=False),
            inputs,
            settings.device,
            settings.precision,
            settings.seed,
            settings.picture_size,
            given.temporal_epoch,
        )
        return replace(built, temporal=stages.get(stage))
    if settings.calibrate and not (inputs.validation or earlier) and (folds := folds_of(built.inputs)):
        scored = scored_by(folds, built.inputs)
        features = built.features if scored.train == inputs.train else None
        features = features or _features(built, scored, stages, prefix, for_head=True)
        given_to_heads = built.frame, features, built.inputs, settings.head_prior or _USUAL_SPREAD
        return replace(built, out_of_fold=stages.get(OutOfFoldStage(f"{prefix}out-of-fold scores", *given_to_heads)))
    return built


def _frame_model(settings: MemberSettings, inputs: Inputs, stages: Stages, prefix: str, given: Choices) -> Built:
    label = prefix + ("student" if settings.distill or inputs.unlabelled or inputs.teacher else "frame model")
    stage, search = (
        FrameStage(label, settings.frame(), inputs, given.epoch, member=None if settings.temporal else settings),
        None,
    )
    if settings.distill:
        stage, search = teach(stage, settings, stages, prefix, given.teacher_epochs)
    if inputs.unlabelled or inputs.teacher:
        stage = _with_soft_labels(stage, settings, stages, prefix)
    return _with_head(Built(settings, stage.inputs, stages.get(stage), search), stages, prefix)


def _with_soft_labels(student: FrameStage, settings: MemberSettings, stages: Stages, prefix: str) -> FrameStage:
    """Give the student a teacher's soft labels. If no teacher is given, first train one on the labelled data."""
    inputs, teacher = (
        student.inputs,
        student.inputs.teacher or _labeller(student, settings, stages, f"{prefix}labelling "),
    )
    soft = stages.get(SoftLabelStage(f"{prefix}soft labels", teacher, inputs.with_unlabelled(), student.frame))
    if inputs.unlabelled:
        share = settings.unlabelled.share
        mix = (*((1 - share) * each for each in shares_of(settings.mix, inputs.sizes[1:])), share)
        student = replace(student, frame=student.frame.model_copy(update={"mix": mix}))
    return replace(student, inputs=inputs.with_unlabelled(soft.folder))


def _labeller(student: FrameStage, settings: MemberSettings, stages: Stages, prefix: str) -> StageResult:
    own = settings.frame(settings.unlabelled.teacher)
    trained = stages.get(replace(student, label=f"{prefix}teacher", frame=own, until=None))
    return _with_head(Built(settings, student.inputs, trained, None), stages, f"{prefix}teacher's ").frame


def _with_head(built: Built, stages: Stages, prefix: str) -> Built:
    if not built.settings.head_prior:
        return built
    features = _features(built, built.inputs, stages, prefix, for_head=True)
    head = HeadStage(f"{prefix}head", built.frame, features, built.inputs, built.settings.head_prior)
    return replace(built, frame=stages.get(head), features=features)


def _features(built: Built, inputs: Inputs, stages: Stages, prefix: str, *, for_head: bool) -> Path:
    runs_on = built.settings.device, built.settings.precision
    return stages.get(FeatureStage(f"{prefix}features", built.frame, inputs, *runs_on, for_head)).folder
