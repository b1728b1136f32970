"""ONNX export: one graph from a raw frame, and the model's memory, to probabilities and the new memory."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from tercet.errors import TercetError
from tercet.files import PathLike, as_path, write_json
from tercet.folders import require_empty, whole_folder
from tercet.inference.live import Session
from tercet.inference.onnx import OPSET, onnx_runtime, traced
from tercet.inference.predictor import Model, load
from tercet.models.network import is_lit
from tercet.models.temporal import State
from tercet.outputs.base import Encoded
from tercet.outputs.registry import output_named
from tercet.predictions.thresholds import thresholds_of

TOLERANCE = 1e-3
_CHECKED_FRAMES = (0, 1, 2, 3, 4, 6, 7, 8, 9, 10)


def resize_in_graph(image: Tensor, size: int, antialias: bool = True) -> Tensor:
    """Resize an [H, W, 3] uint8 image to [1, 3, size, size] as Pillow does. It has a value only in an ONNX graph."""
    pixels, shape = image[None] if antialias else image[None].float(), [1, size, size, 3]
    options: dict[str, Any] = {"mode": "linear", "antialias": int(antialias), "exclude_outside": int(antialias)}
    inputs = pixels, None, None, torch.tensor(shape)
    resized = torch.onnx.ops.symbolic("Resize", inputs, options, dtype=pixels.dtype, shape=shape, version=OPSET)
    return (resized.permute(0, 3, 1, 2).float() + 0.5).floor()


class _Graph(nn.Module):
    def __init__(self, model: Model, fps: float) -> None:
        super().__init__()
        self.fps, (self.faster, self.slower) = fps, model.interleaving(fps)
        self.network, self.resizings = model.network, model.resizings
        self.has_state = [state is not None for state in _empty_states(model, fps)]

    def forward(self, image: Tensor, past: list[Tensor]) -> tuple[Tensor, ...]:
        """Score one frame. `past` is empty, or holds the frame id and then each state's memory and stamps."""
        images = {each: resize_in_graph(image, *each) for each in self.resizings}
        members = self.network.each()
        encoded = [member.frame(images[member.frame.spec.resizing]) for member in members]
        frame, *memory = [each.clone() for each in past] or [torch.zeros(1, dtype=torch.long)]
        pairs = iter(zip(memory[::2], memory[1::2], strict=True))
        states = [State(*next(pairs)) if has_state else None for has_state in self.has_state]
        lit, votes = is_lit(images[self.resizings[0]]), self._votes(encoded, frame, states[: len(members)])
        triplets, further = self.network.finish(encoded, votes, frame, self.fps, lit, states[len(members) :])
        return triplets[0], *memory, *(each[0] for each in further.values())

    def _votes(self, encoded: list[Encoded], frame: Tensor, pasts: list[State | None]) -> list[Tensor]:
        """Return the members' votes. At N times the model's rate, a frame updates one of N interleaved states."""
        if self.faster == 1:
            return self.network.votes(encoded, frame * self.slower, pasts)
        turn = frame % self.faster
        own = [past and State(*(each[turn][0] for each in past)) for past in pasts]
        votes = self.network.votes(encoded, frame // self.faster, own)
        for past, changed in zip(pasts, own, strict=True):
            for whole, part in zip(past or (), changed or (), strict=True):
                whole[turn] = part[None]
        return votes


def _empty_states(model: Model, fps: float) -> list[State | None]:
    faster, pasts = model.interleaving(fps)[0], model.network.empty_states()
    if faster > 1:
        pasts = [past and State(*(torch.stack([each] * faster) for each in past)) for past in pasts]
    return [*pasts, *model.network.empty_courses()]


@dataclass(frozen=True)
class Exported:
    path: Path
    difference: float
    """The largest gap in probability between ONNX Runtime and PyTorch."""


def export(model: PathLike | Model, out: PathLike, *, fps: float | None = None) -> Exported:
    """Write `model.onnx` and `tercet.json`, which describes it. Nothing is written unless it matches PyTorch.

    `fps` is the rate at which it will be given frames: by default the model's own.
    """
    onnxruntime = onnx_runtime("Export")
    require_empty(as_path(out))
    path, temporal = (model.path, model.temporal) if isinstance(model, Model) else (model, ())
    loaded = load(path, device="cpu", precision="fp32", compile=False, temporal=temporal)
    loaded.require_causal()
    loaded.require_pictures()
    rate = loaded.rate(fps)
    states = {
        f"{name}_{number}": tensor
        for number, state in enumerate(_empty_states(loaded, rate))
        if state
        for name, tensor in state._asdict().items()
    }
    with whole_folder(Path(out)) as folder:
        description = _describe(loaded, states, rate)
        _write_graph(loaded, states, description, folder / "model.onnx")
        write_json(folder / "tercet.json", description)
        difference = _difference(loaded, states, rate, onnxruntime.InferenceSession(folder / "model.onnx"))
        if not difference <= TOLERANCE:
            raise TercetError(
                f"The ONNX model is {difference:.2g} off PyTorch, over {TOLERANCE:g}. It was not written."
            )
    return Exported(Path(out) / "model.onnx", difference)


def _describe(model: Model, states: dict[str, Tensor], fps: float) -> dict[str, Any]:
    thresholds = thresholds_of(model.card, model.card.vocabulary)
    return {
        "format": "tercet-onnx",
        "version": 1,
        "model": model.card.id,
        "classes": model.classes,
        "vocabulary": model.card.vocabulary.to_json(),
        "fps": fps,
        "thresholds": thresholds.triplets,
        "instrument_thresholds": thresholds.instruments,
        "threshold_note": thresholds.note,
        "outputs": {name: {"classes": classes} for name, classes in model.card.outputs.items()},
        "state": {name: {"shape": list(each.shape), "dtype": str(each.numpy().dtype)} for name, each in states.items()},
    }


def _write_graph(model: Model, states: dict[str, Tensor], description: dict[str, Any], path: Path) -> None:
    past = {"frame": torch.zeros(1, dtype=torch.long), **states} if states else {}
    program = traced(
        _Graph(model, description["fps"]),
        (torch.zeros(90, 160, 3, dtype=torch.uint8), list(past.values())),
        input_names=["image", *past],
        output_names=["probabilities", *(f"next_{name}" for name in states), *model.card.outputs],
        dynamic_shapes=({0: torch.export.Dim("height"), 1: torch.export.Dim("width")}, [{}] * len(past)),
    )
    program.model.metadata_props["tercet"] = json.dumps(description)
    program.save(path)


def _difference(model: Model, states: dict[str, Tensor], fps: float, runtime: Any) -> float:
    """Return the largest gap between ONNX Runtime's outputs and PyTorch's on a short clip.

    The clip has missing frames, and its pictures differ in size from the one that the graph was traced with.
    """
    session, random = Session(model, fps=fps), np.random.default_rng(0)
    past, gaps = {name: each.numpy() for name, each in states.items()}, []
    faster = model.interleaving(fps)[0]
    for frame in sorted({faster * each + each % 2 * (faster > 1) for each in _CHECKED_FRAMES}):
        patches = Image.fromarray(random.integers(0, 256, (9, 16, 3), np.uint8))
        image = np.array(patches.resize((854, 480), Image.Resampling.BICUBIC))
        scores, *new = runtime.run(None, {"image": image, **past, **({"frame": np.array([frame])} if past else {})})
        past, further = dict(zip(past, new, strict=False)), new[len(past) :]
        expected = session.step(image, frame / session.fps)
        gaps.append(np.abs(scores - expected.probabilities).max())
        for ours, (name, values) in zip(further, expected.values.items(), strict=True):
            gaps.append(output_named(name).gap(ours, values.rows[0]))
    return float(np.max(gaps))
