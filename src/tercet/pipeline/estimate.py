"""An estimate of how long a plan's frame models will take to train, made by timing a few frames."""

import time
from collections.abc import Iterable
from functools import cache

import numpy as np
import torch

from tercet.models.backbone import freeze_first, new_backbone
from tercet.models.frame import FrameModel
from tercet.models.spec import FrameSpec
from tercet.pipeline.stage import Stage
from tercet.runtime import Runtime
from tercet.vocabulary import CHOLEC


def training_seconds(stages: Iterable[Stage], runtime: Runtime) -> float | None:
    """Estimate the seconds that these stages' frame models take on one device, ignoring compiling's cost and gain.

    Return None if the timing trial runs out of device memory.
    """
    passes, total = [each for stage in stages for each in stage.passes()], 0.0
    # A trial of training also times the forward pass, so a model that only scores needs no trial of its own.
    frozen = {each.spec.model_dump_json(): each.freeze for each in passes if each.learned}
    for each in passes:
        spec = each.spec.model_dump_json()
        try:
            forward, backward = _pace(spec, each.freeze if each.learned else frozen.get(spec, 1), runtime)
        except torch.OutOfMemoryError:
            return None
        finally:
            torch.cuda.empty_cache()  # Jobs in other processes need that memory.
        total += each.learned * (forward + backward) + each.scored * forward
    return total


@cache
def _pace(spec: str, freeze: float, runtime: Runtime) -> tuple[float, float]:
    """Measure the seconds per frame of the forward pass and of the backward pass."""
    with runtime.repeatable():
        described = FrameSpec.model_validate_json(spec)
        model = FrameModel(described, CHOLEC, new_backbone(described.backbone, described, "none", 0))
        freeze_first(model.backbone, freeze)
        runtime.place(model)
        size = model.spec.image_size
        count = int(np.clip((4 if runtime.device.type == "cpu" else 16) * (224 / size) ** 2, 2, 16))
        images = runtime.images(np.zeros((count, size, size, 3), np.uint8))
        for _ in range(2):  # The first pass only warms up.
            started = time.perf_counter()
            with runtime.autocast():
                loss = sum(each.sum() for each in model(images).values())
            assert isinstance(loss, torch.Tensor)
            loss.item()  # Waits for the device.
            halfway = time.perf_counter()
            loss.backward()
            loss.item()
    return (halfway - started) / count, (time.perf_counter() - halfway) / count


def roughly(seconds: float) -> str:
    if seconds < 90:
        return "under 2 minutes"
    return f"about {seconds / 60:.0f} minutes" if seconds < 2 * 3600 else f"about {seconds / 3600:.0f} hours"
