"""The content of `model.json`: everything needed to rebuild a model's networks."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, model_validator

from tercet.predictions.card import Card
from tercet.records import Record

GIVEN_FEATURES = "features"
"""The backbone name of a model that reads a user's own features instead of pictures."""
_Architecture = Annotated[str, Field(pattern=r"^\w+$")]
"""A bare architecture name. timm would take a name with a colon for something to download or read from disk."""


def _only_shapes(arguments: dict[str, Any]) -> dict[str, Any]:
    """Refuse backbone arguments that would make timm fetch or unpickle a file that an untrusted model names."""
    if loading := [key for key in arguments if re.match("pretrained|checkpoint|cache|kwargs", key)]:
        raise ValueError(f"a model's backbone may not have the argument {loading[0]}")
    return arguments


class FrameSpec(Record):
    backbone: _Architecture
    """An architecture in timm's registry, or `GIVEN_FEATURES`."""
    backbone_args: Annotated[dict[str, Any], AfterValidator(_only_shapes)] = {}
    image_size: int = Field(ge=1, le=4096)
    antialias: bool = True
    """Whether resizing antialiases. It is false for weights that were trained on OpenCV's plain bilinear resize."""
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    outputs: dict[str, tuple[str, ...]] = {}
    """The classes of each output beside the triplets and their parts."""
    residual: float | None = None
    """If set, a triplet's logit is the logit of the product of its parts' probabilities, plus this × its own logit."""

    @model_validator(mode="before")
    @classmethod
    def _from_version_2(cls, values: Any) -> Any:
        if isinstance(values, dict) and "phases" in values:
            values = dict(values)
            values["outputs"] = {"phase": phases} if (phases := values.pop("phases")) else {}
        return values

    @property
    def takes_any_size(self) -> bool:
        """Whether the backbone also runs on pictures of another size, as convolutional networks do."""
        return "img_size" not in self.backbone_args

    @property
    def resizing(self) -> tuple[int, bool]:
        """The image size and antialiasing flag, as `resize` takes them."""
        return self.image_size, self.antialias


class TcnSpec(Record):
    kind: Literal["tcn"] = "tcn"
    causal: bool = False
    stages: int = Field(4, ge=1, le=16)
    layers: int = Field(12, ge=1, le=16)
    width: int = Field(512, ge=1, le=8192)
    dropout: float = Field(0.5, ge=0, lt=1)


class DecoderSpec(Record):
    kind: Literal["decoder"] = "decoder"
    windows: tuple[Annotated[int, Field(ge=2, le=512)], ...] = Field((4, 6, 9), min_length=1)
    layers: int = Field(3, ge=1, le=48)
    heads: int = Field(4, ge=1)
    dropout: float = Field(0.1, ge=0, lt=1)

    @property
    def causal(self) -> bool:
        return True


class CustomSpec(Record):
    """The spec of a user's own `WindowModel`."""

    kind: Literal["custom"] = "custom"
    name: str
    """The class's bare name, for messages. Nothing is imported by it."""
    window: int
    options: dict[str, Any] = {}

    @property
    def causal(self) -> bool:
        return True


class SmoothingSpec(Record):
    seconds: float = Field(8.0, gt=0, le=60)
    """The time constant, in seconds: an earlier frame's weight falls by a factor of e in this time."""
    limit: float = Field(3.0, gt=0)
    """The most that smoothing can move a logit."""


TemporalSpec = Annotated[TcnSpec | DecoderSpec | CustomSpec, Field(discriminator="kind")]


class MemberSpec(Record):
    frame: FrameSpec
    temporal: TemporalSpec | None = None
    smoothing: SmoothingSpec | None = None
    """The smoothing of the frame model's logits. Only a member without a temporal model has it."""
    calibrated: bool = False
    """Whether the probabilities are calibrated. Only a member without a temporal model can be calibrated."""
    phases: tuple[str, ...] = ()
    """The phases that the member tracks, from the instruments it sees and any phase logits of its frame model."""
    weight: float = 1.0
    """The member's weight in the ensemble, relative to the other members'."""

    @property
    def outputs(self) -> dict[str, tuple[str, ...]]:
        """The classes of each output beside the triplets. Phases count only if tracked, not if merely learned."""
        learned = {name: classes for name, classes in self.frame.outputs.items() if name != "phase"}
        return ({"phase": self.phases} if self.phases else {}) | learned


class ModelSpec(Record):
    format: str = "tercet-model"
    version: int = 3
    card: Card
    members: list[MemberSpec] = Field(min_length=1)
    average: Literal["probabilities", "logits"] = "probabilities"
    lookout: _Architecture | None = None
    """The architecture that takes a second look at frames that may be from outside the body."""
