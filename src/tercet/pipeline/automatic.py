"""The rules that choose the settings that a recipe leaves at `auto`. None of them depends on the hardware."""

from typing import Literal

import numpy as np

from tercet.models.backbone import Traits

Start = Literal["random", "backbone", "model"]
"""What training starts from: random weights, a pretrained backbone, or a Tercet model with its head."""

_EPOCHS = 12
_FRAMES_SEEN = 5_000, 1_000_000
"""The fewest and the most frames that a whole run should train on, counted over all its epochs."""
_MOST_EPOCHS = 50
_SMALL, _LARGE = 2_000, 20_000
"""The training frames in a small dataset (a few clips) and in a large one (ten whole operations)."""
_HEAD_RATE = 3e-3


def choose(frames: int, start: Start, backbone: Traits, own_share: float = 1.0) -> dict[str, float | None]:
    """Choose a value for each setting that can be `auto`.

    `frames` is the main dataset's number of training frames, and `own_share` is its share of each batch.
    """
    largeness = float(np.interp(np.log(frames), np.log([_SMALL, _LARGE]), [0, 1]))
    # Batch normalisation undoes the scale of the weights before it, so they bear a far higher rate.
    rate = _HEAD_RATE if backbone.batch_norm else 4e-4
    return {
        "epochs": int(np.clip(round(own_share * np.clip(_EPOCHS * frames, *_FRAMES_SEEN) / frames), 1, _MOST_EPOCHS)),
        "batch_size": 16 * 2 ** round(2 * largeness),
        "freeze": 0.0 if start == "random" else round(0.55 * (1 - largeness), 2),
        "drop_path": 0.1 if backbone.drop_path and not backbone.batch_norm and start != "random" else 0.0,
        "residual": round(0.1 + 0.9 * largeness, 2),
        # A new head would throw away what a parent model knows of the classes that are rare here.
        "head_prior": 0.7 if frames < _LARGE and start != "model" else None,
        "optimizer.lr": rate,
        "optimizer.head_lr": round(_HEAD_RATE / rate, 2),
    }
