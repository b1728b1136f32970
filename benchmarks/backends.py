"""An untrained Swin-T under each way of running it on a CPU, without data loading. Prints a Markdown table."""

import copy
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from tercet.inference.onnx import onnx_runtime, traced
from tercet.inference.quantised import Quantised
from tercet.models.backbone import frame_spec
from tercet.models.frame import FrameModel
from tercet.runtime import Runtime
from tercet.vocabulary import CHOLEC

BATCH, ROUNDS = 8, 8


def with_fused_attention(model):
    for layer in model.modules():
        if hasattr(layer, "fused_attn"):
            layer.fused_attn = True
    return model


def in_onnx_runtime(model, images):
    runtime = onnx_runtime("This benchmark")
    options = runtime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    with tempfile.TemporaryDirectory() as folder:
        traced(model, (images,), input_names=["images"]).save(Path(folder, "model.onnx"))
        session = runtime.InferenceSession(Path(folder, "model.onnx"), options)
    return lambda batch: session.run(None, {"images": batch.contiguous().numpy()})


@torch.no_grad()
def main():
    runtime, model = Runtime.choose("cpu", "fp32"), FrameModel(frame_spec("swin_tiny_patch4_window7_224", 224), CHOLEC)
    runtime.place(model.eval().requires_grad_(False))
    images = runtime.images(np.random.default_rng(0).integers(0, 256, (BATCH, 224, 224, 3), np.uint8))
    backends = {
        "PyTorch": lambda own: own,
        "PyTorch, fused attention": with_fused_attention,
        "Compiled": lambda own: torch.compile(own, dynamic=False),
        "Compiled, frozen": lambda own: torch.compile(own, dynamic=False, options={"freezing": True}),
        "PyTorch, 8-bit": lambda own: torch.ao.quantization.quantize_dynamic(own, {"backbone"}, torch.qint8),
        "ONNX Runtime": lambda own: in_onnx_runtime(own, images),
        "ONNX Runtime, 8-bit": Quantised,
    }
    ready, preparing, seconds = {}, {}, {name: [] for name in backends}
    for name, prepare in backends.items():
        started = time.perf_counter()
        ready[name] = prepare(copy.deepcopy(model))
        ready[name](images)
        preparing[name] = time.perf_counter() - started
    for _ in range(ROUNDS):  # In turns, so that a slow spell of the machine falls on all alike.
        for name, run in ready.items():
            started = time.perf_counter()
            run(images)
            seconds[name].append(time.perf_counter() - started)
    print("| Backend | Frames/s | Preparing (s) |\n| --- | ---: | ---: |")
    for name in backends:
        print(f"| {name} | {BATCH / np.median(seconds[name]):.1f} | {preparing[name]:.0f} |")


if __name__ == "__main__":
    main()
