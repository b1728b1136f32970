"""The typed content of Tercet's own JSON files."""

from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from tercet.errors import TercetError
from tercet.files import read_versioned


class Record(BaseModel):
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
