"""A run's part of a report: scores, learning curves, AP against class frequency, and the worst mistakes."""

import itertools
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from tercet.data.dataset import Dataset
from tercet.data.names import video_key
from tercet.evaluation.align import Aligned, Pair, align
from tercet.evaluation.diagnosis import training_shares
from tercet.evaluation.evaluate import component_aps
from tercet.evaluation.layout import TWO_MEANS, folds_rows
from tercet.evaluation.layout import figure as figure_of
from tercet.evaluation.protocols import PROTOCOLS
from tercet.media.sources import Source
from tercet.methods.distillation import read_soft_labels, soft_label_file
from tercet.pipeline.run import RunRecord, read_run
from tercet.pipeline.stage import read_stage
from tercet.pipeline.teachers import GRID_STUDENT
from tercet.predictions.footage import Footage
from tercet.predictions.operation import read_operation
from tercet.predictions.segments import active_frames, follows_on, runs
from tercet.reports import pictures, plots
from tercet.vocabulary import class_key
from tercet.wording import sentence

_HEADINGS = "Instrument", "Verb", "Target", "Instrument and verb", "Instrument and target", "Whole action"
_MISTAKES = 8
_EXAMPLE_CLASSES = 6


def distillation_figures(run: Path, dataset: Dataset | None) -> dict[str, Figure]:
    """Plot each teacher search's curves, and one frame's soft labels from its first, middle and last epochs."""
    record, drawn = read_run(run), {}
    for number, fold in record.folds.items():
        for member, search in enumerate(fold.searches, start=1):
            if not search.teacher_ap:
                continue
            drawn[f"teacher-search-{number}-{member}.png"] = plots.teacher_search(search)
            teacher, last = run / record.stage_folder / search.teachers[0], len(search.teacher_ap)
            if dataset and (video := dataset.named(fold.videos["train"][0])):
                epochs, count = sorted({1, (last + 1) // 2, last}), len(dataset.vocabulary)
                row = int(video.labels.sum(axis=1).argmax())
                soft = {n: read_soft_labels(soft_label_file(teacher, n), [video])[row, :count] for n in epochs}
                shown = np.argsort(-np.max(list(soft.values()), axis=0) - video.labels[row])[:_EXAMPLE_CLASSES]
                names = [dataset.vocabulary.names[column] for column in shown]
                figure = plots.soft_labels(names, video.labels[row, shown], {n: p[shown] for n, p in soft.items()})
                drawn[f"soft-labels-{number}-{member}.png"] = figure
    return drawn


def run_section(run: Path, dataset: Dataset | None, footage: Footage | None, folder: Path) -> dict[str, Any]:
    """Write the run's pictures into the folder, and return what the page says about them."""
    record = read_run(run)
    curves: dict[str, dict[str, Any]] = {}
    for name, label in (item for fold in record.folds.values() for item in fold.stages.items()):
        history = read_stage(run / record.stage_folder / name)["result"].get("history")
        if history and GRID_STUDENT not in label:  # Those are the points of the teacher search.
            curves.setdefault(name.split("-")[0], {})[label] = history
    drawn = [
        (f"Learning curves of the {k} models", f"curves-{k}.png", plots.learning_curves(v)) for k, v in curves.items()
    ]
    mistakes, together = {}, None
    folds = {number: fold.mean_ap for number, fold in record.folds.items() if fold.mean_ap}
    notes = ["These scores are those of when it was trained. Give --labels to score it on today's labels."]
    if dataset and footage:
        tested = {
            video.name for fold in record.folds.values() for n in fold.videos["test"] if (video := dataset.named(n))
        }
        only_tests = replace(dataset, videos=[video for video in dataset.videos if video.name in tested])
        aligned = align(footage.predictions, only_tests, overlap=True, allow_seen=True)
        before, folds, together = folds, _fold_scores(record, aligned), _mean_ap(aligned)
        notes = [note for note in aligned.notes if not note.startswith("Predicted but")]
        if any(not math.isclose(folds.get(n, {}).get("ivt") or 0, before[n]["ivt"] or 0) for n in before):
            notes.append("The labels have changed since it was trained. These scores are on today's labels.")
        triplets = component_aps(aligned, PROTOCOLS["official"])["ivt"]
        if (shares := training_shares(aligned, triplets.names)) is not None:
            occurs = np.isfinite(triplets.per_class)
            words = {"/".join(each): sentence(each, aligned.vocabulary.parts) for each in aligned.vocabulary.triplets}
            names = [words[name] for name in itertools.compress(triplets.names, occurs)]
            figure = plots.ap_by_frequency(shares.mean(axis=0)[occurs], 100 * triplets.per_class[occurs], names)
            drawn.append(("Each action's AP against its frequency in training", "frequency.png", figure))
        shown = {pair.video: _on_timeline(pair, aligned, dataset, footage) for pair in aligned.pairs}
        mistakes = {
            "Most confident false alarms": _mistakes(aligned, shown, dataset.fps, footage, folder, missed=False),
            "Worst misses": _mistakes(aligned, shown, dataset.fps, footage, folder, missed=True),
        }
    for file, figure in distillation_figures(run, dataset).items():
        drawn.append(("Teacher search" if "search" in file else "One training frame's soft labels", file, figure))
    for _, file, figure in drawn:
        plots.save(figure, folder / file)
    scores = folds_rows(folds, together)
    return {
        "recipe": record.recipe["name"],
        "scores": [["", *_HEADINGS], *scores] if scores else None,
        "overall": figure_of(together.get("ivt")) if together else None,
        "finished": (len(record.folds), len(record.split or [None])),
        "notes": [TWO_MEANS] * (len(folds) > 1 and together is not None) + notes,
        "plots": [(title, file, figure.get_figwidth() > 8) for title, file, figure in drawn],
        "mistakes": mistakes,
    }


def _mean_ap(aligned: Aligned) -> dict[str, float | None]:
    return {key: ap.mean for key, ap in component_aps(aligned, PROTOCOLS["official"]).items()}


def _fold_scores(record: RunRecord, aligned: Aligned) -> dict[int, dict[str, float | None]]:
    scores = {}
    for number, fold in record.folds.items():
        tests = {video_key(name) for name in fold.videos["test"]}
        pairs = [pair for pair in aligned.pairs if video_key(pair.video) in tests]
        if any(pair.labels.any() for pair in pairs):
            scores[number] = _mean_ap(replace(aligned, pairs=pairs))
    return scores


def _on_timeline(pair: Pair, aligned: Aligned, dataset: Dataset, footage: Footage) -> np.ndarray:
    """Return a [frames, classes] mask of where a segment on the timeline shows each class."""
    name = next(name for name in footage.predictions.files if video_key(name) == video_key(pair.video))
    segments = read_operation(footage.predictions, name, None, dataset).segments
    keyed = [replace(each, action=class_key(each.action)) for each in segments]
    return active_frames(keyed, pair.frames, dataset.fps, aligned.vocabulary.keys)


def _mistakes(
    aligned: Aligned, timelines: dict[str, np.ndarray], fps: float, footage: Footage, folder: Path, *, missed: bool
) -> list[dict[str, Any]]:
    """Save and describe the frames whose scores are furthest from the truth, at most one for each class.

    A miss is of an action that no segment overlaps, and a false alarm of a segment that overlaps no such action.
    """
    names = [sentence(triplet, aligned.vocabulary.parts) for triplet in aligned.vocabulary.triplets]
    worst: dict[int, tuple[float, Pair, int, Source]] = {}
    for pair in aligned.pairs:
        if source := footage.source(pair.video):
            allowed = pictures.showable(pair.frames, fps, source, footage.hidden(pair.video, fps, math.inf).spans)
            sides = pair.labels, timelines[pair.video]
            wrong = _unmatched(*(sides if missed else sides[::-1]), pair.frames)
            errors = np.abs(pair.labels - pair.scores) * (wrong & allowed[:, None])
            for column, row in enumerate(errors.argmax(axis=0)):
                if errors[row, column] > worst.get(column, (0,))[0]:
                    worst[column] = errors[row, column], pair, row, source
    shown: list[dict[str, Any]] = []
    for column, (_, pair, row, source) in sorted(worst.items(), key=lambda item: -item[1][0])[:_MISTAKES]:
        frame, file = int(pair.frames[row]), f"{'miss' if missed else 'false-alarm'}-{len(shown) + 1}.jpg"
        for _, image in pictures.stills(source, fps, [frame]):
            pictures.thumbnail(image).save(folder / file, quality=85)
        truth = [names[each] for each in np.flatnonzero(pair.labels[row])]
        where = {"video": pair.video, "time": frame / fps, "file": file}
        shown.append({"action": names[column], "score": pair.scores[row, column], "truth": truth, **where})
    return shown


def _unmatched(ours: np.ndarray, theirs: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """Return a [frames, classes] mask of the runs in `ours` that overlap no run of the same class in `theirs`."""
    alone, joined = np.zeros_like(ours), follows_on(frames)
    for column in np.flatnonzero(ours.any(axis=0)):
        for first, after in runs(ours[:, column], joined):
            alone[first:after, column] = not theirs[first:after, column].any()
    return alone
