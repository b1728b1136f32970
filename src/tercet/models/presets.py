"""Surgical foundation models, by the names that `backbone` takes. Each entry follows its project's own loader."""

from dataclasses import dataclass, field
from typing import Any

from tercet.data.official import CHOLEC80_IDS, ESAD_IDS

Colour = tuple[float, float, float]


@dataclass(frozen=True)
class Preset:
    architecture: str
    file: str
    """The weights file on the Hugging Face hub, as OWNER/NAME/FILE."""
    licence: str
    datasets: str
    """A description of the data that the weights were pre-trained on."""
    seen: tuple[str, ...] = ()
    """The official ids of the pre-training videos. All of a dataset's count, unless the authors name those left out."""
    mean: Colour = (0.485, 0.456, 0.406)
    std: Colour = (0.229, 0.224, 0.225)
    arguments: dict[str, Any] = field(default_factory=dict)


_SURGENET = "CC BY-NC-SA", "76 of Cholec80's operations, ESAD and other surgical video", (*CHOLEC80_IDS, *ESAD_IDS)
PRESETS = {
    "lemonfm": Preset("convnext_large", "visurg/LemonFM/lemonfm.pth", "Apache-2.0", "surgical video from YouTube"),
    "surgenet-dino": Preset(
        "vit_base_patch14_dinov2", "rlpddejong/SurgeNetXL_DINOv1-v3/DINOv2_ViTb14_size336_SurgeNetXL.pth", *_SURGENET
    ),
    "surgenet-xl": Preset(
        "caformer_s18",
        "TimJaspersTue/SurgeNetModels/SurgeNetXL_checkpoint_epoch0050_teacher.pth",
        *_SURGENET,
        arguments={"plain_relu": True},
    ),
    "endovit": Preset(
        "vit_base_patch16_224",
        "egeozsoy/EndoViT/pytorch_model.bin",
        "none stated in its code's repository",
        "Cholec80, ESAD and seven other endoscopic datasets",
        (*CHOLEC80_IDS, *ESAD_IDS),
        mean=(0.3464, 0.2280, 0.2228),
        std=(0.2520, 0.2128, 0.2093),
    ),
}
