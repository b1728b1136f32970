"""Finding a backbone's weights in someone's checkpoint, however they are nested, prefixed or named."""

import re
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tercet.errors import TercetError, listing

Weights = dict[str, Tensor]
_DEEPEST_PREFIX = 4
_DERIVED = ("relative_position_index", "relative_coords_table", "attn_mask")
"""Buffers that some checkpoints hold, but that timm's backbones compute for themselves."""
_AVERAGED = re.compile(r"teacher|(?<![a-z])ema(?![a-z])")
"""Matches the prefix of a running average (EMA or teacher), which is preferred among a file's networks."""


def _stage(match: re.Match[str]) -> int:
    """Return the stage of a torchvision layer, whose index also counts the stem and the downsampling layers."""
    return int(match[1]) // 2


_FROM_TORCHVISION: dict[str, list[tuple[str, Any]]] = {
    # Each is known by one of its keys: ConvNeXt, Swin and ViT. ResNets have timm's names already.
    "features.1.0.layer_scale": [
        (r"^features\.0\.", "stem."),
        (r"^features\.([246])\.", lambda match: f"stages.{_stage(match)}.downsample."),
        (r"^features\.([1357])\.", lambda match: f"stages.{_stage(match)}.blocks."),
        (
            r"block\.([0235])\.",
            lambda match: {"0": "conv_dw.", "2": "norm.", "3": "mlp.fc1.", "5": "mlp.fc2."}[match[1]],
        ),
        (r"layer_scale$", "gamma"),
        (r"^classifier\.0\.", "head.norm."),
    ],
    "features.1.0.attn.relative_position_bias_table": [
        (r"^features\.0\.0\.", "patch_embed.proj."),
        (r"^features\.0\.2\.", "patch_embed.norm."),
        # As in the authors' release, which timm's filter expects: a step down ends the stage before it.
        (r"^features\.([246])\.", lambda match: f"layers.{_stage(match) - 1}.downsample."),
        (r"^features\.([1357])\.", lambda match: f"layers.{_stage(match)}.blocks."),
        (r"mlp\.0\.", "mlp.fc1."),
        (r"mlp\.3\.", "mlp.fc2."),
    ],
    "class_token": [
        (r"^class_token", "cls_token"),
        (r"^conv_proj\.", "patch_embed.proj."),
        (r"^encoder\.pos_embedding", "pos_embed"),
        (r"^encoder\.layers\.encoder_layer_", "blocks."),
        (r"^encoder\.ln\.", "norm."),
        (r"\.ln_", ".norm"),
        (r"self_attention\.in_proj_", "attn.qkv."),
        (r"self_attention\.out_proj", "attn.proj"),
        (r"mlp\.(0|linear_1)\.", "mlp.fc1."),
        (r"mlp\.(3|linear_2)\.", "mlp.fc2."),
    ],
}


class _Fit(NamedTuple):
    fitting: Weights
    missing: list[str]
    extra: list[str]
    """The tensors that the backbone has no place for, which show that the weights are a larger network's."""


def _flat(content: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    for key, value in content.items():
        if isinstance(value, Tensor):
            yield f"{prefix}{key}", value
        elif isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")


def _in_timms_names(found: Weights, backbone: Any) -> Weights:
    for pattern, replacement in next((rules for key, rules in _FROM_TORCHVISION.items() if key in found), []):
        found = {re.sub(pattern, replacement, name): each for name, each in found.items()}
    # timm's filter for the architecture renames older keys, and fits position grids to the image size.
    if adapt := getattr(sys.modules[type(backbone).__module__], "checkpoint_filter_fn", None):
        for attempt in (found, {name: each for name, each in found.items() if not name.startswith("head.")}):
            with suppress(Exception):  # It fails, in many ways, on weights that the count then refuses.
                return adapt(dict(attempt), backbone)
    return found


def _fit(found: Weights, backbone: Any) -> _Fit:
    found, own = _in_timms_names(found, backbone), backbone.state_dict()
    shapes = {name: each.squeeze().shape for name, each in found.items()}
    fitting = {
        name: found[name].reshape(each.shape) for name, each in own.items() if shapes.get(name) == each.squeeze().shape
    }
    bodies = {name.split(".")[0] for name in own if not name.startswith("head")}
    extra = [name for name in found if name not in own and name.split(".")[0] in bodies]
    return _Fit(
        fitting,
        [name for name in own if name not in fitting and not name.endswith("num_batches_tracked")],
        [name for name in extra if not name.endswith(_DERIVED)],
    )


def load_whole(backbone: Any, content: Mapping[Any, Any], origin: str, architecture: str) -> None:
    """Load every tensor that the backbone has, from the one place in a checkpoint that has them all."""
    found = dict(_flat(content))
    needed = sum(not name.endswith("num_batches_tracked") for name in backbone.state_dict())
    splits = (name.split(".")[:-1] for name in found)
    sizes = Counter(
        ".".join([*words[:depth], ""]) for words in splits for depth in range(min(len(words), _DEEPEST_PREFIX) + 1)
    )
    fits = {
        prefix: _fit(
            {name.removeprefix(prefix): each for name, each in found.items() if name.startswith(prefix)}, backbone
        )
        for prefix in dict.fromkeys(["", *(prefix for prefix, size in sizes.items() if 2 * size >= needed)])
    }
    whole = {prefix: fit.fitting for prefix, fit in fits.items() if not fit.missing and not fit.extra}
    if not whole:
        _, missing, extra = min(fits.values(), key=lambda fit: len(fit.missing))
        cause = (
            f"It lacks {listing(missing, 2)} in the right shape; its own keys begin {listing(found, 2)}."
            if missing
            else f"But it has {len(extra)} more, such as {extra[0]}, so it is of a larger network."
        )
        raise TercetError(
            f"{origin}: {needed - len(missing)} of the {needed} tensors of {architecture} fit. {cause} "
            "Set `backbone` to the file's architecture."
        )
    chosen, *others = [each for prefix, each in whole.items() if _AVERAGED.search(prefix)] or whole.values()
    if not all(tensor.isfinite().all() for tensor in chosen.values()):
        raise TercetError(f"{origin}: holds NaN or infinite weights. Copy or download it again.")
    if any(not torch.equal(tensor, other.get(name, tensor)) for other in others for name, tensor in chosen.items()):
        places = listing(prefix[:-1] for prefix in whole)
        raise TercetError(f"{origin}: holds more than one {architecture}, under {places}. Save the one to use.")
    backbone.load_state_dict(backbone.state_dict() | chosen)
