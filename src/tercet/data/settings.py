"""`dataset.yaml`: settings that say how to read a dataset's tables."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import BeforeValidator, Field, ValidationError

from tercet.data.names import clean
from tercet.errors import TercetError, suggestion
from tercet.files import child, read_yaml
from tercet.records import Record
from tercet.vocabulary import class_key

SETTINGS = "dataset.yaml"
Notation = Literal["mm:ss", "hh:mm", "mm:ss:00", "mm.ss", "milliseconds", "frames"]
_COLUMNS = "video", "start", "end", "action", "instrument", "verb", "target", "phase", "patient"
_Names = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


def _lower_keys(value: Any) -> Any:
    return {key.lower(): each for key, each in value.items()} if isinstance(value, dict) else value


class DatasetSettings(Record):
    columns: Annotated[dict[str, str], BeforeValidator(_lower_keys)] = {}
    """The heading of each column, or the name of each track."""
    ignore: _Names = []
    """Columns and tracks that are not to be read."""
    sheets: _Names = []
    """The only sheets of the labels' workbook to read."""
    times: (
        Annotated[Notation, BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)] | None
    ) = None
    frame_rate: float | None = Field(None, ge=1, le=1000)
    """The frame rate of timecodes and of times in frames. By default, it is each video's own."""
    synonyms: dict[str, _Names] = {}
    """The other names of each instrument, verb, target or phase."""

    @cached_property
    def _usual(self) -> dict[str, str]:
        return {class_key(other): name for name, others in self.synonyms.items() for other in others}

    def name(self, written: str) -> str:
        """Return the cleaned form of a written class name, with any synonym replaced by its usual name."""
        return clean(self._usual.get(class_key(written), written) if self._usual else written)


def read_settings(root: Path) -> DatasetSettings:
    path = child(root, SETTINGS, "dataset.yml")
    content = _lower_keys(read_yaml(path, as_text=True) or {}) if path else {}
    if not isinstance(content, dict):
        raise TercetError(f"{path}: expected settings such as `times: mm:ss`.")
    for key in sorted(content.keys() - DatasetSettings.model_fields.keys()):
        raise TercetError(f"{path}: there is no setting '{key}'. {suggestion(key, DatasetSettings.model_fields)}")
    try:
        settings = DatasetSettings.model_validate(content)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        raise TercetError(f"{path}, {'.'.join(map(str, first['loc'][:2]))}: {first['msg']}.") from None
    for name in sorted(settings.columns.keys() - set(_COLUMNS)):
        raise TercetError(
            f"{path}, columns: expected a name, and then its heading; found '{name}'. {suggestion(name, _COLUMNS)}"
        )
    meanings: dict[str, str] = {}
    for name, others in settings.synonyms.items():
        for other in (name, *others):
            if class_key(first_name := meanings.setdefault(class_key(other), name)) != class_key(name):
                raise TercetError(f"{path}: '{other}' stands for both {first_name} and {name}. Keep one.")
    return settings


def lines_to_add(**settings: object) -> str:
    """Return the end of a message, with settings that can be pasted into `dataset.yaml`."""
    text = yaml.safe_dump(settings, allow_unicode=True, sort_keys=False, default_flow_style=False, width=200)
    return f"add this to {SETTINGS}:" + "".join(f"\n    {line}" for line in text.splitlines())
