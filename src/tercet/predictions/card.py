"""What a model says about itself. The same card is stored in the model and beside its predictions."""

from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError

from tercet.errors import TercetError
from tercet.files import read_versioned
from tercet.media.identity import PREFIX, Identity
from tercet.vocabulary import Vocabulary


class Record(BaseModel):
    """Typed content of one of Tercet's own JSON files."""

    model_config = ConfigDict(extra="forbid")


R = TypeVar("R", bound=Record)


def read_record(path: Path, kind: type[R]) -> R:
    """Read a file whose record has `format` and `version` fields."""
    content = read_versioned(path, kind.model_fields["format"].default, kind.model_fields["version"].default)
    try:
        return kind.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise TercetError(f"{path}: is damaged at '{where}' ({first['msg']}). Restore it from a copy.") from None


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
    caveat: str | None = None
    """Said with every score of this model."""
    recipe: dict[str, Any] = {}
    choices: list[dict[str, Any]] = []
    """The epochs that were chosen for each member."""
