"""What a model says about itself. The same card is stored in the model and beside its predictions."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator

from tercet.media.identity import PREFIX, Identity
from tercet.records import Record
from tercet.vocabulary import Vocabulary


def _readable(mark: str) -> str:
    return str(Identity.parse(mark)) if mark.startswith(PREFIX) else mark


Mark = Annotated[str, AfterValidator(_readable)]


class Card(Record):
    id: str = ""
    """A hash of the weights and of everything else in the model."""
    vocabulary: Vocabulary
    fps: float
    causal: bool = True
    """Whether a frame's scores depend on that frame and earlier ones only."""
    trained_on: list[Mark] = []
    """The marks of the training videos and their patients, which `seen.py` makes and reads. They are never names."""
    selected_on: list[Mark] = []
    """The marks of the videos, and their patients, that were used only to choose an epoch or a threshold."""
    pretrained_on: list[Mark] = []
    """The official ids of public operations that a foundation model saw, without labels."""
    licences: list[str] = []
    """The licences of any foundation models that the model started from."""
    training_frames: int | None = None
    class_frames: list[int] | None = None
    """The number of positive training frames of each class."""
    calibrated: bool = False
    """Whether the scores of an instrument's triplets add up to the probability that the instrument is present."""
    thresholds: list[float] | None = None
    instrument_thresholds: list[float] | None = None
    thresholds_from: Literal["validation videos", "out-of-fold scores", "each of its members"] = "validation videos"
    outputs: dict[str, tuple[str, ...]] = {}
    """The class names of each output that the model gives beside the triplets, such as phases and boxes."""
    caveat: str | None = None
    """A warning that is reported with every score of this model."""
    recipe: dict[str, Any] = {}
    choices: list[dict[str, Any]] = []
    """The epochs that were chosen for each member."""
