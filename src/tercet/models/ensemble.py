"""Joining finished models into one."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from tercet.errors import TercetError
from tercet.files import PathLike, as_path
from tercet.folders import require_empty, whole_folder
from tercet.models.spec import GIVEN_FEATURES, MemberSpec, ModelSpec
from tercet.models.store import LOOKOUT, Stored, prefixed, read_spec, save_model, under
from tercet.predictions.card import Card
from tercet.predictions.thresholds import thresholds_of


def _layout(card: Card) -> object:
    """Return what an ensemble's members must share: the frame rate, and the classes that set the head's rows."""
    vocabulary = card.vocabulary
    return card.fps, vocabulary.keys, [vocabulary.part(part).of_triplet.tolist() for part in vocabulary.parts]


def ensemble(models: Sequence[PathLike], out: PathLike) -> Path:
    """Save a model that averages the probabilities of finished models. Each of them has an equal say."""
    require_empty(as_path(out))
    specs = [read_spec(model) for model in models]
    if len(specs) < 2:
        raise TercetError("An ensemble takes two or more models.")
    members: list[MemberSpec] = []
    weights: dict[str, torch.Tensor] = {}
    lookout = None
    for model, spec in zip(models, specs, strict=True):
        if _layout(spec.card) != _layout(specs[0].card):
            raise TercetError(f"{model}: has other classes or another frame rate than {models[0]}.")
        if (spec.members[0].frame.backbone == GIVEN_FEATURES) != (specs[0].members[0].frame.backbone == GIVEN_FEATURES):
            raise TercetError(f"Of {model} and {models[0]}, one reads pictures and the other features.")
        if spec.average == "logits" and len(spec.members) > 1:
            raise TercetError(f"{model}: averages its members' logits, so it cannot join an average of probabilities.")
        stored, total = Stored(model).weights, sum(member.weight for member in spec.members)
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
        pretrained_on=sorted({each for card in cards for each in card.pretrained_on}),
        licences=sorted({each for card in cards for each in card.licences}),
        training_frames=cards[0].training_frames if alike else None,
        class_frames=cards[0].class_frames if alike else None,
        calibrated=all(card.calibrated for card in cards),
        outputs={name: each for card in reversed(cards) for name, each in card.outputs.items()},
        caveat=next((card.caveat for card in cards if card.caveat), None),
        recipe={"name": "ensemble", "of": [card.recipe for card in cards]},
    )
    if card.calibrated:  # Their mean is calibrated too, so the same thresholds suit it.
        triplets, instruments, _ = zip(*(thresholds_of(each, each.vocabulary) for each in cards), strict=True)
        card.thresholds, card.instrument_thresholds = (np.mean(each, 0).tolist() for each in (triplets, instruments))
        card.thresholds_from = "each of its members"
    with whole_folder(Path(out)) as folder:
        save_model(folder, ModelSpec(card=card, members=members, lookout=lookout), weights)
    return Path(out)
