"""The model folder: `model.json` and `weights.safetensors`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from tercet.errors import TercetError
from tercet.files import PathLike, atomic, children, digest, read_json, write_json
from tercet.folders import held, require_empty, whole_folder
from tercet.models.lookout import Lookout
from tercet.models.network import Network
from tercet.models.spec import MemberSpec, ModelSpec
from tercet.predictions.card import Card
from tercet.records import read_record

SPEC = "model.json"
WEIGHTS = "weights.safetensors"
LOOKOUT = "lookout."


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
    """A hash of `model.json`, but for the id itself, and of the weights' file."""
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
    """The content of a model's weights file, if both its files are those that its id was made from."""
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
    """The folder that holds `model.json`: the one given, or a run's `model`."""
    path = Path(model)
    for folder in (path, path / "model", path.parent if path.name == SPEC else path):
        if (folder / SPEC).is_file():
            return folder
    folds = [fold / "model" for fold in children(path) if (fold / "model").is_dir()] if path.is_dir() else []
    raise TercetError(
        f"{path}: not a model: it has no {SPEC}. Give a folder such as {folds[0] if folds else 'RUN/model'}."
    )


def read_spec(model: PathLike) -> ModelSpec:
    return read_record(model_folder(model) / SPEC, ModelSpec)


def load_parts(model: PathLike) -> tuple[Network, Lookout | None]:
    folder, spec = model_folder(model), read_spec(model)
    weights = safetensors.torch.load(checked_weights(folder))
    with torch.random.fork_rng([]):
        network, lookout = Network(spec), Lookout(spec.lookout) if spec.lookout else None
    try:
        network.members.load_state_dict(under("members.", weights))
        if lookout:
            lookout.load_state_dict(under(LOOKOUT, weights))
    except RuntimeError:
        raise TercetError(f"{folder}: its weights do not fit its {SPEC}. Copy the whole folder again.") from None
    return network.eval().requires_grad_(False), lookout


def load_network(model: PathLike) -> Network:
    return load_parts(model)[0]


def _layout(card: Card) -> object:
    """What decides the rows of a model's head, and its rate."""
    vocabulary = card.vocabulary
    return card.fps, vocabulary.keys, [vocabulary.part(part).of_triplet.tolist() for part in vocabulary.parts]


def ensemble(models: Sequence[PathLike], out: PathLike) -> Path:
    """Save a model that averages the probabilities of finished models. Each of them has an equal say."""
    require_empty(Path(out))
    specs = [read_spec(model) for model in models]
    if len(specs) < 2:
        raise TercetError("An ensemble takes two or more models.")
    members: list[MemberSpec] = []
    weights: dict[str, torch.Tensor] = {}
    lookout = None
    for model, spec in zip(models, specs, strict=True):
        if _layout(spec.card) != _layout(specs[0].card):
            raise TercetError(f"{model}: has other classes or another frame rate than {models[0]}.")
        if spec.average == "logits" and len(spec.members) > 1:
            raise TercetError(f"{model}: averages its members' logits, so it cannot join an average of probabilities.")
        stored, total = safetensors.torch.load(checked_weights(model)), sum(member.weight for member in spec.members)
        if spec.lookout and not lookout:
            lookout, weights = spec.lookout, weights | prefixed(LOOKOUT, under(LOOKOUT, stored))
        for number, member in enumerate(spec.members):
            copies = {name: tensor.clone() for name, tensor in under(f"members.{number}.", stored).items()}
            weights |= prefixed(f"members.{len(members)}.", copies)
            members.append(member.model_copy(update={"weight": member.weight / total}))
    cards = [spec.card for spec in specs]
    alike = len({(card.training_frames, tuple(card.class_frames or ())) for card in cards}) == 1
    card = Card(
        vocabulary=cards[0].vocabulary,
        fps=cards[0].fps,
        causal=all(card.causal for card in cards),
        trained_on=sorted({each for card in cards for each in card.trained_on}),
        selected_on=sorted({each for card in cards for each in card.selected_on}),
        training_frames=cards[0].training_frames if alike else None,
        class_frames=cards[0].class_frames if alike else None,
        caveat=next((card.caveat for card in cards if card.caveat), None),
        recipe={"name": "ensemble", "of": [card.recipe for card in cards]},
    )
    with whole_folder(Path(out)) as folder:
        save_model(folder, ModelSpec(card=card, members=members, lookout=lookout), weights)
    return Path(out)
