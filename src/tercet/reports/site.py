"""A report: a folder of pages that open from disk and make no network request."""

from pathlib import Path
from typing import TYPE_CHECKING

from tercet.console import say
from tercet.data.dataset import Dataset
from tercet.data.load import layout, load_dataset, require_outside
from tercet.data.notation import precise_clock
from tercet.errors import TercetError, listing
from tercet.files import PathLike, as_path, read_versioned, write_text
from tercet.folders import whole_folder
from tercet.outputs.registry import FURTHER
from tercet.predictions.folder import Predictions
from tercet.predictions.footage import Footage
from tercet.predictions.operation import read_operation
from tercet.predictions.redaction import Redaction
from tercet.reports.operation import Extras, write_operation
from tercet.reports.overview import overview
from tercet.reports.pages import write_page
from tercet.tables import csv_text
from tercet.tallies.stats import Stats, groups_of, measured_for, tally_all
from tercet.tallies.tally import Tally, tally_predictions

if TYPE_CHECKING:
    from tercet.inference.predictor import Model

_LEDGER = "report.json", "tercet.reports"


def report(
    predictions: PathLike,
    out: PathLike,
    *,
    source: PathLike | None = None,
    labels: PathLike | Dataset | None = None,
    model: "PathLike | Model | None" = None,
    exclude: PathLike | None = None,
    show: PathLike | None = None,
    hide_outside: bool = True,
    threshold: float | None = None,
    copy: bool = True,
    first_page: bool = False,
    by: str | None = None,
    operations: PathLike | None = None,
    errors: PathLike | None = None,
) -> Path:
    """Write a report of predictions, or of a run, and return its first page. It replaces an earlier report there.

    `labels` adds the true actions, and `model` key frames with activation maps. No picture shows time that is outside
    the body, or in the table `exclude` (video, start, end). `show` is such a table of time that was wrongly taken for
    outside, and `hide_outside=False` says that all of it was. With `copy=False`, a page links to a source that has
    nothing to hide, and so holds its path and plays its sound.

    With `first_page`, only the archive's figures are written, and no video is read. `by`, `operations` and `errors`
    are those of `stats`.
    """
    path, folder = as_path(predictions, "predictions"), as_path(out)
    run = path if (path / "run.json").exists() else None
    opened = Predictions.open(path) if not run or (run / "predictions").is_dir() else None
    dataset, redaction = _dataset(labels, run, opened), Redaction(exclude, show, hide_outside)
    require_outside(folder, [each for each in (path, source, dataset and dataset.root) if each])
    footage = Footage(opened, source, redaction, dataset) if opened else None
    measured = measured_for(opened, errors) if opened else None
    with whole_folder(folder, private=True, ledger=_LEDGER) as staging:
        tallies = tally_all(footage, dataset, threshold, operations, by) if footage and first_page else []
        if footage and not first_page:
            about = groups_of(footage.predictions, operations, by)
            extras = Extras(footage, dataset, _maker(footage.predictions, model), None if copy else staging.parent)
            tallies = _write_operations(extras, threshold, about, staging, may_stand_alone=not run)
        if run or first_page or len(tallies) > 1:
            section = None
            if run:
                from tercet.reports.run import run_section

                section = run_section(run, dataset, None if first_page else footage, staging)
            archive = overview(Stats(tallies, True, measured, by), has_pages=not first_page) if tallies else None
            title = "Training run" if run else "Operations"  # A folder's name can be a patient's.
            write_page(staging / "index.html", "index.html", title=title, run=section, archive=archive)
    return folder / "index.html"


def _dataset(labels: PathLike | Dataset | None, run: Path | None, predictions: Predictions | None) -> Dataset | None:
    fps = predictions.fps if predictions else None
    if run:
        record = read_versioned(run / "run.json", "tercet-run", 2)
        labels, fps = labels or (record["data"] if layout(Path(record["data"])) else None), record["recipe"]["fps"]
    if labels is None:
        return None
    dataset = load_dataset(labels, fps)
    dataset.require_sound_labels()
    if predictions and not any(map(dataset.named, predictions.files)):
        raise TercetError(f"{dataset.root}: has no labels for {listing(predictions.files)}.")
    return dataset


def _maker(predictions: Predictions, model: "PathLike | Model | None") -> "Model | None":
    if model is None:
        return None
    from tercet.inference.predictor import Model, load

    loaded, made_by = model if isinstance(model, Model) else load(model), predictions.manifest.models
    loaded.require_pictures()
    if made_by and loaded.card.id not in made_by:
        raise TercetError(f"{loaded.path}: is not the model that made {predictions.path}, so its maps would mislead.")
    return loaded


def _write_operations(
    extras: Extras, threshold: float | None, about: dict[str, dict[str, str]], folder: Path, may_stand_alone: bool
) -> list[Tally]:
    footage, predictions = extras.footage, extras.footage.predictions
    alone = may_stand_alone and len(predictions.files) == 1
    tallies, notes = [], set()
    hidden: list[list[object]] = [["video", "start", "end", "reason"]]
    for name in predictions.files:
        operation = read_operation(predictions, name, threshold, extras.dataset, FURTHER)
        operation = operation.hiding(footage.hidden(name, operation.fps, operation.duration))
        operation.hidden.announce(name)
        hidden += [
            [name, precise_clock(start), precise_clock(end), reason] for start, end, reason in operation.hidden.rows()
        ]
        place = "" if alone else f"operations/{name}/"
        tallies.append(tally_predictions(operation, about.get(name)))
        write_operation(operation, tallies[-1], extras, folder, place)
        notes.add(operation.threshold_note)
    write_text(folder / "hidden.csv", csv_text(hidden))
    if lost := [name for name in predictions.files if footage.source(name) is None]:
        notes.add(f"There are no pictures of {listing(lost)}: say where the videos are with --source.")
    say(" ".join(sorted(notes)))
    return tallies
