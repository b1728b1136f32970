"""Running a frame model over many frames."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import torch
from torch import Tensor

from tercet.data.cache import Frames
from tercet.inference.quantised import Quantised
from tercet.media.threads import ahead
from tercet.models.frame import FrameModel
from tercet.outputs.base import Encoded
from tercet.runtime import Runtime, keep_compiled_code


class Encoder:
    """A runner of a frame model in evaluation mode, which turns uint8 pixels into the model's named tensors."""

    def __init__(self, model: FrameModel, runtime: Runtime) -> None:
        self.model, self.runtime = model, runtime
        at_224 = 8 if runtime.device.type == "cpu" else 128  # A CPU is fastest while a batch fits its cache.
        self.batch_size = int(np.clip(at_224 * (224 / model.spec.image_size) ** 2, 4, 8 * at_224))
        self._run = Quantised(model) if runtime.precision == "int8" else model
        self._compiled: dict[int, Callable[[Tensor], Encoded]] = {}

    def expect(self, frames: float, batch_size: int | None = None) -> None:
        """Compile the model for batches of this size, if this many frames repay the time that it takes."""
        size = batch_size or self.batch_size
        if size not in self._compiled and self.runtime.should_compile(frames, self.model.spec.image_size):
            keep_compiled_code()
            graphs = size == 1 and self.runtime.device.type == "cuda"  # One frame's time goes on launching kernels.
            compiled = torch.compile(self.model, dynamic=False, mode="reduce-overhead" if graphs else None)
            self._compiled[size] = partial(_with_own_outputs, compiled) if graphs else compiled

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Encoded:
        # A short last batch runs uncompiled, which is quicker than compiling for its size.
        with self.runtime.autocast():
            return self._compiled.get(len(images), self._run)(images)


def _with_own_outputs(graphed: Callable[[Tensor], Encoded], images: Tensor) -> Encoded:
    """Run a CUDA graph and copy its outputs. Graphs share a memory pool, so the next member would overwrite them."""
    return {name: each.clone() for name, each in graphed(images).items()}


def encode_cached(
    model: FrameModel,
    frames: Frames,
    runtime: Runtime,
    *,
    rows: np.ndarray | None = None,
    keep: Mapping[str, np.ndarray] | None = None,
    advance: Callable[[int], None] | None = None,
    mirror: bool = False,
) -> np.ndarray:
    """Return the logits of cached frames. Frames that are not among `rows` get zeros.

    `keep` has arrays, with a row for each of `rows`, for the model's tensors of those names.
    """
    encoder = Encoder(model.eval(), runtime)
    rows = np.arange(len(frames)) if rows is None else rows
    encoder.expect(len(rows))
    logits = np.zeros((len(frames), len(model.layout)), np.float32)
    spans = [slice(start, start + encoder.batch_size) for start in range(0, len(rows), encoder.batch_size)]
    for span, pixels in ahead((span, frames[rows[span]]) for span in spans):
        encoded = encoder(runtime.images(pixels[:, :, ::-1].copy() if mirror else pixels))
        logits[rows[span]] = encoded["logits"].cpu().numpy()
        for name, array in (keep or {}).items():
            array[span] = encoded[name].cpu().numpy()
        if advance:
            advance(len(pixels))
    return logits
