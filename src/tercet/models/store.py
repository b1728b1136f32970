"""The model folder: `model.json` and `weights.safetensors`."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import safetensors.torch
import torch
from torch import Tensor

from tercet.errors import TercetError
from tercet.files import PathLike, as_path, atomic, children, digest, read_json, write_json
from tercet.folders import held
from tercet.models.backbone import HUB
from tercet.models.frame import FrameModel
from tercet.models.lookout import Lookout
from tercet.models.network import Custom, Network
from tercet.models.packed import SPEC, WEIGHTS, fetched, unpacked
from tercet.models.spec import ModelSpec
from tercet.records import read_record

LOOKOUT = "lookout."
M = TypeVar("M", bound=torch.nn.Module)


def _serialise(weights: Mapping[str, Tensor]) -> bytes:
    return safetensors.torch.save({name: tensor.detach().cpu().contiguous() for name, tensor in weights.items()})


def write_weights(path: Path, weights: Mapping[str, Tensor]) -> None:
    with atomic(path) as partial:
        partial.write_bytes(_serialise(weights))


def read_weights(path: Path) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load_file(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise TercetError(f"{path}: cannot read the weights ({error}). Delete that stage, and train again.") from None


def prefixed(prefix: str, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {prefix + name: tensor for name, tensor in weights.items()}


def under(prefix: str, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in weights.items() if name.startswith(prefix)}


def _model_id(content: dict[str, Any], stored: bytes) -> str:
    """Hash the weights file together with `model.json`, leaving out the id itself."""
    return digest(content | {"card": content["card"] | {"id": ""}}, stored)


def save_model(folder: Path, spec: ModelSpec, weights: Mapping[str, Tensor]) -> None:
    """Write a model's two files. Anything else in the folder stays."""
    content, stored = spec.model_dump(mode="json"), _serialise(weights)
    content["card"]["id"] = _model_id(content, stored)
    with held(folder, content["card"]["id"]):
        with suppress(TercetError):
            # The same model keeps its id, which its predictions name, however its recipe is worded.
            wording: Any = {"version": True, "card": {"id", "recipe"}}
            alike = read_spec(folder).model_dump(exclude=wording) == spec.model_dump(exclude=wording)
            if alike and checked_weights(folder) == stored:
                return
        with atomic(folder / WEIGHTS) as file:
            file.write_bytes(stored)
        write_json(folder / SPEC, content)


def checked_weights(model: PathLike) -> bytes:
    """Return the bytes of a model's weights file, after checking that both of its files match its id."""
    folder, expected = model_folder(model), read_spec(model).card.id
    if not (folder / WEIGHTS).is_file():
        raise TercetError(f"{folder}: has no {WEIGHTS}. Copy the whole folder again.")
    stored = (folder / WEIGHTS).read_bytes()
    if _model_id(read_json(folder / SPEC), stored) != expected:
        raise TercetError(
            f"{folder}: its files do not match its id, so {WEIGHTS} is damaged or another model's, or {SPEC} was "
            "edited. Copy the whole folder again."
        )
    return stored


def model_folder(model: PathLike) -> Path:
    """Return the folder that holds `model.json`: the one given, a run's `model`, or a packed model's cached copy."""
    path = as_path(model, "a model")
    if path.as_posix().startswith(HUB) and not path.exists():
        return fetched(path.as_posix().removeprefix(HUB))
    if path.is_file() and path.name != SPEC:
        return unpacked(path)
    for folder in (path, path / "model", path.parent if path.name == SPEC else path):
        if (folder / SPEC).is_file():
            return folder
    folds = [fold / "model" for fold in children(path) if (fold / "model").is_dir()] if path.is_dir() else []
    raise TercetError(
        f"{path}: not a model: it has no {SPEC}. Give a folder such as {folds[0] if folds else 'RUN/model'}."
    )


def read_spec(model: PathLike) -> ModelSpec:
    return read_record(model_folder(model) / SPEC, ModelSpec)


class Stored:
    """A model's folder, read and checked once."""

    def __init__(self, model: PathLike) -> None:
        self.folder, self.spec = model_folder(model), read_spec(model)
        try:
            self.weights = safetensors.torch.load(checked_weights(self.folder))
        except safetensors.SafetensorError as error:
            raise TercetError(f"{self.folder}: cannot read its {WEIGHTS} ({error}).") from None

    def _filled(self, make: Callable[[], M], prefix: str) -> M:
        try:
            with torch.random.fork_rng([]):
                module = make()
        except (ArithmeticError, AssertionError, LookupError, RuntimeError, TypeError, ValueError) as error:
            raise TercetError(f"{self.folder}: cannot build the model in its {SPEC} ({error}).") from error
        own = {name: each for name, each in under(prefix, self.weights).items() if not name.startswith(LOOKOUT)}
        try:
            module.load_state_dict(own)
        except RuntimeError:
            raise TercetError(f"{self.folder}: its weights do not fit its {SPEC}, or the class given for it.") from None
        return module.eval().requires_grad_(False)

    def network(self, custom: Custom | None = None) -> Network:
        names = [each.temporal.name for each in self.spec.members if each.temporal and each.temporal.kind == "custom"]
        if names := [name for name in names if name not in (custom or {})]:
            raise TercetError(
                f"{self.folder}: has its maker's own temporal model, {names[0]}, and a model never imports code by "
                f"itself. Name that code: --temporal MODULE:{names[0]}."
            )
        return self._filled(lambda: Network(self.spec, custom), "")

    def frame_model(self, member: int = 0) -> FrameModel:
        spec = self.spec
        return self._filled(
            lambda: FrameModel(spec.members[member].frame, spec.card.vocabulary), f"members.{member}.frame."
        )

    def lookout(self) -> Lookout | None:
        architecture = self.spec.lookout
        return self._filled(lambda: Lookout(architecture), LOOKOUT) if architecture else None
