"""What export and 8-bit prediction share: loading ONNX Runtime, and tracing a module for it."""

import logging
import os
import warnings
from types import ModuleType
from typing import Any

import torch
from torch import nn

from tercet.errors import TercetError

OPSET = 18


def onnx_runtime(purpose: str) -> ModuleType:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        import onnxruntime
        import onnxscript  # noqa: F401
    except ImportError:
        raise TercetError(f"{purpose} needs ONNX. In Tercet's folder, run: pip install '.[export]'") from None
    return onnxruntime


def traced(module: nn.Module, example: tuple[Any, ...], **options: Any) -> torch.onnx.ONNXProgram:
    """Trace a module into an ONNX program. `options` are passed to `torch.onnx.export`."""
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(module.eval(), example, opset_version=OPSET, verbose=False, **options)
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with the paths of this machine.
    return program
