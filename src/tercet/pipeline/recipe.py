"""Recipes: YAML files checked against typed settings."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import Field, ValidationError, model_validator

from tercet.errors import TercetError
from tercet.files import PathLike, read_yaml
from tercet.methods.distillation import DistillSettings
from tercet.methods.temporal import TemporalSettings
from tercet.methods.terl import TerlSettings
from tercet.models.backbone import has_batch_norm
from tercet.models.spec import SmoothingSpec
from tercet.models.store import read_spec
from tercet.pipeline import automatic
from tercet.pipeline.catalogue import find_file
from tercet.training.augment import Augment
from tercet.training.optimizer import OptimizerSettings
from tercet.training.settings import Settings

Overrides = Mapping[str, Any] | Sequence[str]
"""Values by dotted path, or `path=value` strings as on the command line."""


class FrameSettings(Settings):
    """Everything that decides one frame model's weights."""

    backbone: str = "resnet18.a1_in1k"
    weights: str = "pretrained"
    """`pretrained`, `none`, or a local file of the backbone's weights."""
    init: str | None = None
    """A Tercet model to fine-tune."""
    image_size: int = Field(224, ge=16, le=2048)
    epochs: int = Field(10, ge=1, le=100_000)
    epoch_share: float = Field(1.0, gt=0, le=1)
    batch_size: int = Field(16, ge=2)
    seed: int = Field(0, ge=0, lt=2**32)
    drop_path: float = Field(0.0, ge=0, lt=1)
    freeze: float = Field(0.0, ge=0, le=1)
    """The share of the backbone's blocks, from the input on, that do not learn."""
    residual: float | None = Field(None, ge=0)
    """Compose each triplet from its parts, and add this much of its own evidence."""
    select: Literal["last", "best"] = "last"
    loss: Literal["bce", "asymmetric"] = "bce"
    phase: bool = False
    optimizer: OptimizerSettings = OptimizerSettings()
    augment: Augment = Augment()
    terl: TerlSettings | None = None
    device: str = "auto"
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"


class SmoothingSettings(Settings, SmoothingSpec):
    pass


class MemberSettings(FrameSettings):
    """A frame model, with the teachers before it and the temporal model after it."""

    distill: DistillSettings | None = None
    head_prior: float | None = Field(None, gt=0)
    """Fit the trained head again, under a prior that expects logits to vary by this much."""
    temporal: TemporalSettings | None = None
    smoothing: SmoothingSettings | None = None
    """Where there is no temporal model."""

    def frame(self, changes: Mapping[str, Any] | None = None) -> FrameSettings:
        return FrameSettings(**_merged(self.model_dump(include=set(FrameSettings.model_fields)), changes or {}))

    def teacher(self) -> FrameSettings:
        assert self.distill is not None
        return self.frame(self.distill.teacher)

    @property
    def selects(self) -> bool:
        """Whether anything is chosen on validation videos."""
        searches = self.distill is not None and self.distill.from_epochs is None
        return searches or "best" in (self.select, self.temporal and self.temporal.select)

    @model_validator(mode="after")
    def _teacher_is_sound(self) -> "MemberSettings":
        if self.distill and max(self.distill.from_epochs or [0]) > (epochs := self.teacher().epochs):
            raise ValueError(f"distill.from_epochs goes past the teacher's {epochs} epochs.")
        return self


class Recipe(MemberSettings):
    name: str = ""
    description: str = ""
    members: list[dict[str, Any]] = []
    """For an ensemble: the settings in which each member differs from the rest of the recipe."""
    average: Literal["probabilities", "logits"] = "probabilities"
    fps: float | None = Field(None, gt=0, le=240)
    """The rate at which timed labels are sampled."""
    compile: bool | None = None
    accumulate: int = Field(1, ge=1)
    """Take each batch in this many parts, to save memory. A GPU that runs out does so by itself."""

    _automatic: tuple[str, ...] = ()
    """The dotted paths of the settings left at `auto`. Until `settled`, they hold stand-in values."""

    def chosen(self, frames: int) -> dict[str, float | None]:
        """The `auto` settings for so many training frames."""
        if not self._automatic:
            return {}
        start: automatic.Start = "model" if self.init else "random" if self.weights == "none" else "backbone"
        values = automatic.choose(frames, start, batch_norm=has_batch_norm(self.backbone))
        return {key: values[key] for key in self._automatic}

    def settled(self, frames: int) -> "Recipe":
        return _checked(_with(self.model_dump(), self.chosen(frames)), self.name)

    def written(self) -> dict[str, Any]:
        """Every setting, as a recipe file would give it."""
        return _with(self.model_dump(mode="json"), dict.fromkeys(self._automatic, "auto"))

    def each_member(self) -> list[MemberSettings]:
        shared = self.model_dump(include=set(MemberSettings.model_fields))
        return [MemberSettings(**_merged(shared, changes)) for changes in self.members or [{}]]

    def distinct_members(self, *, has_phases: bool) -> list[MemberSettings]:
        """Without those that this dataset would make the same as an earlier one."""
        members = [each.model_copy(update={"phase": each.phase and has_phases}) for each in self.each_member()]
        return [member for number, member in enumerate(members) if member not in members[:number]]

    def public(self) -> dict[str, Any]:
        """The settings as a model stores them: without the paths of the user's machine."""

        def scrub(value: Any, key: str = "") -> Any:
            if isinstance(value, dict):
                return {name: scrub(inner, name) for name, inner in value.items()}
            if isinstance(value, list):
                return [scrub(inner) for inner in value]
            return "local" if key in ("weights", "init") and value not in ("pretrained", "none", None) else value

        return scrub(self.model_dump(mode="json"))


