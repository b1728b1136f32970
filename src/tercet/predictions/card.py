"""What a model says about itself. The same card is stored in the model and beside its predictions."""

from typing import Annotated, Any

from pydantic import AfterValidator

from tercet.media.identity import PREFIX, Identity
from tercet.outputs.base import Learned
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
    training_frames: int | None = None
    class_frames: list[int] | None = None
    """Positive training frames per class."""
    thresholds: list[float] | None = None
    outputs: dict[str, Learned] = {}
    """What it gives beside the triplets, such as phases and boxes."""
    caveat: str | None = None
    """Said with every score of this model."""
    recipe: dict[str, Any] = {}
    choices: list[dict[str, Any]] = []
    """The epochs that were chosen for each member."""
