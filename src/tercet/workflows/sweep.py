"""Sweeps: one recipe or several, over a grid or a list of settings, seeds and folds."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field, ValidationError

from tercet.console import say
from tercet.data.check import check
from tercet.data.dataset import Dataset
from tercet.data.load import require_outside
from tercet.errors import TercetError
from tercet.files import PathLike, as_path, digest, read_yaml, write_json
from tercet.folders import held, require_empty
from tercet.jobs import Jobs, Workers
from tercet.methods.distillation import mean_soft_labels
from tercet.pipeline.catalogue import DEFAULT_RECIPE, find_file
from tercet.pipeline.overrides import Overrides, dotted, parse_overrides
from tercet.pipeline.recipe import Recipe, describe_errors, load_recipe
from tercet.pipeline.run import read_run
from tercet.pipeline.train import Run, train
from tercet.reports import plots
from tercet.reports.run import distillation_figures
from tercet.runtime import gpus_for
from tercet.training.settings import Settings
from tercet.workflows.sweep_results import GROUPS, Outcome, Sweep

MAX_RUNS = 10_000


class Point(Settings):
    name: str = ""
    recipe: str | None = None
    set: dict[str, Any] = {}
    as_teacher: bool = False
    """Whether to train the recipe's teacher as the model, on hard labels, with no student or temporal model."""


class Study(Settings):
    description: str = ""
    recipe: str = DEFAULT_RECIPE
    set: dict[str, Any] = {}
    points: list[Point] = Field([Point()], min_length=1)
    grid: dict[str, list[Any]] = {}
    """Every combination of these values is run at every point."""
    seeds: list[int] = []
    split: str | None = None
    fold: int | str = "all"
    similarity: bool = False
    """Whether to also compare each point's soft labels with the first point's."""

    def expand(self) -> list[Point]:
        if len(self.points) * np.prod([len(each) for each in self.grid.values()], dtype=float) > MAX_RUNS:
            raise TercetError(f"A sweep may have at most {MAX_RUNS:,} points.")
        points = []
        for point, values in itertools.product(self.points, itertools.product(*self.grid.values())):
            varied = dict(zip(self.grid, values, strict=True))
            named = varied if point.name else point.set | varied
            words = [point.name or point.recipe, *(f"{key}={value}" for key, value in named.items())]
            name = ", ".join(filter(None, words)) or self.recipe
            changes = {"name": name, "recipe": point.recipe or self.recipe, "set": point.set | varied}
            points.append(point.model_copy(update=changes))
        if len({point.name for point in points}) < len(points) or not points:
            raise TercetError("Each point of a sweep needs a name of its own, and each grid setting a value.")
        return points


def sweep(
    study: PathLike,
    data: PathLike,
    out: PathLike,
    *,
    recipe: PathLike | None = None,
    split: PathLike | None = None,
    fold: int | str | None = None,
    seeds: Sequence[int] | None = None,
    set: Overrides = (),
    jobs: Jobs | None = None,
) -> Sweep:
    """Run a built-in sweep or a file. All runs share their stages, and the same call again resumes.

    `recipe` replaces the sweep's own. `set` applies at every point, but a point's own settings take precedence.
    """
    path, folder = find_file(study, "sweep"), as_path(out)
    try:
        settings = Study.model_validate(read_yaml(path))
    except ValidationError as error:
        raise TercetError(f"{path}: {describe_errors(error)}") from None
    if not (split := split or settings.split):
        raise TercetError("A sweep scores on test videos, so it needs --split, such as --split 5-fold.")
    runs: list[tuple[str, PathLike, dict[str, Any], Recipe]] = []
    if recipe:
        settings.recipe = str(Path(recipe).resolve() if Path(recipe).is_file() else recipe)
    for point in settings.expand():
        beside = path.parent / str(point.recipe)
        file = (beside if beside.is_file() else point.recipe) or settings.recipe
        shared = settings.set | parse_overrides(set)
        for seed in dict.fromkeys(seeds or settings.seeds) or [None]:
            changes = _layered(shared | ({} if seed is None else {"seed": seed}), point.set)
            if point.as_teacher and (distill := load_recipe(file, changes).distill):
                changes = _layered(changes, dict(dotted(distill.teacher)) | {"distill": None, "temporal": None})
            runs.append((point.name, file, changes, load_recipe(file, changes)))
    require_outside(folder, [data])
    with held(
        folder, [[name, loaded.written()] for name, *_, loaded in runs] + [str(split), str(Path(data).resolve())]
    ):
        if not (folder / "sweep.json").exists():
            require_empty(folder)
        content = {"format": "tercet-sweep", "version": 1, "study": settings.model_dump(mode="json")}
        write_json(folder / "sweep.json", content)
        result = Sweep(folder, _outcomes(runs, settings, data, folder, split, fold, jobs))
        result.write()
        return result


