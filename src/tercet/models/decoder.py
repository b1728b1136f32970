"""The temporal decoder of Smarter Self-Distillation (Yamlahi et al., MICCAI 2025), over causal windows."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from tercet.errors import TercetError
from tercet.models.spec import DecoderSpec
from tercet.models.temporal import History, State, Temporal, neighbours

_WINDOWS_AT_ONCE = 512


class _Layer(nn.Module):
    """A pre-norm transformer encoder layer that can be asked for its last positions only."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.query, self.key_value = nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.out = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Linear(width, width)
        )
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, present: Tensor, last: int) -> Tensor:
        """Encode [B, W, D] windows, given a [B, W] mask of the frames that exist, and return [B, last, D]."""
        normal = self.norm(x)
        query, key, value = (
            each.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for each in (self.query(normal[:, -last:]), *self.key_value(normal).chunk(2, dim=-1))
        )
        attended = nn.functional.scaled_dot_product_attention(query, key, value, attn_mask=present[:, None, None])
        x = x[:, -last:] + self.dropout(self.out(attended.transpose(1, 2).flatten(2)))
        return x + self.dropout(self.feed_forward(x))


class WindowModel(nn.Module):
    """A causal temporal model, which reads a window of frames that ends at the current one.

    A subclass takes `features` and `outputs`, the two widths, and then its own options. Training, prediction, `live`
    and export then all work with it.
    """

    def __init__(self, features: int, outputs: int) -> None:
        super().__init__()

    def forward(self, windows: Tensor, present: Tensor) -> Tensor:
        """Return [B, outputs] logits for [B, W, features] windows.

        `present` is [B, W], and says whether each frame exists. A missing frame's features are zero.
        """
        raise NotImplementedError


class _Window(WindowModel):
    """Positional encoding, transformer encoder and classifier, for windows of one length."""

    positions: Tensor

    def __init__(self, spec: DecoderSpec, length: int, width: int, outputs: int) -> None:
        super().__init__(width, outputs)
        angles = torch.arange(length)[:, None] / 10_000 ** (torch.arange(0, width, 2) / width)
        self.register_buffer("positions", torch.stack([angles.sin(), angles.cos()], -1).flatten(1)[:, :width], False)
        self.layers = nn.ModuleList(_Layer(width, spec.heads, spec.dropout) for _ in range(spec.layers))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, outputs)

    def forward(self, windows: Tensor, present: Tensor) -> Tensor:
        length, width = self.positions.shape
        # Backbones' features differ widely in scale; the positions should drown none of them.
        x = nn.functional.layer_norm(windows[:, -length:], (width,)) + self.positions
        for number, layer in enumerate(self.layers, start=1):
            x = layer(x, present[:, -length:], 1 if number == len(self.layers) else length)
        with torch.autocast(x.device.type, enabled=False):
            return self.head(self.norm(x[:, 0].float()))


class Decoder(Temporal):
    """A temporal model that averages the probabilities of its window models and of the frame model."""

    offsets: Tensor

    def __init__(self, models: Sequence[WindowModel], longest: int, features: int) -> None:
        super().__init__()
        self.windows = nn.ModuleList(models)
        self.register_buffer("offsets", torch.arange(1 - longest, 1), persistent=False)
        self.history = History([(-self.offsets[:-1]).tolist()], features)

    @classmethod
    def published(cls, spec: DecoderSpec, features: int, outputs: int) -> "Decoder":
        """Build the published decoder, which has one transformer for each window length."""
        if features % spec.heads:
            raise TercetError(f"The decoder's {spec.heads} heads must divide the backbone's {features} features.")
        return cls([_Window(spec, length, features, outputs) for length in spec.windows], max(spec.windows), features)

    def forward(self, features: Tensor, frames: Tensor, rows: Tensor | None = None) -> Tensor:
        found, present = neighbours(frames, self.offsets, rows)
        chunks = zip(found.split(_WINDOWS_AT_ONCE), present.split(_WINDOWS_AT_ONCE), strict=True)
        return torch.cat([self._classify(features[index] * mask[..., None], mask) for index, mask in chunks], dim=1)

    def step(self, features: Tensor, frame: Tensor, state: State) -> Tensor:
        past, present = self.history.read(state, frame)
        self.history.write(state, frame, features)
        return self._classify(torch.cat([past, features[None]], 1), torch.cat([present, present.new_ones(1, 1)], 1))

    def _classify(self, windows: Tensor, present: Tensor) -> Tensor:
        return torch.stack([window(windows, present).float() for window in self.windows])

    def probabilities(self, logits: Tensor, from_frame: Tensor) -> Tensor:
        return (logits[..., : from_frame.shape[1]].sigmoid().sum(0) + from_frame) / (len(logits) + 1)
