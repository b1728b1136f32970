"""Recipes: YAML files checked against typed settings."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationError

from tercet import plugins
from tercet.errors import TercetError
from tercet.files import PathLike, read_yaml
from tercet.models.backbone import Traits, is_local, traits
from tercet.models.store import read_spec
from tercet.pipeline import automatic
from tercet.pipeline.catalogue import find_file
from tercet.pipeline.members import FrameSettings, MemberSettings
from tercet.pipeline.overrides import Overrides, dotted, forget, mapped, merged, parse_overrides, updated, with_code


class Recipe(MemberSettings):
    name: str = ""
    description: str = ""
    members: list[dict[str, Any]] = []
    """For an ensemble: the settings in which each member differs from the rest of the recipe."""
    average: Literal["probabilities", "logits"] = "probabilities"
    fps: float | None = Field(None, gt=0, le=240)
    """The rate, in frames per second, at which timed labels are sampled."""
    compile: bool | None = None
    accumulate: int = Field(1, ge=1)
    """The number of parts to split each batch into, to save memory. It is raised if a single GPU runs out."""

    _automatic: tuple[str, ...] = ()
    """The dotted paths of the settings left at `auto`. Until `settled`, they hold stand-in values."""

    def chosen(self, frames: int, *, mixed: bool = False) -> dict[str, float | None]:
        """Return the values of the `auto` settings for this many training frames.

        `mixed` says that batches also hold frames from further datasets.
        """
        if not self._automatic:
            return {}
        start: automatic.Start = "model" if self.init else "random" if self.weights == "none" else "backbone"
        values = automatic.choose(frames, start, traits(self.backbone), 1 - mixed * sum(self.mix))
        return {key: values[key] for key in self._automatic}

    def settled(self, frames: int, *, mixed: bool = False) -> "Recipe":
        return _checked(updated(self.model_dump(), self.chosen(frames, mixed=mixed)), self.name)

    def written(self) -> dict[str, Any]:
        """Return every setting as a recipe file would give it, with `auto` for those that were left automatic."""
        return updated(self.model_dump(mode="json"), dict.fromkeys(self._automatic, "auto"))

    def each_member(self) -> list[MemberSettings]:
        shared = self.model_dump(include=set(MemberSettings.model_fields))
        return [MemberSettings(**merged(shared, changes)) for changes in self.members or [{}]]

    def frame_models(self) -> list[FrameSettings]:
        """Return the frame model settings of every member and of all their teachers."""
        members = self.each_member()
        labellers = [member.frame(member.unlabelled.teacher) for member in members]
        return [*members, *labellers, *(member.teacher() for member in members if member.distill)]

    def distinct_members(self, *, has_phases: bool) -> list[MemberSettings]:
        """Return the members, leaving out any that would be identical to an earlier one on this dataset."""
        members = [each.model_copy(update={"phase": each.phase and has_phases}) for each in self.each_member()]
        return [member for number, member in enumerate(members) if member not in members[:number]]

    def public(self) -> dict[str, Any]:
        """Return the settings to store in a model, with local paths and module names removed."""

        def scrub(key: str, value: Any) -> Any:
            return "local" if key in ("weights", "init") and value and is_local(value) else value

        return mapped(with_code(self.model_dump(mode="json"), lambda reference: reference.rsplit(":", 1)[1]), scrub)


def _read(path: Path, above: tuple[Path, ...] = ()) -> dict[str, Any]:
    content = read_yaml(path)
    if not isinstance(content, dict):
        raise TercetError(f"{path}: expected settings such as `epochs: 10`. `tercet recipes quick` prints an example.")
    if path.resolve() in above:
        raise TercetError(f"{path}: extends itself.")
    content = with_code(content, lambda reference: plugins.located(reference, path.parent))
    if (parent := content.pop("extends", None)) is None:
        return content
    beside = path.parent / str(parent)
    return merged(_read(find_file(beside if beside.is_file() else str(parent)), (*above, path.resolve())), content)


def load_recipe(recipe: PathLike, overrides: Overrides = ()) -> Recipe:
    """Read a built-in recipe or a file. An override also replaces a member's or a teacher's own value."""
    path = find_file(recipe)
    settings, changes = _read(path) | {"name": path.stem}, parse_overrides(overrides)
    if parent := changes.get("init", settings.get("init")):
        frame = read_spec(str(parent)).members[0].frame
        changes = {"backbone": frame.backbone, "image_size": frame.image_size} | changes
    if changes.keys() & {"backbone", "weights"} and "unlabelled.teacher.backbone" in dict(dotted(settings)):
        # That teacher and its settings were chosen for the recipe's own network. Another one teaches itself.
        changes = {"unlabelled.teacher": {}} | changes
    for key in changes:
        forget(settings, key.split("."))
    return recipe_of(with_code(updated(settings, changes), lambda each: plugins.located(each, Path())), recipe)


def recipe_of(settings: dict[str, Any], name: PathLike) -> Recipe:
    """Validate settings, some of which may be `auto`, and return the recipe. Missing ones take their defaults."""
    given = dict(dotted(settings))
    # The smallest dataset has the longest schedule, so these refuse nothing that some dataset would allow.
    stand_ins = automatic.choose(1, "backbone", Traits(batch_norm=True, grids=True, drop_path=False))
    left = {key: value for key, value in stand_ins.items() if given.get(key) == "auto"}
    checked = _checked(updated(settings, left), name)
    checked._automatic = tuple(left)
    return checked


def _checked(settings: dict[str, Any], name: PathLike) -> Recipe:
    try:
        checked = Recipe.model_validate(settings)
        checked.frame_models()
    except ValidationError as error:
        raise TercetError(f"Recipe {name}: {describe_errors(error)}") from None
    return checked


def describe_errors(error: ValidationError) -> str:
    messages = []
    for each in error.errors():
        where = ".".join(str(key) for key in each["loc"] if key not in ("tcn", "decoder", "custom"))
        own_words = each["type"] == "value_error"
        text = each["msg"].removeprefix("Value error, ") if own_words else f"{each['msg']}; found {each['input']!r}."
        messages.append(f"{where}: {text}" if where else text)
    return " ".join(messages)
