"""A report: a folder of pages that open from disk and make no network request."""

from pathlib import Path

from tercet.console import say
from tercet.data.dataset import Dataset
from tercet.data.load import layout, load_dataset, require_outside
from tercet.errors import TercetError, listing
from tercet.files import PathLike, atomic, children, read_versioned, require_empty, write_json
from tercet.predictions.folder import Predictions
from tercet.predictions.operation import Footage, operations
from tercet.reports.operation import Extras, seconds_per_action, write_operation
from tercet.reports.pages import write_page

_MARKER = "report.json"


def report(
    predictions: PathLike,
    out: PathLike,
    *,
    source: PathLike | None = None,
    labels: PathLike | Dataset | None = None,
    model: PathLike | None = None,
    exclude: PathLike | None = None,
    threshold: float | None = None,
    copy: bool = False,
) -> Path:
    """Write a report of predictions, or of a run, and return its first page.

    `labels` adds the true actions, and `model` key frames with activation maps. `exclude` is a table of spans (video,
    start, end) that no picture shows. `copy` puts a copy of each video in the report even where a link would play.
    """
    path, folder = Path(predictions), Path(out)
    run = path if (path / "run.json").exists() else None
    opened = Predictions.open(path) if not run or (run / "predictions").is_dir() else None
    dataset = _dataset(labels, run, opened)
    require_outside(folder, [each for each in (path, source, dataset and dataset.root) if each])
    _require_replaceable(folder)
    with atomic(folder) as partial:
        partial.mkdir()
        footage = Footage(opened, source, exclude, dataset) if opened else None
        listed = (
            _write_operations(_extras(footage, dataset, model, copy), threshold, partial, not run) if footage else []
        )
        if run or len(listed) > 1:
            section = None
            if run:
                from tercet.reports.run import run_section

                section = run_section(run, dataset, footage, partial)
            write_page(partial / "index.html", "index.html", title=path.resolve().name, run=section, operations=listed)
        write_json(partial / _MARKER, {"format": "tercet.reports", "version": 1, "files": _files(partial)})
    return folder / "index.html"


def _files(folder: Path) -> list[str]:
    found = [path for entry in children(folder) for path in (entry, *entry.rglob("[!.]*")) if path.is_file()]
    return sorted(path.relative_to(folder).as_posix() for path in found if path != folder / _MARKER)


def _require_replaceable(folder: Path) -> None:
    """A new report replaces an old one whole, so that no picture stays that is now to be left out."""
    if not (folder / _MARKER).exists():
        require_empty(folder)
    elif added := set(_files(folder)) - set(read_versioned(folder / _MARKER, "tercet.reports", 1)["files"]):
        raise TercetError(
            f"{folder}: holds {listing(sorted(added))} beside a report. Move that, or choose another folder."
        )


def _dataset(labels: PathLike | Dataset | None, run: Path | None, predictions: Predictions | None) -> Dataset | None:
    fps = predictions.fps if predictions else None
    if run:
        record = read_versioned(run / "run.json", "tercet-run", 1)
        labels, fps = labels or (record["data"] if layout(Path(record["data"])) else None), record["recipe"]["fps"]
    if labels is None:
        return None
    dataset = load_dataset(labels, fps)
    dataset.require_sound_labels()
    if predictions and not any(map(dataset.named, predictions.files)):
        raise TercetError(f"{dataset.root}: has no labels for {listing(predictions.files)}.")
    return dataset


def _extras(footage: Footage, dataset: Dataset | None, model: PathLike | None, copy: bool) -> Extras:
    if model is None:
        return Extras(footage, dataset, None, copy)
    from tercet.inference.predictor import load

    loaded, made_by = load(model), footage.predictions.manifest.models
    if made_by and loaded.card.id not in made_by:
        raise TercetError(f"{model}: is not the model that made {footage.predictions.path}, so its maps would mislead.")
    return Extras(footage, dataset, loaded, copy)


def _write_operations(extras: Extras, threshold: float | None, folder: Path, may_stand_alone: bool) -> list[dict]:
    predictions = extras.footage.predictions
    alone = may_stand_alone and len(predictions.files) == 1
    listed, notes = [], set()
    for operation in operations(predictions, threshold, extras.dataset):
        place = "" if alone else f"operations/{operation.name}/"
        write_operation(operation, extras, folder / place, None if alone else "../../index.html")
        longest = list(seconds_per_action(operation.segments))[:3]
        summary = {"duration": operation.duration, "segments": len(operation.segments), "longest": longest}
        listed.append({"name": operation.name, "page": f"{place}index.html", **summary})
        notes.add(operation.threshold_note)
    say(" ".join(sorted(notes)))
    return listed
