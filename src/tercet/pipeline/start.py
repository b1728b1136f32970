"""The initial state of a frame model: the outputs that it will have, and its starting weights."""

import hashlib
from pathlib import Path

import numpy as np
import torch

from tercet.errors import TercetError
from tercet.methods.counting import counted_readout
from tercet.methods.plain import start_at_prior
from tercet.models.backbone import frame_spec, freeze_first, is_local, new_backbone, traits
from tercet.models.frame import FrameModel
from tercet.models.readout import Readout
from tercet.models.spec import FrameSpec, MemberSpec
from tercet.models.store import Stored, read_spec, under
from tercet.outputs.base import Classes
from tercet.outputs.registry import FURTHER
from tercet.pipeline.inputs import Inputs
from tercet.pipeline.members import FrameSettings
from tercet.predictions.seen import operations_in
from tercet.vocabulary import Vocabulary


def start_id(settings: FrameSettings) -> str:
    """Return an identifier of the starting weights that does not depend on where their file is."""
    if settings.init:
        return read_spec(settings.init).card.id
    if not is_local(settings.weights):
        return settings.weights
    with Path(settings.weights).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def readout_for(member: MemberSpec, settings: FrameSettings, inputs: Inputs) -> Readout:
    """Build a member's readout from label counts.

    A student takes its teacher's tables instead, if the classes, phases, calibration and use of smoothing match.
    """
    readout = counted_readout(member, inputs.datasets, _inherited_operations(settings, inputs.vocabulary))
    if inputs.teacher and (teacher := read_spec(inputs.teacher)).card.vocabulary == inputs.vocabulary:
        for number, theirs in enumerate(teacher.members):
            if (theirs.phases, theirs.calibrated, bool(theirs.smoothing)) == (
                member.phases,
                member.calibrated,
                bool(member.smoothing),
            ):
                readout.load_state_dict(under(f"members.{number}.readout.", Stored(inputs.teacher).weights))
                break
    return readout


def _inherited_operations(settings: FrameSettings, vocabulary: Vocabulary) -> np.ndarray:
    """Return, for each triplet, the most operations in which the `init` model can have seen it."""
    if settings.init is None:
        return np.zeros(len(vocabulary))
    card = read_spec(settings.init).card
    operations = operations_in(card.trained_on)
    frames = dict(zip(card.vocabulary.keys, card.class_frames or [operations] * len(card.vocabulary), strict=True))
    return np.array([min(frames.get(key, 0), operations) for key in vocabulary.keys])


def further_outputs(settings: FrameSettings, inputs: Inputs) -> dict[str, Classes]:
    """Return the classes of each wanted output that a dataset or the teacher has and the backbone supports."""
    wanted = {output: output.classes(inputs.datasets) for output in FURTHER if settings.learns(output.name)}
    for member in read_spec(inputs.teacher).members if inputs.teacher else []:
        for output in (each for each, classes in wanted.items() if not classes and each.name in member.frame.outputs):
            wanted[output] = member.frame.outputs[output.name] if output.has_rows else inputs.vocabulary.names
    return {
        output.name: classes
        for output, classes in wanted.items()
        if classes and (output.has_rows or traits(settings.backbone).grids)
    }


def planned_spec(settings: FrameSettings, inputs: Inputs) -> FrameSpec:
    """Return the spec that the trained model will have, refusing unworkable settings before any work is done."""
    head = {"outputs": further_outputs(settings, inputs), "residual": settings.residual}
    head |= settings.model_dump(include={"mean", "std"}, exclude_none=True)
    if settings.init is None:
        if is_local(settings.weights) and not Path(settings.weights).is_file():
            raise TercetError(
                f"weights: expected pretrained, none, hf-hub:OWNER/NAME/FILE or a file; there is no {settings.weights}."
            )
        return frame_spec(settings.backbone, settings.image_size).model_copy(update=head)
    members = read_spec(settings.init).members
    parent = members[0].frame
    if len(members) > 1:
        raise TercetError(f"{settings.init}: is an ensemble. Fine-tune a model that has a single backbone.")
    if (parent.backbone, parent.image_size) != (settings.backbone.split(".")[0], settings.image_size):
        raise TercetError(
            f"{settings.init}: is a {parent.backbone} at {parent.image_size} px, and a fine-tuned model stays so. "
            "Leave backbone and image_size unset."
        )
    return parent.model_copy(update=head | {"antialias": True})  # Training frames are always antialiased.


def new_model(settings: FrameSettings, inputs: Inputs) -> tuple[FrameModel, dict[str, np.ndarray]]:
    """Create a frame model with its starting weights, and return it with its training targets."""
    spec = planned_spec(settings, inputs)
    torch.manual_seed(settings.seed)
    name, weights = (spec.backbone, "none") if settings.init else (settings.backbone, settings.weights)
    model = FrameModel(spec, inputs.vocabulary, new_backbone(name, spec, weights, settings.drop_path))
    targets = inputs.targets(model.layout)
    start_at_prior(model.head, model.layout.joined(targets))
    if spec.residual is not None:
        for parameter in model.head.parameters():
            parameter.data[model.layout.heads["triplet"]] = 0
    freeze_first(model.backbone, settings.freeze)
    if settings.init:
        model.inherit(Stored(settings.init).frame_model())
    return model, targets
