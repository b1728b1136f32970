"""Activation maps, which show where in a picture a frame model sees a triplet."""

import torch
from torch import Tensor

from tercet.models.frame import FrameModel


def activation_map(model: FrameModel, image: Tensor, triplet: int) -> Tensor:
    """Return a triplet's [h, w] activation map for a [3, S, S] image.

    With an instrument head, this is the map of the triplet's instrument. Otherwise it is each cell's share of the
    triplet's logit: gradient × activation, which for average pooling and a linear head is the class activation map.

    That share is gradient × activation, which for average pooling and a linear head is the class activation map.
    """
    backbone, vocabulary = model.backbone, model.layout.vocabulary
    with torch.no_grad():
        if model.locator:
            instrument = vocabulary.part(vocabulary.parts[0]).of_triplet[triplet]
            return model(image[None])["maps"][0, instrument].sigmoid().view(model.locator.size)
        grid = backbone.forward_features(model.normalised(image[None]))
    with torch.enable_grad():
        logits = model.classify(backbone.forward_head(grid.requires_grad_(), pre_logits=True).float())
        shares = (torch.autograd.grad(logits[0, triplet], grid)[0] * grid).detach()[0]
    if shares.ndim == 2:
        tokens = shares[getattr(backbone, "num_prefix_tokens", 0) :].sum(-1)
        return tokens.view(round(len(tokens) ** 0.5), -1)
    return shares.sum(-1 if getattr(backbone, "output_fmt", "NCHW") == "NHWC" else 0)
