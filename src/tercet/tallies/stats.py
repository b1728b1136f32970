"""`stats`: one table for an archive, from predictions or from labels."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tercet.console import progress
from tercet.data.dataset import Dataset
from tercet.data.load import layout, load_dataset
from tercet.data.names import video_key
from tercet.data.operations import read_about
from tercet.errors import TercetError, counted
from tercet.files import PathLike, as_path
from tercet.media.threads import in_order
from tercet.outputs.registry import output_named
from tercet.predictions.folder import MANIFEST, Predictions
from tercet.predictions.footage import Footage
from tercet.predictions.measured import Measured, read_measured
from tercet.predictions.operation import read_operation
from tercet.predictions.redaction import Redaction
from tercet.results import Tabular, bars
from tercet.tables import csv_text, is_table
from tercet.tallies.groups import Mean, grouped, means, require_column
from tercet.tallies.order import Order, orders
from tercet.tallies.tally import Subject, Tally, tally_labels, tally_predictions

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_READERS = 3


@dataclass(frozen=True, repr=False)
class Stats(Tabular):
    tallies: list[Tally]
    from_predictions: bool
    measured: Measured | None = None
    by: str | None = None
    order: list[Order] | None = None

    @property
    def means(self) -> list[Mean]:
        return means(grouped(self.tallies, self.by))

    @property
    def notes(self) -> list[str]:
        notes = []
        if self.from_predictions and self.measured:
            notes.append(
                f"These figures are a model's. Its precision and recall were measured on "
                f"{counted(self.measured.operations, 'operation')} that it had not seen, and hold for similar ones."
            )
            if (accuracy := self.measured.phase_accuracy) is not None:
                notes.append(f"It had the right phase {accuracy:.0f}% of the time.")
        elif self.from_predictions:
            notes.append(
                "These figures are a model's, and its error has not been measured. Score it on some labelled "
                "operations, and give that run, or what `evaluate --json` prints, as --errors."
            )
        if self.by:
            notes.append(
                "Intervals are 95%, over operations, for groups of five or more. They leave out any error of a model, "
                "and among many differences, one in twenty excludes zero by chance."
            )
        return notes

    def error(self, subject: Subject) -> dict[str, float | None]:
        """Return the precision and recall columns for a subject's figures, or no columns if they come from labels."""
        rates = self.measured.rates(subject.kind, subject.name) if self.measured else (None, None)
        return dict(zip(("precision", "recall"), rates, strict=True)) if self.from_predictions else {}

    def figures(self) -> Iterator[dict[str, Any]]:
        errors: dict[Subject, dict[str, float | None]] = {}
        for tally in self.tallies:
            for subject, (seconds, count, first, last) in tally.figures.items():
                own = {"seconds": seconds, "count": count, "first_s": first, "last_s": last}
                error = errors.get(subject) or errors.setdefault(subject, self.error(subject))
                yield {"operation": tally.operation, "kind": subject.kind, "name": subject.name} | own | error

    def groups(self) -> Iterator[dict[str, Any]]:
        for each in self.means:
            (low, high), (least, most) = each.interval or (None, None), each.difference_interval or (None, None)
            row = {
                "kind": each.subject.kind,
                "name": each.subject.name,
                "group": each.group,
                "operations": each.operations,
            }
            figures = {"mean_s": each.seconds, "low": low, "high": high, "difference_s": each.difference}
            yield row | figures | {"difference_low": least, "difference_high": most} | self.error(each.subject)

    def records(self) -> list[dict[str, Any]]:
        """Return the rows that were asked for: the order, the groups, or else each operation's figures."""
        return (
            [asdict(each) for each in self.order] if self.order else list(self.groups() if self.by else self.figures())
        )

    def __repr__(self) -> str:
        origin = "predictions" if self.from_predictions else "labels"
        return f"<Stats of {counted(len(self.tallies), 'operation')}, from {origin}>"

    def plot(self, axes: "Axes | None" = None) -> "Axes":
        """Plot the mean time of each phase and instrument, or else of each action."""
        found = self.means
        shown = [each for each in found if each.subject.kind in ("phase", "instrument")] or found
        values = {each.subject.name + f", {each.group}" * bool(self.by): each.seconds for each in shown}
        return bars(values, "Mean seconds in an operation", axes)

    def to_csv(self) -> str:
        rows = self.records()
        cells = ([round(cell, 3) if isinstance(cell, float) else cell for cell in row.values()] for row in rows)
        return csv_text([list(rows[0]), *cells])

    def to_json(self) -> dict[str, Any]:
        return {
            "from": "predictions" if self.from_predictions else "labels",
            "figures": list(self.figures()),
            "groups": list(self.groups()) if self.by else None,
            "order": [asdict(each) for each in self.order] if self.order else None,
            "notes": self.notes,
        }


