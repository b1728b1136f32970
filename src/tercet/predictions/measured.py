"""How often a model was right on operations that it had not seen."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tercet.errors import TercetError
from tercet.files import read_json
from tercet.records import Record
from tercet.vocabulary import class_key

TOO_HIGH = "the score is too high"
"""The words that mark an evaluation's note about videos that the model had seen."""
_FEWEST_S = 20
"""No precision or recall is given from fewer seconds than this."""


def scored_seen(notes: Iterable[str]) -> bool:
    """Return whether an evaluation's notes say that it scored videos that the model had seen."""
    return any(TOO_HIGH in note for note in notes)


class Measured(Record):
    operations: int = 0
    seconds: dict[str, tuple[float, float, float]] = {}
    """The seconds that are both predicted and true, predicted, and true, for each `action:KEY` and `instrument:KEY`."""
    phase_accuracy: float | None = None
    """The accuracy of the predicted phases, in percent."""

    def rates(self, kind: str, name: str) -> tuple[float | None, float | None]:
        """Return the precision and recall of an action or instrument. Each is None if it rests on too little time."""
        both, shown, true = self.seconds.get(f"{kind}:{class_key(name)}", (0, 0, 0))
        return both / shown if shown >= _FEWEST_S else None, both / true if true >= _FEWEST_S else None

    @classmethod
    def of(cls, evaluations: Iterable[Mapping[str, Any]]) -> "Measured | None":
        """Add up what `evaluate --json` gave for different operations."""
        total, phases = cls(), []
        for each in (each for each in evaluations if each.get("events")):
            if not scored_seen(each["notes"]):
                total.operations += len(each["videos"])
                phases += [each["phase"]["accuracy"]] * len(each["videos"]) if each.get("phase") else []
                for kind, group in (("action", "per_class"), ("instrument", "per_instrument")):
                    for name, own in each["events"][group].items():
                        both, shown, true = total.seconds.get(key := f"{kind}:{class_key(name)}", (0, 0, 0))
                        hit = own["recall"] * own["true_s"]
                        total.seconds[key] = both + hit, shown + own["shown_s"], true + own["true_s"]
        total.phase_accuracy = sum(phases) / len(phases) if phases else None
        return total if total.operations else None


def read_measured(path: Path) -> Measured | None:
    """Read the measurements of a run, of one of its folds, or from a file of what `evaluate --json` printed."""
    files = [path] if path.is_file() else [*path.glob("evaluation.json"), *path.glob("fold-*/evaluation.json")]
    try:
        return Measured.of(map(read_json, files))
    except (AttributeError, KeyError, TypeError):
        raise TercetError(
            f"{path}: expected a run with test videos, or what `tercet evaluate --json` prints."
        ) from None
