"""Importing the released SD-Swin weights (Yamlahi et al., 2023), without running their pickles' code."""

import os
import pickle
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from timm.models.swin_transformer import checkpoint_filter_fn
from torch import Tensor

from tercet.data.official import SPLITS
from tercet.errors import TercetError
from tercet.files import PathLike, as_path
from tercet.folders import require_empty, whole_folder
from tercet.models.backbone import frame_spec
from tercet.models.frame import FrameModel
from tercet.models.readout import Readout
from tercet.models.spec import MemberSpec, ModelSpec
from tercet.models.store import prefixed, save_model, under
from tercet.predictions.card import Card
from tercet.vocabulary import CHOLEC, CHOLEC_PART_ORDER, CHOLEC_PHASES

_BACKBONES = {
    (96, 6): "swin_tiny_patch4_window7_224",
    (96, 18): "swin_small_patch4_window7_224",
    (128, 18): "swin_base_patch4_window7_224",
    (192, 18): "swin_large_patch4_window7_224",
}
"""Swin architectures, by the width of the first stage and the depth of the third. The files' names do not say."""
_ROWS = [("triplet", name) for name in CHOLEC.names]
_ROWS += [(part, name) for part, names in CHOLEC_PART_ORDER.items() for name in names]
_ROWS += [("phase", name) for name in CHOLEC_PHASES]
_NUMPY = ["numpy.ndarray", "numpy.dtype"]
_NUMPY += [f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("_reconstruct", "scalar")]


class _Skipped:
    """A stand-in for the NumPy array of predictions stored beside the weights, so that it is never built."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def _read(path: Path) -> dict[str, Tensor]:
    stand_ins: list[Any] = [(type("Skipped", (_Skipped,), {}), name) for name in _NUMPY]
    try:
        with torch.serialization.safe_globals(stand_ins):
            content = torch.load(path, map_location="cpu", weights_only=True)
        return under("model.", content["model"])
    except (
        pickle.UnpicklingError,
        RuntimeError,
        EOFError,
        KeyError,
        TypeError,
        IndexError,
        AttributeError,
        ValueError,
    ):
        raise TercetError(
            f"{path}: expected a PyTorch file of tensors and arrays only, with the weights under 'model'. "
            "It is damaged or holds something else, such as code, which Tercet does not run."
        ) from None


def _convert(path: Path) -> FrameModel:
    weights = _read(path)
    head = {name: weights.pop(f"head.{name}", torch.empty(0)) for name in ("weight", "bias")}
    depth = len({name.split(".")[3] for name in weights if name.startswith("layers.2.blocks.")})
    backbone = _BACKBONES.get((len(weights.get("patch_embed.proj.bias", ())), depth))
    outputs = len(head["bias"])
    if backbone is None or outputs not in (100, 131, 138):
        raise TercetError(f"{path}: expected a Swin with 100, 131 or 138 outputs, under keys that begin 'model.'.")
    own = {"antialias": False, "outputs": {"phase": CHOLEC_PHASES} if outputs == 138 else {}}
    model = FrameModel(frame_spec(backbone, 224).model_copy(update=own), CHOLEC)
    try:
        model.backbone.load_state_dict(checkpoint_filter_fn(weights, model.backbone))
    except RuntimeError:
        raise TercetError(f"{path}: its weights do not fit {backbone}.") from None
    # A file with triplet rows alone leaves the part heads at zero; predictions do not read them.
    rows = [min(_ROWS.index(row), outputs) for row in model.layout.rows]
    model.head.load_state_dict({k: torch.cat([v, torch.zeros_like(v[:1])])[rows] for k, v in head.items()})
    return model


def _fold(path: Path, given: int | None) -> int:
    named = re.match(r"fold(\d+)_", path.name, re.IGNORECASE)
    folds = {int(named[1]) + 1} if named else set()
    folds |= set() if given is None else {given}
    if len(folds) != 1 or not 1 <= min(folds) <= len(SPLITS["cholect45-cv"]):
        raise TercetError(
            f"{path}: cannot tell which videos it was trained on. Expected a name from fold0_ to fold4_, or --fold "
            "from 1 to 5 (fold0 is official fold 1), and not two that disagree."
        )
    return folds.pop()


def import_sd_swin(files: PathLike | Sequence[PathLike], out: PathLike, *, fold: int | None = None) -> Path:
    """Save released `.pth` files as a model. Several become an ensemble of logits, as in the 2023 paper."""
    paths = [Path(files)] if isinstance(files, str | os.PathLike) else list(map(Path, files))
    require_empty(as_path(out))
    folds = sorted({_fold(path, fold) for path in paths})
    members: list[MemberSpec] = []
    weights: dict[str, torch.Tensor] = {}
    for number, path in enumerate(paths):
        model = _convert(path)
        members.append(MemberSpec(frame=model.spec, phases=model.spec.outputs.get("phase", ())))
        weights |= prefixed(f"members.{number}.readout.", Readout(members[-1], CHOLEC).state_dict())
        weights |= prefixed(f"members.{number}.frame.", model.state_dict())
    # The authors train on all 36 videos outside a fold.
    trained_on = {video for number in folds for role in SPLITS["cholect45-cv"][number - 1][:2] for video in role}
    note = "Its authors chose this checkpoint on the fold's test videos, so its score on those is too high."
    recipe = {"name": "sd-swin (imported)", "folds": folds}
    card = Card(vocabulary=CHOLEC, fps=1, trained_on=sorted(trained_on), recipe=recipe, caveat=note)
    card.outputs = {name: classes for member in members for name, classes in member.outputs.items()}
    with whole_folder(Path(out)) as folder:
        save_model(folder, ModelSpec(card=card, members=members, average="logits"), weights)
    return Path(out)
