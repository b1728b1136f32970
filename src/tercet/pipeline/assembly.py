"""Assembly of trained members into a saved model, with its model card and decision thresholds."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from tercet.data.dataset import class_counts
from tercet.models.lookout import Lookout, new_lookout
from tercet.models.network import average
from tercet.models.spec import ModelSpec
from tercet.models.store import LOOKOUT, WEIGHTS, Stored, prefixed, read_spec, read_weights, save_model
from tercet.pipeline.build import Built, Trained
from tercet.pipeline.frame_stage import VALIDATION_SCORES
from tercet.pipeline.out_of_fold import folds_of, scores_file
from tercet.pipeline.recipe import Recipe
from tercet.pipeline.start import readout_for
from tercet.pipeline.validation import Validation
from tercet.predictions.card import Card
from tercet.predictions.seen import card_marks
from tercet.predictions.thresholds import CALIBRATED_THRESHOLD, fit_thresholds, usual_instrument_thresholds
from tercet.vocabulary import NO_ACTIONS


def parents(recipe: Recipe, teacher: Path | None) -> list[Card]:
    """Return the cards of the models that a run starts from or learns from.

    A foundation model's card holds only its pre-training datasets and its licence.
    """
    frames = recipe.frame_models()
    presets = {frame.backbone: frame.preset for frame in frames if frame.preset}
    return [read_spec(init).card for init in {teacher, *(frame.init for frame in frames)} if init] + [
        Card(vocabulary=NO_ACTIONS, fps=1, pretrained_on=list(preset.seen), licences=[f"{name}: {preset.licence}"])
        for name, preset in presets.items()
    ]


def lookout_for(recipe: Recipe) -> Lookout | None:
    """Return the `init` model's out-of-body classifier, or else a new one if the recipe downloads weights anyway."""
    members = recipe.each_member()
    for parent in (member.init for member in members if member.init and read_spec(member.init).lookout):
        return Stored(parent).lookout()
    return new_lookout() if any(each.weights == "pretrained" and not each.init for each in members) else None


def save(trained: Trained, folder: Path) -> None:
    weights: dict[str, torch.Tensor] = {}
    for number, built in enumerate(trained.members):
        for name, done in (("frame", built.frame), ("temporal", built.temporal)):
            if done:
                stored = {key: tensor.clone() for key, tensor in read_weights(done.folder / WEIGHTS).items()}
                weights |= prefixed(f"members.{number}.{name}.", stored)
        readout = readout_for(built.spec(), built.settings, built.inputs)
        weights |= prefixed(f"members.{number}.readout.", readout.state_dict())
    members = [built.spec() for built in trained.members]
    spec = ModelSpec(card=_card(trained), members=members, average=trained.recipe.average)
    if lookout := lookout_for(trained.recipe):
        spec.lookout, weights = lookout.architecture, weights | prefixed(LOOKOUT, lookout.state_dict())
    _fit_thresholds(spec, trained.validated)
    save_model(folder, spec, weights)


def _card(trained: Trained) -> Card:
    recipe, inputs = trained.recipe, trained.members[0].inputs
    inherited = parents(recipe, inputs.teacher)
    members = [built.spec() for built in trained.members]
    marks = [mark for card in inherited for mark in card.trained_on]
    for dataset in inputs.datasets:
        marks = card_marks(dataset.videos, dataset.fps, marks)
    return Card(
        vocabulary=inputs.vocabulary,
        fps=inputs.fps,
        causal=all(member.temporal is None or member.temporal.causal for member in members),
        trained_on=marks,
        selected_on=card_marks(inputs.validation, inputs.fps, (m for card in inherited for m in card.selected_on)),
        pretrained_on=sorted({mark for card in inherited for mark in card.pretrained_on}),
        licences=sorted({licence for card in inherited for licence in card.licences}),
        training_frames=sum(len(video.frames) for video in inputs.train),
        class_frames=class_counts(inputs.train).tolist(),
        calibrated=all(member.calibrated for member in members),
        outputs={name: classes for member in members for name, classes in member.outputs.items()},
        caveat=next((card.caveat for card in inherited if card.caveat), None),
        recipe=recipe.public(),
        choices=[built.choices.model_dump(exclude_defaults=True) for built in trained.members],
    )


def _held_out(built: Built) -> Iterator[tuple[Validation, np.ndarray]]:
    """Yield each set of videos that a member held out, together with the member's final scores for them."""
    if built.out_of_fold:
        files = {scores_file(built.out_of_fold.folder, n): fold for n, fold in enumerate(folds_of(built.inputs))}
    else:
        files = {(built.temporal or built.frame).folder / VALIDATION_SCORES: built.inputs}
    for file, inputs in files.items():
        validation = Validation(inputs, built.settings.picture_size, built.spec(), built.settings)
        yield validation, validation.final(np.load(file))


def _fit_thresholds(spec: ModelSpec, members: list[Built]) -> None:
    card = spec.card
    if not all(built.out_of_fold or built.inputs.validation for built in members):
        return
    labels: list[np.ndarray] = []
    scores: list[np.ndarray] = []
    for each in zip(*map(_held_out, members), strict=True):
        own = each[0][0].labelled(average(spec, [torch.from_numpy(final) for _, final in each]).numpy())
        labels, scores = labels + own[0], scores + own[1]
    card.thresholds = fit_thresholds(labels, scores, CALIBRATED_THRESHOLD if card.calibrated else None)
    card.thresholds_from = "out-of-fold scores" if members[0].out_of_fold else "validation videos"
    if card.calibrated:
        instruments = card.vocabulary.part(card.vocabulary.parts[0])
        present, totals = list(map(instruments.project, labels)), list(map(instruments.total, scores))
        usual = usual_instrument_thresholds(np.concatenate(present).mean(axis=0))
        card.instrument_thresholds = fit_thresholds(present, totals, usual)
