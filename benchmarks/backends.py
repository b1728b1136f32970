"""One frame model under each way of running it on a CPU: its speed and, given a dataset, how far its scores move.

python benchmarks/backends.py                    # speed, with an untrained Swin-T
python benchmarks/backends.py MODEL DATA         # also triplet AP, with a trained model
"""

import copy
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from scipy.special import expit

import tercet
from tercet.data.cache import cache_frames
from tercet.evaluation.protocols import triplet_ap
from tercet.inference.runtime import Runtime
from tercet.models.frame import FrameModel, frame_spec
from tercet.models.store import load_network
from tercet.vocabulary import CHOLEC

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime
from onnxruntime.quantization import quantize_dynamic

BATCH, ROUNDS = 8, 8


def onnx(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(path, options)
    return lambda images: session.run(None, {"images": images.contiguous().numpy()})


def backends(model, images, folder):
    yield "PyTorch", model
    fused = copy.deepcopy(model)
    for layer in fused.modules():
        if hasattr(layer, "fused_attn"):
            layer.fused_attn = True
    yield "PyTorch, fused attention", fused
    yield "Compiled", torch.compile(copy.deepcopy(model), dynamic=False)
    yield "Compiled, frozen", torch.compile(copy.deepcopy(model), dynamic=False, options={"freezing": True})
    linear = {name for name, layer in model.named_modules() if isinstance(layer, torch.nn.Linear)} - {"head"}
    yield "PyTorch, 8-bit", torch.ao.quantization.quantize_dynamic(model, linear, torch.qint8)
    program = torch.onnx.export(model, (images,), input_names=["images"], verbose=False)
    for value in program.model.graph.initializers.values():
        value.shape = value.type = None  # The quantiser transposes weights, and trips on their recorded shapes.
    program.save(folder / "fp32.onnx")
    yield "ONNX Runtime", onnx(folder / "fp32.onnx")
    # Without VNNI, products of full 8-bit weights overflow.
    options = {"op_types_to_quantize": ["MatMul"], "per_channel": True, "reduce_range": True}
    quantize_dynamic(folder / "fp32.onnx", folder / "int8.onnx", **options)
    yield "ONNX Runtime, 8-bit", onnx(folder / "int8.onnx")


def main(trained=None, data=None):
    runtime, untrained = Runtime.choose("cpu", "fp32"), frame_spec("swin_tiny_patch4_window7_224", 224)
    model = load_network(trained).each()[0].frame if trained else FrameModel(untrained, CHOLEC)
    runtime.place(model.eval().requires_grad_(False))
    size, ready, warm = model.spec.image_size, {}, {}
    images = runtime.images(np.random.default_rng(0).integers(0, 256, (BATCH, size, size, 3), np.uint8))
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        started = time.perf_counter()
        for name, run in backends(model, images, Path(folder)):
            run(images), run(images)
            ready[name], warm[name], started = run, time.perf_counter() - started, time.perf_counter()
        seconds = {name: [] for name in ready}
        for _ in range(ROUNDS):  # In turns, so that a slow spell of the machine falls on all alike.
            for name, run in ready.items():
                started = time.perf_counter()
                run(images)
                seconds[name].append(time.perf_counter() - started)
        print("| Backend | Frames/s | Preparing (s) | Triplet AP | Largest change in a probability |")
        print("| --- | ---: | ---: | ---: | ---: |")
        reference = None
        for name, run in ready.items():
            quality = "– | –"
            if data:
                dataset = tercet.load_dataset(data)
                scores = [probabilities(run, cache_frames([v], dataset.fps, size), runtime) for v in dataset.videos]
                scores = [each[:, : len(dataset.vocabulary)] for each in scores]
                reference = reference or scores
                ap = triplet_ap(dataset.vocabulary, [video.labels for video in dataset.videos], scores)
                quality = f"{ap:.2f} | {np.abs(np.concatenate(scores) - np.concatenate(reference)).max():.4f}"
            print(f"| {name} | {BATCH / np.median(seconds[name]):.1f} | {warm[name]:.0f} | {quality} |", flush=True)


def probabilities(run, frames, runtime):
    rows = np.arange(len(frames) + -len(frames) % BATCH).clip(max=len(frames) - 1).reshape(-1, BATCH)
    return expit(np.concatenate([np.asarray(run(runtime.images(frames[each]))[1]) for each in rows]))[: len(frames)]


if __name__ == "__main__":
    main(*sys.argv[1:])
