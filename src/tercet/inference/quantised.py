"""A frame model whose backbone's matrix products run on 8-bit integers, in ONNX Runtime."""

import logging
from pathlib import Path

import torch
from torch import Tensor

from tercet.console import say
from tercet.files import atomic, digest
from tercet.inference.onnx import onnx_runtime, traced
from tercet.models.frame import FrameModel
from tercet.outputs.base import Encoded
from tercet.user_cache import private_folder


class Quantised:
    """An 8-bit stand-in for a frame model, which is called in the same way. The heads stay in fp32."""

    def __init__(self, model: FrameModel) -> None:
        runtime = onnx_runtime("Precision int8")
        weights = [digest(tensor.numpy().tobytes()) for tensor in model.backbone.state_dict().values()]
        path = (
            private_folder("tercet-compiled") / f"{digest(model.spec.model_dump(), weights, runtime.__version__)}.onnx"
        )
        if not path.exists():
            say("Converting the model to 8 bits. That is kept in the cache.")
            _convert(model, path)
        options = runtime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Decoding needs the idle cores.
        self.model, self.session = model, runtime.InferenceSession(path, options, ["CPUExecutionProvider"])

    def __call__(self, images: Tensor) -> Encoded:
        # One frame at a time: a batch would share one scale, and a frame's scores would depend on later frames.
        frames = self.model.normalised(images).contiguous().numpy()[:, None]
        results = [self.session.run(None, {"image": each}) for each in frames]
        return self.model.heads(*(torch.cat(list(map(torch.from_numpy, each))) for each in zip(*results, strict=True)))


class _Trunk(torch.nn.Module):
    def __init__(self, model: FrameModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: Tensor) -> list[Tensor]:
        return self.model.trunk(image)


def _convert(model: FrameModel, path: Path) -> None:
    from onnxruntime.quantization import quantize_dynamic

    size = model.spec.image_size
    graph = traced(_Trunk(model), (torch.zeros(1, 3, size, size),), input_names=["image"]).model_proto
    del graph.graph.value_info[:]  # The quantiser transposes weights, and trips on their recorded shapes.
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)  # It gives advice through the root logger.
    try:
        with atomic(path) as partial:
            # Weights take 7 bits: on a CPU without VNNI, sums of products of 8 bits overflow.
            quantize_dynamic(graph, partial, op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=True)
    finally:
        logging.disable(before)
