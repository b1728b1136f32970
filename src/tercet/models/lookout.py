"""A second look at pictures that may be from outside the body, by a small ImageNet classifier.

Colour and texture alone can take a face that fills the picture for tissue. ImageNet has no class for a face or for an
organ, but it sees clothes and furniture in the one, and shellfish and fruit in the other.
"""

from typing import Any

import numpy as np
import timm
import torch
from torch import nn

from tercet.console import say

_WEIGHTS = "mobilenetv3_small_100.lamb_in1k"
_LIKE_A_ROOM = (
    "academic gown, apron, backpack, bannister, canoe, digital watch, doormat, folding chair, jean, jersey, "
    "mortarboard, oscilloscope, plate rack, rocking chair, safe, space bar, spider web, Sussex spaniel, sweatshirt, "
    "swing, thatch, umbrella, web site, zebra"
)
_LIKE_A_BODY = (
    "axolotl, buckeye, caldron, chambered nautilus, conch, dough, electric ray, fiddler crab, fig, great white shark, "
    "hermit crab, hourglass, isopod, jellyfish, Mexican hairless, mud turtle, plastic bag, pomegranate, "
    "potter's wheel, rock crab, snail, thunder snake, tick, whiptail"
)
_POINTS_PER_LOGIT, _OFFSET = 2.0, 2.0


class Lookout(nn.Module):
    """A classifier that turns a [96, 128, 3] uint8 thumbnail into points to add to the score of `media.outside`.

    It runs on the CPU, and on few frames.
    """

    def __init__(self, architecture: str) -> None:
        super().__init__()
        self.architecture = architecture
        self.classifier: Any = timm.create_model(architecture, num_classes=1)
        self.eval().requires_grad_(False)

    def forward(self, thumbnail: np.ndarray) -> float:
        image = nn.functional.interpolate(
            torch.tensor(thumbnail).permute(2, 0, 1)[None] / 255, (144, 192), mode="bilinear"
        )
        mean = torch.tensor(timm.data.IMAGENET_DEFAULT_MEAN).view(3, 1, 1)
        return float(self.classifier((image - mean) / 0.226))


def new_lookout() -> Lookout | None:
    """Build a lookout by merging the pretrained classifier's 1,000 outputs. Return None if the download fails."""
    with torch.random.fork_rng([]):
        try:
            weights = timm.create_model(_WEIGHTS, pretrained=True).state_dict()
        except Exception as error:  # timm and the hub's client each raise their own kinds.
            say(
                f"Could not download {_WEIGHTS} ({type(error).__name__}). Without it, this model finds footage from "
                "outside the body by colour and texture alone, and misses more faces."
            )
            return None
        lookout = Lookout(_WEIGHTS.split(".")[0])
    names = [each.split(",")[0] for each in timm.data.ImageNetInfo().label_descriptions()]
    room, body = ([names.index(name) for name in listed.split(", ")] for listed in (_LIKE_A_ROOM, _LIKE_A_BODY))
    for key in ("classifier.weight", "classifier.bias"):
        weights[key] = _POINTS_PER_LOGIT * (weights[key][room].mean(0) - weights[key][body].mean(0))[None]
    weights["classifier.bias"] += _OFFSET
    lookout.classifier.load_state_dict(weights)
    return lookout
