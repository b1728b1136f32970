"""The settings of one member of a model: its frame model, its teachers, and the steps after the frame model."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator, model_validator

from tercet import plugins
from tercet.errors import suggestion
from tercet.methods.distillation import DistillSettings
from tercet.methods.losses import LOSSES
from tercet.methods.temporal import TemporalSettings
from tercet.methods.terl import TerlSettings
from tercet.models.presets import PRESETS, Preset
from tercet.models.spec import GIVEN_FEATURES, FrameSpec, MemberSpec, SmoothingSpec
from tercet.models.store import read_spec
from tercet.outputs.phase import labelled_phases
from tercet.outputs.registry import FURTHER
from tercet.pipeline.inputs import Inputs
from tercet.pipeline.overrides import merged
from tercet.training.augment import Augment
from tercet.training.optimizer import OptimizerSettings
from tercet.training.settings import Settings

_Level = Annotated[float, Field(ge=0, le=1)]
_Spread = Annotated[float, Field(gt=0, le=1)]


class FrameSettings(Settings):
    """Everything that decides one frame model's weights."""

    backbone: str = "resnet18.a1_in1k"
    weights: str = "pretrained"
    """`pretrained`, `none`, or a checkpoint that has the backbone's weights: a file, or hf-hub:OWNER/NAME/FILE."""
    mean: tuple[_Level, _Level, _Level] | None = None
    std: tuple[_Spread, _Spread, _Spread] | None = None
    """`mean` and `std` normalise colours from 0 to 1 as `weights` expects. They default to the backbone's own."""
    init: str | None = None
    """A Tercet model to fine-tune."""
    image_size: int = Field(224, ge=16, le=2048)
    progressive: float = Field(0.0, ge=0, lt=1)
    """The share of the steps, from the first, that train on small pictures, if the backbone takes any size."""
    epochs: int = Field(10, ge=1, le=100_000)
    epoch_share: float = Field(1.0, gt=0, le=1)
    batch_size: int = Field(16, ge=2)
    seed: int = Field(0, ge=0, lt=2**32)
    drop_path: float = Field(0.0, ge=0, lt=1)
    freeze: float = Field(0.0, ge=0, le=1)
    """The share of the backbone's blocks that are frozen, counted from the input."""
    residual: float | None = Field(None, ge=0)
    """If set, each triplet's logit is composed from its parts, and its own evidence is added with this weight."""
    select: Literal["last", "best"] = "last"
    outputs: tuple[str, ...] = ()
    """The names of the outputs to learn besides the triplets, or `all`. Each is learned where a dataset labels it."""
    phase: bool = False
    """Whether to learn surgical phases, and to refuse data that has no phase labels."""
    mix: tuple[Annotated[float, Field(ge=0)], ...] = (0.375,)
    """The share of each batch that comes from further datasets: one number for all together, or one for each."""
    loss: str = "bce"
    """The classification loss: a name from `LOSSES`, or a user's own as module:Name."""
    loss_options: dict[str, Any] = {}
    objective: str | None = None
    """A user's own `FrameObjective` subclass, as module:Name."""
    objective_options: dict[str, Any] = {}
    sampler: str | None = None
    """A user's own `Sampler` subclass, as module:Name."""
    sampler_options: dict[str, Any] = {}
    optimizer: OptimizerSettings = OptimizerSettings()
    augment: Augment = Augment()
    terl: TerlSettings | None = None
    device: str = "auto"
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"

    @property
    def preset(self) -> Preset | None:
        """The preset of the foundation model that training starts from, if there is one."""
        return PRESETS.get(self.backbone) if self.weights != "none" and not self.init else None

    @property
    def picture_size(self) -> int | None:
        """The image size in pixels, or None for a model that reads features."""
        return None if self.backbone == GIVEN_FEATURES else self.image_size

    def learns(self, output: str) -> bool:
        return bool({output, "all"} & set(self.outputs)) or (output == "phase" and self.phase)

    @field_validator("outputs", "mix", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        return () if value is None else value if isinstance(value, list | tuple) else (value,)

    @model_validator(mode="after")
    def _is_sound(self) -> "FrameSettings":
        known = ["all", *(output.name for output in FURTHER)]
        for name in (name for name in self.outputs if name not in known):
            raise ValueError(f"outputs: there is no '{name}'. {suggestion(name, known)}")
        if not self.mix or sum(self.mix) >= 1:
            raise ValueError(f"mix: expected shares that add up to under 1, such as 0.375; found {list(self.mix)}.")
        if self.loss not in LOSSES and not plugins.is_reference(self.loss):
            raise ValueError(f"loss: expected {', '.join(LOSSES)} or module:Name; found '{self.loss}'.")
        if self.objective and self.terl:
            raise ValueError("`objective` takes TERL's place. Set `terl: null`, or leave it out.")
        for key in ("loss", "objective", "sampler"):
            if getattr(self, f"{key}_options") and not plugins.is_reference(getattr(self, key)):
                raise ValueError(f"{key}_options are for your own code. Name it as `{key}: module:Name`.")
        return self


class SmoothingSettings(Settings, SmoothingSpec):
    pass


class UnlabelledSettings(Settings):
    """How to learn from unlabelled video, if there is any."""

    frames: int | None = Field(None, ge=1, le=1_000_000)
    """The most unlabelled frames to learn from. The default is three for each labelled frame, up to 100,000."""
    share: float = Field(0.375, gt=0, lt=1)
    """The share of each of the student's batches that is unlabelled frames."""
    teacher: dict[str, Any] = {}
    """The settings in which the teacher differs from the student."""


class MemberSettings(FrameSettings):
    """The settings of a frame model, of the teachers that it learns from, and of the temporal model after it."""

    distill: DistillSettings | None = None
    head_prior: float | None = Field(None, gt=0)
    """If set, the trained head is refitted under a prior that expects logits to vary by this much."""
    temporal: TemporalSettings | None = None
    smoothing: SmoothingSettings | None = None
    """How to smooth the scores over time. It applies only when there is no temporal model."""
    calibrate: bool = False
    """Whether to calibrate scores against the labels' class frequencies, and fit thresholds even without validation.

    It applies only when there is no temporal model.
    """
    unlabelled: UnlabelledSettings = UnlabelledSettings()

    def frame(self, changes: Mapping[str, Any] | None = None) -> FrameSettings:
        return FrameSettings(**merged(self.model_dump(include=set(FrameSettings.model_fields)), changes or {}))

    def teacher(self) -> FrameSettings:
        assert self.distill is not None
        return self.frame(self.distill.teacher)

    def spec(self, frame: FrameSpec, inputs: Inputs) -> MemberSpec:
        """Return the spec of the finished member, given a frame model that was trained on these inputs."""
        phases = frame.outputs.get("phase", ())
        if self.temporal:
            return MemberSpec(frame=frame, temporal=self.temporal.spec(), phases=phases)
        if self.calibrate and self.smoothing and self.learns("phase") and not phases:
            taught = read_spec(inputs.teacher).card.outputs.get("phase", ()) if inputs.teacher else ()
            phases = labelled_phases(inputs.datasets, pictured=False) or taught
        return MemberSpec(frame=frame, smoothing=self.smoothing, calibrated=self.calibrate, phases=phases)

    @property
    def selects(self) -> bool:
        """Whether anything is chosen on validation videos."""
        searches = self.distill is not None and self.distill.from_epochs is None
        return searches or "best" in (self.select, self.temporal and self.temporal.select)

    @model_validator(mode="after")
    def _teacher_is_sound(self) -> "MemberSettings":
        pictured = [key for key in ("terl", "distill", "init", "calibrate", "outputs", "phase") if getattr(self, key)]
        if self.picture_size is None and pictured:
            raise ValueError(f"{pictured[0]} needs pictures, and this backbone reads features. Leave it out.")
        if self.distill and max(self.distill.from_epochs or [0]) > (epochs := self.teacher().epochs):
            raise ValueError(f"distill.from_epochs goes past the teacher's {epochs} epochs.")
        return self
