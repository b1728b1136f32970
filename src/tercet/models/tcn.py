"""TERL's temporal convolutional network (Gui and Wang, MICCAI 2024), offline or causal."""

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from tercet.models.spec import TcnSpec
from tercet.models.temporal import History, State, Temporal, neighbours

_RECOMPUTE_ABOVE_FRAMES = 4096
_LAYERS_PER_BLOCK = 4


class _Layer(nn.Module):
    """A residual layer. Its dilated convolution is a linear map of three frames' vectors, side by side."""

    offsets: Tensor

    def __init__(self, spec: TcnSpec, dilation: int) -> None:
        super().__init__()
        self.register_buffer("offsets", dilation * torch.tensor([-2, -1, 0] if spec.causal else [-1, 0, 1]), False)
        self.dilated = nn.Linear(3 * spec.width, spec.width)
        self.pointwise = nn.Linear(spec.width, spec.width)
        self.dropout = nn.Dropout(spec.dropout)

    def forward(self, x: Tensor, convolved: Tensor) -> Tensor:
        return x + self.dropout(self.pointwise(convolved.relu()))

    def convolve(self, x: Tensor, frames: Tensor) -> Tensor:
        """Convolve a whole video. Multiplying before gathering lets backward keep only `x`, not three copies of it."""
        rows, present = neighbours(frames, self.offsets)
        total: Tensor = self.dilated.bias
        for tap, weight in enumerate(self.dilated.weight.chunk(3, dim=1)):
            total = torch.addcmul(
                total, nn.functional.linear(x, weight).index_select(0, rows[:, tap]), present[:, tap, None]
            )
        return total


def _run(layers: nn.ModuleList, x: Tensor, frames: Tensor) -> Tensor:
    for layer in layers:
        assert isinstance(layer, _Layer)
        x = layer(x, layer.convolve(x, frames))
    return x


class Tcn(Temporal):
    """A multi-stage TCN whose stages each pass their features on to the next.

    A top-down sum joins the stages' levels. One head classifies every level, and the first level gives the prediction.

    A frame that is missing counts as zero in every layer, as the padding beyond a video's ends does.
    """

    def __init__(self, spec: TcnSpec, features: int, outputs: int) -> None:
        super().__init__()
        dilations = [2**layer for layer in range(spec.layers)]
        self.dropout = spec.dropout
        self.project = nn.Linear(features, spec.width)
        self.stages = nn.ModuleList(nn.ModuleList(_Layer(spec, d) for d in dilations) for _ in range(spec.stages))
        self.head = nn.Linear(spec.width, outputs)
        self.history = History([[2 * d, d] for d in dilations * spec.stages], spec.width)

    def forward(self, features: Tensor, frames: Tensor, rows: Tensor | None = None) -> Tensor:
        channels = nn.functional.dropout(features.new_ones(features.shape[1]), self.dropout, self.training)
        x = self.project(features * channels).float()
        # Keeping every layer's activations for a 10-hour video would take over 10 GB.
        recompute = torch.is_grad_enabled() and len(x) > _RECOMPUTE_ABOVE_FRAMES
        levels = []
        for stage in self.stages:
            assert isinstance(stage, nn.ModuleList)
            for start in range(0, len(stage), _LAYERS_PER_BLOCK):
                block = stage[start : start + _LAYERS_PER_BLOCK]
                x = checkpoint(_run, block, x, frames, use_reentrant=False) if recompute else _run(block, x, frames)
            levels.append(x if rows is None else x[rows])
        return self._classify(levels)

    def step(self, features: Tensor, frame: Tensor, state: State) -> Tensor:
        past, _ = self.history.read(state, frame)
        x = self.project(features).float()
        inputs: list[Tensor] = []
        levels = []
        for stage in self.stages:
            for layer in stage.children():
                assert isinstance(layer, _Layer)
                taps = torch.cat([past[len(inputs)], x]).view(1, -1)
                inputs.append(x)
                x = layer(x, layer.dilated(taps))
            levels.append(x)
        self.history.write(state, frame, torch.cat(inputs))
        return self._classify(levels)

    def _classify(self, levels: list[Tensor]) -> Tensor:
        logits, joined = [], torch.zeros_like(levels[0])
        with torch.autocast(joined.device.type, enabled=False):
            for level in reversed(levels):
                joined = joined + level
                logits.append(self.head(joined))
        return torch.stack(logits[::-1])

    def probabilities(self, logits: Tensor, from_frame: Tensor) -> Tensor:
        return logits[0, :, : from_frame.shape[1]].sigmoid()