def _outcomes(
    runs: list[tuple[str, PathLike, dict[str, Any], Recipe]],
    settings: Study,
    data: PathLike,
    folder: Path,
    split: PathLike,
    fold: int | str | None,
    jobs: Jobs | None,
) -> list[Outcome]:
    """Train every run, and return the outcome of each of its folds.

    Each entry of `runs` holds a point's name, a recipe file, the overrides to it, and the resulting recipe.
    """
    datasets = {fps: check(data, fps=fps).dataset for fps in {loaded.fps for *_, loaded in runs}}
    workers = Workers(jobs, gpus_for(runs[0][3].device))
    options: dict[str, Any] = {"split": split, "fold": fold or settings.fold, "stage_folder": folder / "stages"}

    def run_one(number: int) -> Run:
        name, file, changes, loaded = runs[number]
        say(f"Run {number + 1} of {len(runs)}: {name}, seed {loaded.seed}")
        place = folder / "runs" / _folder_name(name) / f"seed-{loaded.seed}"
        return train(datasets[loaded.fps], place, recipe=file, set=changes, jobs=workers, **options)

    outcomes: list[Outcome] = []
    for (name, _, _, loaded), run in zip(runs, workers.each(run_one, range(len(runs))), strict=True):
        place = run.folder
        for each, evaluation in run.evaluations.items():
            first = next((o.run for o in outcomes if (o.seed, o.fold) == (loaded.seed, each)), place)
            similarity = _similarity(first, place, each, datasets[loaded.fps]) if settings.similarity else None
            groups = {key: group.ap for key, group in (evaluation.by_frequency or {}).items() if key in GROUPS}
            outcomes.append(Outcome(name, loaded.seed, each, evaluation.mean_ap, similarity, place, groups))
        for picture, drawing in distillation_figures(place, datasets[loaded.fps]).items():
            plots.save(drawing, place / picture)
    if not outcomes:
        raise TercetError(f"The split {split} has no test videos with an action, so the sweep has nothing to score.")
    return outcomes


def _layered(shared: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """Put a point's settings after the shared ones, so that its `distill: null` undoes a shared `distill.radius`."""
    return {key: value for key, value in shared.items() if key not in own} | own


def _folder_name(name: str) -> str:
    slug = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")
    return slug if slug == name else f"{slug[:60]}-{digest(name)[:4]}"


def _similarity(reference: Path, run: Path, fold: int, dataset: Dataset) -> float | None:
    """Return the cosine similarity between two students' triplet targets, averaged over the training frames."""
    tables = []
    for folder in (reference, run):
        record = read_run(folder)
        if not (searches := record.folds[fold].searches):
            return None
        teachers = [folder / record.stage_folder / name for name in searches[0].teachers]
        videos = [dataset[name] for name in record.folds[fold].videos["train"]]
        table = mean_soft_labels(teachers, searches[0].epochs, videos)[:, : len(dataset.vocabulary)].astype(float)
        tables.append(table / np.linalg.norm(table, axis=1, keepdims=True))
    return float((tables[0] * tables[1]).sum(axis=1).mean())
