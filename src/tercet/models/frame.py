"""The frame model: a timm backbone, with linear heads for the triplets and their parts."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tercet.models.backbone import create
from tercet.models.spec import FrameSpec
from tercet.vocabulary import Vocabulary, class_key


class Outputs:
    """The order of a model's logits: triplets, then each part's classes, then phases."""

    def __init__(self, vocabulary: Vocabulary, phases: tuple[str, ...] = ()) -> None:
        groups = {"triplet": vocabulary.names} | {part: vocabulary.part(part).names for part in vocabulary.parts}
        groups |= {"phase": phases} if phases else {}
        self.vocabulary = vocabulary
        self.rows = [(group, name) for group, names in groups.items() for name in names]
        self.heads: dict[str, slice] = {}
        start = 0
        for group, names in groups.items():
            self.heads[group] = slice(start, start := start + len(names))

    def __len__(self) -> int:
        return len(self.rows)


class FrameModel(nn.Module):
    """[B, 3, S, S] images with values from 0 to 255 → [B, D] pooled features → [B, outputs] logits."""

    mean: Tensor
    std: Tensor
    part_rows: Tensor

    def __init__(self, spec: FrameSpec, vocabulary: Vocabulary, backbone: Any = None) -> None:
        super().__init__()
        self.spec = spec
        self.outputs = Outputs(vocabulary, spec.phases)
        self.backbone: Any = backbone or create(spec.backbone, **spec.backbone_args)
        self.width: int = self.backbone.head_hidden_size
        self.head = nn.Linear(self.width, len(self.outputs))
        self.register_buffer("mean", 255 * torch.tensor(spec.mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(spec.std).view(3, 1, 1), persistent=False)
        rows = [self.outputs.heads[part].start + vocabulary.part(part).of_triplet for part in vocabulary.parts]
        self.register_buffer("part_rows", torch.as_tensor(np.stack(rows)), persistent=False)

    def normalised(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        features = self.backbone(self.normalised(images)).float()
        return features, self.classify(features)

    def classify(self, features: Tensor) -> Tensor:
        # In bf16, logits would tie, and ties cost AP.
        with torch.autocast(features.device.type, enabled=False):
            logits = self.head(features)
        return self.compose(logits)

    def compose(self, logits: Tensor) -> Tensor:
        """The head's outputs → the model's logits."""
        if self.spec.residual is None:
            return logits
        triplets = self.part_rows.shape[1]
        log_product = nn.functional.logsigmoid(logits)[:, self.part_rows].sum(1).clamp(max=-1e-4)
        composed = log_product - torch.log1p(-log_product.exp()) + self.spec.residual * logits[:, :triplets]
        return torch.cat([composed, logits[:, triplets:]], dim=1)

    @torch.no_grad()
    def inherit(self, parent: "FrameModel") -> None:
        """Take a trained model's backbone, and its head's rows for the classes that both have."""
        self.backbone.load_state_dict(parent.backbone.state_dict())
        theirs = {(group, class_key(name)): index for index, (group, name) in enumerate(parent.outputs.rows)}
        own, other = self.spec.residual, parent.spec.residual
        # A triplet's row means another thing in a head that composes triplets from their parts.
        triplet_scale = 1.0 if own == other else other / own if own and other is not None else None
        for index, row in enumerate((group, class_key(name)) for group, name in self.outputs.rows):
            if row in theirs and (scale := triplet_scale if row[0] == "triplet" else 1.0) is not None:
                self.head.weight[index] = scale * parent.head.weight[theirs[row]]
                self.head.bias[index] = scale * parent.head.bias[theirs[row]]

    def activation_map(self, image: Tensor, triplet: int) -> Tensor:
        """[3, S, S] → [h, w]: each place's share of a triplet's logit.

        Gradient × activation, which for average pooling and a linear head is the class activation map.
        """
        with torch.no_grad():
            grid = self.backbone.forward_features(self.normalised(image[None]))
        with torch.enable_grad():
            logits = self.classify(self.backbone.forward_head(grid.requires_grad_(), pre_logits=True).float())
            shares = (torch.autograd.grad(logits[0, triplet], grid)[0] * grid).detach()[0]
        if shares.ndim == 2:
            tokens = shares[getattr(self.backbone, "num_prefix_tokens", 0) :].sum(-1)
            return tokens.view(round(len(tokens) ** 0.5), -1)
        return shares.sum(-1 if getattr(self.backbone, "output_fmt", "NCHW") == "NHWC" else 0)