def _merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        old = merged.get(key)
        nested = isinstance(old, dict) and isinstance(value, dict) and value.get("kind") in (None, old.get("kind"))
        merged[key] = _merged(merged[key], value) if nested else value
    return merged


def _read(path: Path, above: tuple[Path, ...] = ()) -> dict[str, Any]:
    content = read_yaml(path)
    if not isinstance(content, dict):
        raise TercetError(f"{path}: expected settings such as `epochs: 10`. `tercet recipes quick` prints an example.")
    if path.resolve() in above:
        raise TercetError(f"{path}: extends itself.")
    if (parent := content.pop("extends", None)) is None:
        return content
    beside = path.parent / str(parent)
    return _merged(_read(find_file(beside if beside.is_file() else str(parent)), (*above, path.resolve())), content)


def parse_overrides(overrides: Overrides) -> dict[str, Any]:
    if isinstance(overrides, Mapping):
        return dict(overrides)
    parsed = {}
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals:
            raise TercetError(f"Expected --set KEY=VALUE, such as --set epochs=5; found '{override}'.")
        try:
            parsed[key.strip()] = yaml.safe_load(text)
        except yaml.YAMLError:
            raise TercetError(f"--set {key}: cannot read the value '{text}'. Write a list as [1, 2].") from None
    return parsed


def _forget(settings: Any, path: Sequence[str]) -> None:
    """Remove a setting from the members and teachers that have their own, so that the general one applies."""
    distill = settings.get("distill")
    inner = [*(settings.get("members") or []), distill.get("teacher") if isinstance(distill, dict) else None]
    for own in (each for each in inner if isinstance(each, dict)):
        _forget(own, path)
        holder: Any = own
        for key in path[:-1]:
            holder = holder.get(key) if isinstance(holder, dict) else None
        if isinstance(holder, dict):
            holder.pop(path[-1], None)


def _assign(settings: Any, path: Sequence[str], value: Any) -> None:
    key: Any = path[0]
    if isinstance(settings, list):
        if not key.isdigit() or int(key) >= len(settings):
            raise TercetError(f"--set: expected a position from 0 to {len(settings) - 1}; found '{key}'.")
        key = int(key)
    elif len(path) > 1 and not isinstance(settings.get(key), dict | list):
        settings[key] = {}
    if len(path) > 1:
        _assign(settings[key], path[1:], value)
    else:
        settings[key] = value


def _with(settings: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Set values in place, by their dotted paths."""
    for key, value in changes.items():
        _assign(settings, key.split("."), value)
    return settings


def dotted(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        yield from dotted(value, f"{prefix}{key}.") if isinstance(value, dict) else [(f"{prefix}{key}", value)]


def load_recipe(recipe: PathLike, overrides: Overrides = ()) -> Recipe:
    """Read a built-in recipe or a file. An override also replaces a member's or a teacher's own value."""
    path = find_file(recipe)
    settings, changes = _read(path) | {"name": path.stem}, copy.deepcopy(parse_overrides(overrides))
    if parent := changes.get("init", settings.get("init")):
        frame = read_spec(str(parent)).members[0].frame
        changes = {"backbone": frame.backbone, "image_size": frame.image_size} | changes
    for key in changes:
        _forget(settings, key.split("."))
    return recipe_of(_with(settings, changes), recipe)


def recipe_of(settings: dict[str, Any], name: PathLike) -> Recipe:
    """Check settings, some of which may be `auto`. Those that are missing take their defaults."""
    given = dict(dotted(settings))
    # The smallest dataset has the longest schedule, so these refuse nothing that some dataset would allow.
    stand_ins = automatic.choose(1, "backbone", batch_norm=True)
    left = {key: value for key, value in stand_ins.items() if given.get(key) == "auto"}
    checked = _checked(_with(copy.deepcopy(settings), left), name)
    checked._automatic = tuple(left)
    return checked


def _checked(settings: dict[str, Any], name: PathLike) -> Recipe:
    try:
        checked = Recipe.model_validate(settings)
        checked.each_member()
    except ValidationError as error:
        raise TercetError(f"Recipe {name}: {describe_errors(error)}") from None
    return checked


def describe_errors(error: ValidationError) -> str:
    messages = []
    for each in error.errors():
        where = ".".join(str(key) for key in each["loc"] if key not in ("tcn", "decoder"))
        own_words = each["type"] == "value_error"
        text = each["msg"].removeprefix("Value error, ") if own_words else f"{each['msg']}; found {each['input']!r}."
        messages.append(f"{where}: {text}" if where else text)
    return " ".join(messages)
