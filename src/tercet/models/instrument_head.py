"""The instrument-centred head: a map of where each instrument is, its boxes, and the features at its place."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from tercet.outputs.base import Encoded
from tercet.outputs.boxes import MOST_BOXES
from tercet.vocabulary import Vocabulary

_WIDTH = 96
_CANDIDATES = 3 * MOST_BOXES
_SAME_INSTRUMENT = 0.6
"""Two boxes of one class are duplicates if their overlap is more than this share of the smaller box."""


def _block(inputs: int, kernel: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, _WIDTH, kernel, padding=kernel // 2, bias=False), nn.GroupNorm(8, _WIDTH))


class InstrumentHead(nn.Module):
    """A head that reads a backbone's last feature maps, finest first, and merges them on the finest one's grid."""

    cells: Tensor

    def __init__(self, shapes: list[torch.Size], vocabulary: Vocabulary) -> None:
        """Build the head for feature maps whose channels, height and width are in `shapes`."""
        super().__init__()
        self.instruments, *self.others = (len(vocabulary.part(part).names) for part in vocabulary.parts)
        self.size, self.width = tuple(shapes[0][1:]), shapes[-1][0] + _WIDTH
        self.laterals = nn.ModuleList(_block(shape[0], 1) for shape in shapes)
        self.mix = nn.Sequential(nn.ReLU(), _block(_WIDTH, 3), nn.ReLU(), _block(_WIDTH, 3), nn.ReLU())
        self.cell_head = nn.Linear(_WIDTH, self.instruments + 4)
        self.box_head = nn.Linear(self.width, sum(self.others)) if self.others else None
        # What the features at an instrument's place add to the frame's logits of the parts.
        self.local_head = nn.Linear(self.width, self.instruments + sum(self.others), bias=False)
        self.local_bias = nn.Parameter(torch.zeros(self.instruments, self.local_head.out_features))
        nn.init.zeros_(self.local_head.weight)
        nn.init.normal_(self.cell_head.weight, std=0.01)
        self.cell_head.bias.data = torch.tensor([-4.0] * self.instruments + [0.0] * 4)
        down, across = torch.meshgrid(*((torch.arange(side) + 0.5) / side for side in self.size), indexing="ij")
        self.register_buffer("cells", torch.stack([across, down], 2).flatten(0, 1), persistent=False)

    def _on_grid(self, grid: Tensor) -> Tensor:
        return functional.interpolate(grid, self.size, mode="bilinear") if grid.shape[2:] != self.size else grid

    def forward(self, grids: list[Tensor]) -> Encoded:
        """Return the instruments' maps and each cell's predictions, by name.

        `maps` is [B, instruments, cells]. `corners` is each cell's box, and `part N` is its logits for each other part.
        `local` is [B, instruments, width], the features pooled under each map.
        """
        laterals = [self._on_grid(lateral(grid)) for lateral, grid in zip(self.laterals, grids, strict=True)]
        mixed = self.mix(torch.stack(laterals).sum(0))
        with torch.autocast(mixed.device.type, enabled=False):
            fine, deep = (each.float().flatten(2).mT for each in (mixed, self._on_grid(grids[-1])))
            features = torch.cat([functional.layer_norm(deep, deep.shape[2:]), fine], 2)
            maps, reaches = self.cell_head(fine).split([self.instruments, 4], 2)
            reaches = reaches.clamp(max=2).exp() / 8
            corners = torch.cat([self.cells - reaches[..., :2], self.cells + reaches[..., 2:]], 2)
            # Boxes alone teach the maps where to look. Left to the triplets' loss, they drift off the instruments.
            found = {"maps": maps.mT, "corners": corners, "local": maps.mT.detach().softmax(2) @ features}
            parts = self.box_head(features).split(self.others, 2) if self.box_head else []
            return found | {"cells": self.cells} | {f"part {n}": each for n, each in enumerate(parts, start=1)}

    def offsets(self, local: Tensor) -> Tensor:
        """Turn [B, instruments, width] local features into [B, instruments, parts' classes] logit offsets."""
        return self.local_head(local) + self.local_bias

    def boxes(self, encoded: Encoded, present: Tensor) -> Tensor:
        """Return [B, MOST_BOXES, 6 + other parts' classes] boxes, found at the maps' peaks.

        `present` is each instrument's [B, I] probability. A box has its instrument, its score, x, y, w, h, and its log
        probabilities of the other parts.
        """
        heat = encoded["maps"].sigmoid().unflatten(2, self.size)
        peaks = torch.where(heat == functional.max_pool2d(heat, 3, 1, 1), heat * present[..., None, None], 0).flatten(1)
        scores, places = peaks.sqrt().topk(min(_CANDIDATES, peaks.shape[1]))
        kinds, centres = places // len(self.cells), self.cells[places % len(self.cells)]
        # A peak's neighbours have a say in its box, each by its own heat.
        near = (self.cells - centres[:, :, None]).abs().amax(3) < 1.5 / min(self.size)
        votes = (
            heat.flatten(2).gather(1, kinds[..., None].expand(-1, -1, len(self.cells))).square() * near + 1e-12 * near
        )
        votes = votes / votes.sum(2, keepdim=True)
        first, last = (votes @ encoded["corners"]).clamp(0, 1).chunk(2, 2)
        shared = (last[:, :, None].minimum(last[:, None]) - first[:, :, None].maximum(first[:, None])).relu()
        areas = (last - first)[..., 0] * (last - first)[..., 1]
        same = shared[..., 0] * shared[..., 1] > _SAME_INSTRUMENT * areas[:, :, None].minimum(areas[:, None])
        repeats = (same & (kinds[:, :, None] == kinds[:, None])).float().triu(1).amax(1)
        scores, kept = (scores * (1 - repeats)).topk(min(MOST_BOXES, scores.shape[1]))
        parts = [(votes @ encoded[f"part {n + 1}"]).log_softmax(2) for n in range(len(self.others))]
        rest = torch.cat([kinds[..., None].float(), first, last - first, *parts], 2)
        rest = rest.gather(1, kept[..., None].expand(-1, -1, rest.shape[2]))
        return torch.cat([rest[..., :1], scores[..., None], rest[..., 1:]], 2)

    @torch.no_grad()
    def inherit(self, parent: "InstrumentHead", rows: dict[int, int]) -> None:
        """Copy a trained head's layers. `rows` maps the index of each shared part class to its index in the parent."""
        self.laterals.load_state_dict(parent.laterals.state_dict())
        self.mix.load_state_dict(parent.mix.state_dict())
        shared = [
            (ours, theirs) for ours, theirs in rows.items() if ours < self.instruments and theirs < parent.instruments
        ]
        for ours, theirs in [*shared, *((edge, edge) for edge in range(-4, 0))]:
            self.cell_head.weight[ours], self.cell_head.bias[ours] = (
                parent.cell_head.weight[theirs],
                parent.cell_head.bias[theirs],
            )
        self.local_head.weight[list(rows)] = parent.local_head.weight[list(rows.values())]
        for ours, theirs in shared:
            self.local_bias[ours, list(rows)] = parent.local_bias[theirs, list(rows.values())]