def stats(
    archive: PathLike | Dataset,
    *,
    by: str | None = None,
    order: Sequence[str] | None = None,
    operations: PathLike | None = None,
    errors: PathLike | None = None,
    report: PathLike | None = None,
    exclude: PathLike | None = None,
    show: PathLike | None = None,
    hide_outside: bool = True,
    threshold: float | None = None,
) -> Stats:
    """Tally how long, how often and when each thing occurs in each operation, from predictions or from a dataset.

    `by` compares the groups in a column of the table of `operations`. `order` is two of `find`'s patterns, and asks
    whether the first began before the second; its links lead into a `report`. `errors` is a run, or a file from
    `evaluate --json`, that measured the model.
    """
    if order is not None and (isinstance(order, str) or len(order) != 2):
        raise TercetError(f"Expected `order` to be two patterns, such as ['clipper/clip/*', '*/cut/*']; found {order}.")
    path = Path() if isinstance(archive, Dataset) else as_path(archive, "predictions or a dataset")
    if isinstance(archive, Dataset) or (layout(path) and not (path / MANIFEST).exists()):
        if exclude or show or threshold or errors:
            raise TercetError(
                f"{path}: is a dataset, and --exclude, --show, --threshold and --errors are for predictions."
            )
        dataset = load_dataset(archive)
        dataset.require_sound_labels([video.name for video in dataset.videos])
        about, classes = read_about(Path(operations)) if operations else {}, dataset.vocabulary.triplets
        tallies = [tally_labels(dataset, video) for video in dataset.videos]
        tallies = [replace(each, about={**each.about, **about.get(video_key(each.operation), {})}) for each in tallies]
        if by is not None:
            require_column((each.about for each in tallies), by)
        result = Stats(tallies, False, by=by)
    else:
        opened = Predictions.open(path)
        footage = Footage(opened, None, Redaction(exclude, show, hide_outside))
        classes = opened.vocabulary.triplets if opened.vocabulary else ()
        result = Stats(tally_all(footage, None, threshold, operations, by), True, measured_for(opened, errors), by)
    site = f"{Path(report).resolve().as_uri()}/" if report else ""
    return replace(result, order=orders(result.tallies, order, classes, site)) if order else result


def tally_all(
    footage: Footage, dataset: Dataset | None, threshold: float | None, operations: PathLike | None, by: str | None
) -> list[Tally]:
    """Tally every operation of the predictions, without reading any video."""
    predictions, phases = footage.predictions, [output_named("phase")]
    about = groups_of(predictions, operations, by)

    def one(name: str) -> Tally:
        operation = read_operation(predictions, name, threshold, dataset, phases)
        operation = operation.hiding(footage.hidden(name, operation.fps, operation.duration, pictures=False))
        return tally_predictions(operation, about.get(name))

    tallies = []
    with progress("Reading predictions", len(predictions.files)) as advance:
        for tally in in_order(one, list(predictions.files), _READERS):
            tallies.append(tally)
            advance(1)
    return tallies


def groups_of(predictions: Predictions, operations: PathLike | None, by: str | None) -> dict[str, dict[str, str]]:
    """Return each operation's further columns, and require `by` among them.

    They come from the `operations` table, or else from the tables that the predictions were made from.
    """
    if by is None:
        return {}
    sources = {Path(entry.source) for entry in predictions.manifest.videos.values()}
    tables = (
        [Path(operations)] if operations else [path for path in sorted(sources) if is_table(path) and path.exists()]
    )
    found = {key: about for table in tables for key, about in read_about(table).items()}
    named = {name: found.get(video_key(name), {}) for name in predictions.files}
    require_column(named.values(), by)
    return named


def measured_for(predictions: Predictions, errors: PathLike | None) -> Measured | None:
    if errors:
        if (measured := read_measured(Path(errors))) is None:
            raise TercetError(f"{errors}: holds no score of a timeline on videos that the model had not seen.")
        return measured
    folder = predictions.path if predictions.path.is_dir() else predictions.path.parent
    in_run = folder.name == "predictions" and any(
        (above / "run.json").exists() for above in folder.absolute().parents[:2]
    )
    return predictions.manifest.measured or (read_measured(folder.absolute().parent) if in_run else None)
