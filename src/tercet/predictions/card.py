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
    """Marks of videos and patients, which `seen.py` makes and reads. Never names."""
    selected_on: list[Mark] = []
    """The same for videos that only chose an epoch or a threshold."""
    pretrained_on: list[Mark] = []
    """The official ids of public operations that a foundation model saw, without labels."""
    licences: list[str] = []
    """Of any foundation models that it started from."""
    training_frames: int | None = None
    class_frames: list[int] | None = None
    """Positive training frames per class."""
    calibrated: bool = False
    """Whether an instrument's triplets' scores add up to the chance that it is there."""
    thresholds: list[float] | None = None
    instrument_thresholds: list[float] | None = None
    thresholds_from: Literal["validation videos", "out-of-fold scores", "each of its members"] = "validation videos"
    outputs: dict[str, tuple[str, ...]] = {}
    """The classes of what it gives beside the triplets, such as phases and boxes."""
    caveat: str | None = None
    """Said with every score of this model."""
    recipe: dict[str, Any] = {}
    choices: list[dict[str, Any]] = []
    """The epochs that were chosen for each member."""
