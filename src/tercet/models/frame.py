"""The frame model: a timm backbone, with linear heads for the triplets and their parts."""

import re
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from torch import Tensor, nn

from tercet.errors import TercetError, suggestion
from tercet.models.spec import FrameSpec
from tercet.vocabulary import Vocabulary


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
        self.backbone: Any = backbone or _create(spec.backbone, **spec.backbone_args)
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
        theirs = {row: index for index, row in enumerate(parent.outputs.rows)}
        own, other = self.spec.residual, parent.spec.residual
        # A triplet's row means another thing in a head that composes triplets from their parts.
        triplet_scale = 1.0 if own == other else other / own if own and other is not None else None
        for index, row in enumerate(self.outputs.rows):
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
            logits = self.classify(self.backbone.forward_head(grid.requires_grad_(), pre_logits=True))
            shares = (torch.autograd.grad(logits[0, triplet], grid)[0] * grid).detach()[0]
        if shares.ndim == 2:
            tokens = shares[getattr(self.backbone, "num_prefix_tokens", 0) :].sum(-1)
            return tokens.view(round(len(tokens) ** 0.5), -1)
        return shares.sum(-1 if getattr(self.backbone, "output_fmt", "NCHW") == "NHWC" else 0)


def _create(name: str, **arguments: Any) -> Any:
    backbone: Any = timm.create_model(name, num_classes=0, **arguments)
    if getattr(backbone, "global_pool", None) == "token":
        backbone.global_pool = "avg"  # Heads read the patches, so that a class has an activation map.
    return backbone


def _describe(name: str) -> tuple[str, str, dict[str, Any], dict[str, Any]]:
    """A backbone's name for timm, its architecture, its weights' configuration, and its arguments."""
    name = re.sub(r"^(hf[-_]hub:)?timm/", "", name)
    if "/" in name:
        repository = re.sub(r"^hf[-_]hub:", "", name)
        try:
            config, architecture, arguments = timm.models.load_model_config_from_hf(repository)
        except Exception as error:  # The hub's client raises many kinds.
            raise TercetError(
                f"Could not read the timm model '{repository}' from the hub ({type(error).__name__}). "
                "For a local file, name the architecture in `backbone` and the file in `weights`."
            ) from error
        return f"hf-hub:{repository}", architecture, config, arguments
    if not timm.is_model(name):
        raise TercetError(f"timm has no backbone '{name}'. {suggestion(name.split('.')[0], timm.list_models())}")
    try:
        found = timm.models.get_pretrained_cfg(name)
    except RuntimeError:
        known = timm.list_pretrained(name.split(".")[0] + ".*")
        raise TercetError(f"timm has no weights named '{name}'. {suggestion(name, known)}") from None
    return name, name.split(".")[0], found.to_dict() if found else {}, {}


def frame_spec(backbone: str, image_size: int, phases: tuple[str, ...] = ()) -> FrameSpec:
    """Preprocessing comes from the weights' own configuration."""
    _, architecture, config, arguments = _describe(backbone)
    arguments = {key: value for key, value in arguments.items() if key != "num_classes"}
    return FrameSpec(
        backbone=architecture,
        backbone_args=arguments | ({"img_size": image_size} if config.get("fixed_input_size") else {}),
        image_size=image_size,
        mean=config.get("mean", timm.data.IMAGENET_DEFAULT_MEAN),
        std=config.get("std", timm.data.IMAGENET_DEFAULT_STD),
        phases=phases,
    )


@cache
def has_batch_norm(backbone: str) -> bool:
    _, architecture, _, arguments = _describe(backbone)
    with torch.random.fork_rng([]):
        layers = timm.create_model(architecture, **arguments).modules()
    return any(isinstance(layer, nn.BatchNorm2d) for layer in layers)


def freeze_first(backbone: Any, share: float) -> None:
    """Stop this share of a backbone's blocks, from the input on, from learning. Their backward pass is then skipped."""
    blocks = timm.models.group_parameters(backbone, backbone.group_matcher(coarse=False)) if share else {}
    for _, names in sorted(blocks.items())[: round(share * len(blocks))]:
        for name in names:
            backbone.get_parameter(name).requires_grad_(False)


def new_backbone(name: str, spec: FrameSpec, weights: str, drop_path: float) -> nn.Module:
    """A backbone to train. `weights` is "pretrained", "none", or the path of a file."""
    arguments = spec.backbone_args | ({"drop_path_rate": drop_path} if drop_path else {})
    if weights not in ("pretrained", "none"):
        # A custom loader would be for the hub's file; this one is a plain state dict.
        arguments |= {"pretrained_cfg_overlay": {"file": str(Path(weights)), "custom_load": False}}
    try:
        return _create(_describe(name)[0], pretrained=weights != "none", **arguments)
    except Exception as error:  # timm, torch and the hub's client each raise their own kinds.
        reason = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
        raise TercetError(
            f"Could not make the backbone '{name}' at {spec.image_size} px with weights={weights} ({reason}). "
            "Without a network, give a weights file of this architecture: --set weights=FILE."
        ) from error
