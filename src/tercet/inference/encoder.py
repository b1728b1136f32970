"""Running a frame model over many frames."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from tercet.data.cache import Frames
from tercet.inference.runtime import Runtime, keep_compiled_code
from tercet.media.threads import ahead
from tercet.models.frame import FrameModel


class Encoder:
    """A frame model in evaluation: uint8 pixels → (features, logits)."""

    def __init__(self, model: FrameModel, runtime: Runtime) -> None:
        self.model, self.runtime = model, runtime
        at_224 = 8 if runtime.device.type == "cpu" else 128  # A CPU is fastest while a batch fits its cache.
        self.batch_size = int(np.clip(at_224 * (224 / model.spec.image_size) ** 2, 4, 8 * at_224))
        self._compiled: dict[int, Callable[[Tensor], tuple[Tensor, Tensor]]] = {}

    def expect(self, frames: float, batch_size: int | None = None) -> None:
        """Compile for batches of this size, if so many frames repay it."""
        size = batch_size or self.batch_size
        if size not in self._compiled and self.runtime.should_compile(frames, self.model.spec.image_size):
            keep_compiled_code()
            self._compiled[size] = torch.compile(self.model, dynamic=False)

    @torch.no_grad()
    def __call__(self, images: Tensor) -> tuple[Tensor, Tensor]:
        # A short last batch runs uncompiled, which is quicker than compiling for its size.
        with self.runtime.autocast():
            return self._compiled.get(len(images), self.model)(images)


def encode_cached(
    model: FrameModel,
    frames: Frames,
    runtime: Runtime,
    *,
    features: np.ndarray | None = None,
    advance: Callable[[int], None] | None = None,
) -> np.ndarray:
    """The logits of cached frames. Features go into the array given, if any."""
    encoder = Encoder(model.eval(), runtime)
    encoder.expect(len(frames))
    logits = np.empty((len(frames), len(model.outputs)), np.float32)
    spans = np.split(np.arange(len(frames)), range(encoder.batch_size, len(frames), encoder.batch_size))
    for rows, pixels in ahead((rows, frames[rows]) for rows in spans):
        pooled, scores = encoder(runtime.images(pixels))
        logits[rows] = scores.cpu().numpy()
        if features is not None:
            features[rows] = pooled.cpu().numpy()
        if advance:
            advance(len(rows))
    return logits
