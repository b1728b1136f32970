"""Finding a timm backbone by name, and loading weights that cover all of its tensors."""

import inspect
import re
from collections import defaultdict
from functools import cache
from typing import Any, NamedTuple

import huggingface_hub
import timm
import torch
from torch import nn

from tercet.errors import TercetError, suggestion
from tercet.models.checkpoints import load_whole
from tercet.models.presets import PRESETS
from tercet.models.spec import GIVEN_FEATURES, FrameSpec

_FINE_ENOUGH = 12
"""The fewest cells along a feature map's side that are enough to place a box on it."""
HUB = "hf-hub:"


class Traits(NamedTuple):
    batch_norm: bool
    grids: bool
    """Whether the backbone gives the feature maps that an instrument head reads. Nearly all of timm's do."""
    drop_path: bool
    parameters: int = 0
    width: int = 0


class Standardised(nn.Module):
    """A stand-in backbone that standardises a user's own features to mean 0 and standard deviation 1."""

    mean: torch.Tensor
    deviation: torch.Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.head_hidden_size = width
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("deviation", torch.ones(width))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return (features - self.mean) / self.deviation


def create(name: str, plain_relu: bool = False, **arguments: Any) -> Any:
    """Create a backbone without a classifier. `plain_relu` replaces a MetaFormer's StarReLU with ReLU."""
    if name == GIVEN_FEATURES:
        return Standardised(**arguments)
    backbone: Any = timm.create_model(name, num_classes=0, **arguments)
    for path, module in list(backbone.named_modules()) if plain_relu else []:
        if isinstance(module, timm.models.metaformer.StarReLU):
            backbone.set_submodule(path, nn.ReLU())
    if getattr(backbone, "global_pool", None) == "token":
        backbone.global_pool = "avg"  # Heads read the patches, so that a class has an activation map.
    return backbone


def _describe(name: str) -> tuple[str, str, dict[str, Any], dict[str, Any]]:
    """Return a backbone's name for timm, its architecture, its weights' configuration and its arguments."""
    if preset := PRESETS.get(name):
        config = _describe(preset.architecture)[2] | {"mean": preset.mean, "std": preset.std}
        return preset.architecture, preset.architecture, config, preset.arguments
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
        return HUB + repository, architecture, config, arguments
    if not timm.is_model(name):
        raise TercetError(
            f"timm has no backbone '{name}'. {suggestion(name.split('.')[0], [*PRESETS, *timm.list_models()])}"
        )
    try:
        found = timm.models.get_pretrained_cfg(name)
    except RuntimeError:
        known = timm.list_pretrained(name.split(".")[0] + ".*")
        raise TercetError(f"timm has no weights named '{name}'. {suggestion(name, known)}") from None
    return name, name.split(".")[0], found.to_dict() if found else {}, {}


def frame_spec(backbone: str, image_size: int) -> FrameSpec:
    """Return a frame model's spec, taking the preprocessing from the configuration of the backbone's weights."""
    _, architecture, config, arguments = _describe(backbone)
    arguments = {key: value for key, value in arguments.items() if key != "num_classes"}
    return FrameSpec(
        backbone=architecture,
        backbone_args=arguments | ({"img_size": image_size} if config.get("fixed_input_size") else {}),
        image_size=image_size,
        mean=config.get("mean", timm.data.IMAGENET_DEFAULT_MEAN),
        std=config.get("std", timm.data.IMAGENET_DEFAULT_STD),
    )


@cache
def traits(backbone: str) -> Traits:
    _, architecture, _, arguments = _describe(backbone)
    with torch.random.fork_rng([]):
        model = create(architecture, **{key: value for key, value in arguments.items() if key != "num_classes"})
    return Traits(
        any(isinstance(each, nn.BatchNorm2d) for each in model.modules()),
        hasattr(model, "forward_intermediates"),
        "drop_path_rate" in inspect.signature(type(model)).parameters,
        sum(each.numel() for each in model.parameters()),
        model.head_hidden_size,
    )


@torch.no_grad()
def grid_shapes(backbone: Any, image_size: int) -> list[torch.Size]:
    """Return the shapes of a backbone's last two feature maps, or last three if two are too coarse for boxes."""
    training, blank = backbone.training, torch.zeros(1, 3, image_size, image_size)
    shapes = [grid.shape[1:] for grid in backbone.eval().forward_intermediates(blank)[1]]
    backbone.train(training)
    return shapes[-2:] if shapes[-2:][0][1] >= _FINE_ENOUGH else shapes[-3:]


def _blocks(backbone: Any) -> list[list[str]]:
    """Return the names of a backbone's parameters, grouped by block, starting at the input."""
    if hasattr(backbone, "group_matcher"):
        groups = timm.models.group_parameters(backbone, backbone.group_matcher(coarse=False))
        return [names for _, names in sorted(groups.items())]
    by_prefix = defaultdict(list)
    for name, _ in backbone.named_parameters():  # As in "stages.2.blocks.5", or else "stem".
        by_prefix[match[0] if (match := re.match(r"(.*?\.\d+\.){1,2}", name)) else name.split(".")[0]].append(name)
    return list(by_prefix.values())


def freeze_first(backbone: Any, share: float) -> None:
    """Freeze this share of a backbone's blocks, starting at the input. Their backward pass is then skipped."""
    blocks = _blocks(backbone) if share else []
    for names in blocks[: round(share * len(blocks))]:
        for name in names:
            backbone.get_parameter(name).requires_grad_(False)


def new_backbone(name: str, spec: FrameSpec, weights: str, drop_path: float) -> nn.Module:
    """Create a backbone to train. `weights` is "pretrained", "none", a file's path, or hf-hub:OWNER/NAME/FILE."""
    arguments: dict[str, Any] = spec.backbone_args | ({"drop_path_rate": drop_path} if drop_path else {})
    timm_name = _describe(name)[0]
    if weights == "pretrained" and name in PRESETS:
        weights = HUB + PRESETS[name].file
    # timm keeps its own weights in step with its code. It would load anyone else's however little of them fits.
    trusted = weights == "pretrained" and not timm_name.startswith(HUB)
    try:
        backbone = create(timm_name, pretrained=trusted, **arguments)
        if trusted or weights == "none":
            return backbone
        if weights == "pretrained":
            found = timm.models.load_state_dict_from_hf(timm_name.removeprefix(HUB), weights_only=True)
        else:
            found = timm.models.load_state_dict(_file(weights))
    except Exception as error:  # timm, torch and the hub's client each raise their own kinds.
        reason = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
        raise TercetError(
            f"Could not make the backbone '{name}' at {spec.image_size} px with weights={weights} ({reason}). "
            "Without a network, give a weights file of this architecture: --set weights=FILE."
        ) from error
    load_whole(backbone, found, name if weights == "pretrained" else weights, spec.backbone)
    return backbone


def is_local(weights: str) -> bool:
    return weights not in ("pretrained", "none") and not re.fullmatch(f"{HUB}[^/]+/[^/]+/.+", weights)


def _file(weights: str) -> str:
    if is_local(weights):
        return weights
    owner, name, file = weights.removeprefix(HUB).split("/", 2)
    return huggingface_hub.hf_hub_download(f"{owner}/{name}", file)
