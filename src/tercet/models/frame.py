"""The frame model: a timm backbone, a linear head for the outputs' classes and, with boxes, an instrument head."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tercet.models.backbone import create, grid_shapes
from tercet.models.instrument_head import InstrumentHead
from tercet.models.layout import Layout
from tercet.models.spec import FrameSpec
from tercet.outputs.base import Encoded
from tercet.vocabulary import Vocabulary


class FrameModel(nn.Module):
    """A network that turns [B, 3, S, S] images, with values from 0 to 255, into named tensors.

    These are the [B, D] pooled `features`, all the head's `logits`, and each output's own under its name.
    """

    mean: Tensor
    std: Tensor
    part_rows: Tensor

    def __init__(self, spec: FrameSpec, vocabulary: Vocabulary, backbone: Any = None) -> None:
        super().__init__()
        self.spec = spec
        self.layout = Layout(vocabulary, spec.outputs)
        self.backbone: Any = backbone or create(spec.backbone, **spec.backbone_args)
        self.width: int = self.backbone.head_hidden_size
        self.head = nn.Linear(self.width, len(self.layout))
        shapes = grid_shapes(self.backbone, spec.image_size) if "boxes" in spec.outputs else []
        self.levels, self.locator = len(shapes), InstrumentHead(shapes, vocabulary) if shapes else None
        self.register_buffer("mean", 255 * torch.tensor(spec.mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(spec.std).view(3, 1, 1), persistent=False)
        rows = [self.layout.heads[part].start + vocabulary.part(part).of_triplet for part in vocabulary.parts]
        self.register_buffer("part_rows", torch.as_tensor(np.stack(rows)), persistent=False)

    def normalised(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std

    def trunk(self, normalised: Tensor) -> list[Tensor]:
        """Return the backbone's pooled features, followed by any feature maps that the instrument head reads."""
        if not self.levels:
            return [self.backbone(normalised)]
        last, grids = self.backbone.forward_intermediates(normalised, self.levels)
        return [self.backbone.forward_head(last), *grids]

    def forward(self, images: Tensor) -> Encoded:
        return self.heads(*self.trunk(self.normalised(images)))

    def heads(self, pooled: Tensor, *grids: Tensor) -> Encoded:
        encoded = {"features": pooled.float()} | (self.locator(list(grids)) if self.locator else {})
        logits = encoded["logits"] = self.classify(encoded["features"], encoded.get("local"))
        encoded |= {name: logits[:, rows] for name, rows in self.layout.heads.items()}
        if self.locator and not self.training:
            with torch.autocast(logits.device.type, enabled=False):
                encoded["boxes"] = self.locator.boxes(encoded, encoded[self.layout.vocabulary.parts[0]].sigmoid())
        return encoded

    def classify(self, features: Tensor, local: Tensor | None = None) -> Tensor:
        """Compute the logits from the pooled features and any features pooled under the instruments' maps."""
        # In bf16, logits would tie, and ties cost AP.
        with torch.autocast(features.device.type, enabled=False):
            offsets = self.locator.offsets(local) if self.locator and local is not None else None
            return self.compose(self.head(features), offsets)

    def compose(self, logits: Tensor, offsets: Tensor | None = None) -> Tensor:
        """Turn the linear head's outputs into the model's logits.

        With [B, instruments, parts' classes] offsets, an instrument is also judged by what is at its place, and a
        triplet has the verb and target of its own instrument.
        """
        triplets = self.part_rows.shape[1]
        parts = logits[:, self.part_rows]
        if offsets is not None:
            parts = parts + offsets[:, self.part_rows[0] - triplets, self.part_rows - triplets]
            own = (offsets[..., : offsets.shape[1]] * torch.eye(offsets.shape[1], device=logits.device)).sum(2)
            logits = logits + nn.functional.pad(own, (triplets, logits.shape[1] - triplets - own.shape[1]))
        if self.spec.residual is None:
            return logits
        log_product = nn.functional.logsigmoid(parts).sum(1).clamp(max=-1e-4)
        composed = log_product - torch.log1p(-log_product.exp()) + self.spec.residual * logits[:, :triplets]
        return torch.cat([composed, logits[:, triplets:]], dim=1)

    @torch.no_grad()
    def inherit(self, parent: "FrameModel") -> None:
        """Copy a trained model's backbone, its head's rows for the classes that both have, and any instrument head."""
        self.backbone.load_state_dict(parent.backbone.state_dict())
        own, other = self.spec.residual, parent.spec.residual
        # A triplet's row means another thing in a head that composes triplets from their parts.
        triplet_scale = 1.0 if own == other else other / own if own and other is not None else None
        sources = self.layout.rows_in(parent.layout).tolist()
        for index, ((group, _), source) in enumerate(zip(self.layout.rows, sources, strict=True)):
            if source >= 0 and (scale := triplet_scale if group == "triplet" else 1.0) is not None:
                self.head.weight[index] = scale * parent.head.weight[source]
                self.head.bias[index] = scale * parent.head.bias[source]
        if self.locator and parent.locator:
            first, skipped = len(self.layout.vocabulary), len(parent.layout.vocabulary)
            parts = enumerate(sources[first : first + self.locator.local_head.out_features])
            self.locator.inherit(parent.locator, {index: row - skipped for index, row in parts if row >= 0})
