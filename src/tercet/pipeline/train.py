"""`train`: check the data, plan the stages, run them for each fold, and score the test videos."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock

from tercet.console import say
from tercet.data.check import check
from tercet.data.dataset import Dataset, Video
from tercet.data.load import require_outside
from tercet.data.splits import Fold, hold_out, make_folds
from tercet.errors import TercetError, counted, listing
from tercet.evaluation.evaluate import Evaluation, evaluate, over_folds
from tercet.files import PathLike, digest, write_json
from tercet.folders import held
from tercet.inference.predictor import load, predict_sources
from tercet.jobs import Jobs, Workers
from tercet.models.store import checked_weights, read_spec
from tercet.pipeline import build
from tercet.pipeline.catalogue import DEFAULT_RECIPE
from tercet.pipeline.estimate import roughly, training_seconds
from tercet.pipeline.frame_stage import FrameStage
from tercet.pipeline.inputs import Inputs
from tercet.pipeline.recipe import Overrides, Recipe, load_recipe
from tercet.pipeline.run import FoldRecord, RunRecord, claim, read_run
from tercet.pipeline.stage import Plan, Result, Stage, Stages, on_main_process, read_stage
from tercet.pipeline.versions import METHOD_VERSIONS
from tercet.predictions.folder import merge
from tercet.predictions.seen import how_seen, marks_of
from tercet.runtime import gpus_for
from tercet.training.distributed import SINGLE_PROCESS, World
from tercet.training.log import write_metrics


@dataclass(frozen=True)
class Run:
    """What `train` made. Folds count from 1; a run without folds has only number 1."""

    folder: Path
    models: dict[int, Path]
    evaluations: dict[int, Evaluation]
    """Of the folds that have test videos."""
    together: Evaluation | None = None
    """Of all those folds' videos at once, as `evaluate` gives it. None for one fold, or folds that share a video."""

    @property
    def model(self) -> Path:
        if len(self.models) > 1:
            raise TercetError(f"{self.folder}: has a model for each fold. Pick one from `models`.")
        return next(iter(self.models.values()))

    def summary(self) -> dict[str, tuple[float, float | None]]:
        """Each AP's mean and sample standard deviation over the folds."""
        return over_folds([evaluation.mean_ap for evaluation in self.evaluations.values()])


@dataclass(frozen=True)
class PredictStage(Stage):
    kind = "predictions"
    label: str
    model: Path
    videos: tuple[Video, ...]
    recipe: Recipe

    def settings(self) -> dict[str, Any]:
        return {"videos": [video.name for video in self.videos], "label": self.label}

    def content(self) -> object:
        return read_spec(self.model).card.id, [video.source.stamp() for video in self.videos if video.source]

    def run(self, folder: Path, world: World = SINGLE_PROCESS) -> Result:
        model = load(
            self.model, device=self.recipe.device, precision=self.recipe.precision, compile=self.recipe.compile
        )
        sources = [video.source for video in self.videos if video.source]
        if failed := predict_sources(model, sources, folder / "predictions").failed:
            raise TercetError("\n".join(failed.values()))
        return {}


def train(
    data: PathLike | Dataset,
    out: PathLike,
    *,
    recipe: PathLike | None = None,
    split: PathLike | None = None,
    fold: int | str = "all",
    set: Overrides = (),
    stage_folder: PathLike | None = None,
    jobs: Jobs | Workers | None = None,
) -> Run:
    """Train a recipe on a dataset. The same call again resumes, and repeats nothing that is finished.

    Without a split, the model is for use and trains on every video. With one, each fold's test videos are predicted
    and scored. Runs with the same `stage_folder` share the stages that they have in common.

    Under torchrun or srun, the processes train together; all but the first return a run with no models.
    """
    settings, folder = load_recipe(recipe or DEFAULT_RECIPE, set), Path(out)

    def lead(world: World) -> Run:
        workers = jobs if isinstance(jobs, Workers) else Workers(jobs, gpus_for(settings.device) * (world.size == 1))
        if world.size > 1 and not workers.in_process:
            raise TercetError(
                "torchrun and srun start the processes themselves: leave out --jobs, --devices and --slurm."
            )
        dataset = _trainable(data, settings)
        require_outside(folder, [dataset.root])
        folds = make_folds(dataset, split) if split else [_for_use(dataset, settings)]
        job = _Job(settings, dataset, folder, folds, split is None, Path(stage_folder or folder / "stages"))
        numbers = _fold_numbers(fold, folds, split)
        job.require_unseen_tests(numbers)
        job.require_phases()
        wanted = job.record()
        with held(folder, [wanted.work(), wanted.split, wanted.data_id], below=["fold-*"]):
            record = claim(folder, wanted)
            # A cluster's nodes are not this machine, and a finished run has nothing left to time.
            job.announce(numbers, timed=workers.jobs.slurm is None and not record.folds.keys() >= {*numbers})
            with job.lock():
                claim(folder, wanted).write(folder)  # Another command may have finished a fold since.
            results = workers.each(lambda number: job.run_fold(number, workers, world), numbers)
            models = {number: job.fold_folder(number) / "model" for number in numbers}
            evaluations = {number: result for number, result in zip(numbers, results, strict=True) if result}
            return Run(folder, models, evaluations, job.score_together(list(evaluations)))

    return on_main_process(lead) or Run(folder, {}, {})


def _trainable(data: PathLike | Dataset, recipe: Recipe) -> Dataset:
    checked = check(data, fps=recipe.fps)
    checked.require_trainable()
    for problem in checked.problems if not isinstance(data, Dataset) else []:
        say(f"Warning: {problem.message}")
    return checked.dataset


def _for_use(dataset: Dataset, recipe: Recipe) -> Fold:
    selects = any(member.selects for member in recipe.each_member())
    return hold_out(dataset.videos) if selects else Fold(tuple(dataset.videos))


def _fold_numbers(fold: int | str, folds: list[Fold], split: PathLike | None) -> list[int]:
    numbers = list(range(1, len(folds) + 1))
    if str(fold).lower() == "all":
        return numbers
    if split is None:
        raise TercetError("--fold needs --split, such as --split cholect45-cv or --split 5-fold.")
    if str(fold) not in map(str, numbers):
        raise TercetError(f"The split {split} has the folds {listing(numbers)}; found --fold {fold}.")
    return [int(fold)]


class _Job:
    def __init__(self, recipe: Recipe, dataset: Dataset, folder: Path, folds: list[Fold], for_use: bool, stages: Path):
        self.recipe, self.dataset, self.folder, self.folds = recipe, dataset, folder, folds
        self.for_use, self.stage_folder = for_use, stages
        self.inputs = Inputs(
            dataset.vocabulary, dataset.fps, dataset.phases, compile=recipe.compile, accumulate=recipe.accumulate
        )

    def lock(self) -> FileLock:
        """Folds of one run may be trained by separate commands at once."""
        return FileLock(self.folder / ".lock")

    def fold_folder(self, number: int) -> Path:
        return self.folder / f"fold-{number}" if len(self.folds) > 1 else self.folder

    def record(self) -> RunRecord:
        return RunRecord(
            recipe=self.recipe.written(),
            data=str(self.dataset.root.resolve()),
            data_id=digest(
                [digest(v.name, v.ids, v.frames.tobytes(), v.labels.tobytes()) for v in self.dataset.videos]
            ),
            split=None if self.for_use else [fold.names() for fold in self.folds],
            stage_folder=os.path.relpath(self.stage_folder, self.folder),
        )

    def require_unseen_tests(self, numbers: list[int]) -> None:
        tests = [video for number in numbers for video in self.folds[number - 1].test]
        for card in build.parents(self.recipe):
            if seen := [v.name for v in tests if how_seen(card, marks_of(v, self.dataset.fps), v.patient)]:
                raise TercetError(
                    f"The model in `init` has seen the test videos {listing(seen)}, or their patients. "
                    "Test on other videos."
                )

    def require_phases(self) -> None:
        if self.recipe.phase and not self.dataset.phases:
            raise TercetError(f"phase=true needs phase labels, and {self.dataset.root} has none. Leave it out.")
        members = self.recipe.each_member()
        if not self.dataset.phases and any(member.phase for member in members):
            say(f"{self.dataset.root} has no phases, so no member learns them.")
        if repeated := len(members) - len(self.recipe.distinct_members(has_phases=bool(self.dataset.phases))):
            say(f"Leaving out {counted(repeated, 'member')} that would be the same as another.")

    def announce(self, numbers: list[int], *, timed: bool) -> None:
        plan = Plan()
        for number in numbers:
            self._build(number, plan)
            if self.folds[number - 1].test:
                plan.get(self._predict_stage(number))
        trained = [stage for stage in plan.listed.values() if isinstance(stage, FrameStage)]
        for distinct in {stage.frame.model_dump_json(): stage for stage in trained}.values():
            distinct.spec()
        frames = sum(len(video.frames) for video in self.dataset.videos)
        say(f"Recipe {self.recipe.name} on {counted(len(self.dataset.videos), 'video')}, {frames:,} frames:")
        for number in numbers:
            if values := self.recipe.chosen(count := self._frames(number)):
                words = ", ".join(f"{key} {json.dumps(value)}" for key, value in values.items())
                say(f"  {self._prefix(number)}set for {count:,} frames: {words}")
        for stage in plan.listed.values():
            say(f"  {stage.label}" + (f": {stage.detail()}" if stage.detail() else ""))
        chosen = any(stage.inputs.validation for stage in trained)
        selects = any(member.selects for member in self.recipe.each_member())
        rough = ", give or take what validation chooses" if chosen and selects and len(trained) > len(numbers) else ""
        say(f"In all: {counted(len(plan.listed), 'stage')} and {counted(plan.epochs, 'epoch')} of frame models{rough}.")
        if timed and (seconds := training_seconds(trained)):
            say(
                f"Training them from the start takes {roughly(seconds)} on one device like this ({trained[0].runtime})."
            )
        if selects and not chosen:
            say("There are no validation videos, so nothing is selected: the recipe's fixed settings apply.")

    def _prefix(self, number: int) -> str:
        return f"fold {number}: " if len(self.folds) > 1 else ""

    def _frames(self, number: int) -> int:
        fold = self.folds[number - 1]
        return sum(len(video.frames) for video in fold.train + fold.validation)

    def _build(self, number: int, stages: Stages) -> build.Trained:
        fold = self.folds[number - 1]
        inputs = replace(self.inputs, train=fold.train, validation=fold.validation)
        return build.build(
            self.recipe.settled(self._frames(number)), inputs, stages, self._prefix(number), refit=self.for_use
        )

    def _predict_stage(self, number: int) -> PredictStage:
        label, model = f"{self._prefix(number)}test predictions", self.fold_folder(number) / "model"
        return PredictStage(label, model, self.folds[number - 1].test, self.recipe)

    def _kept(self, number: int) -> FoldRecord | None:
        """A fold that other versions of the methods finished. An upgrade does not train it again."""
        finished = read_run(self.folder).folds.get(number)
        if finished is None or not finished.is_from_other_methods:
            return None
        try:
            checked_weights(self.fold_folder(number) / "model")
        except TercetError:
            return None
        say(f"{self._prefix(number)}Keeping the model that another version trained. To train anew, use another --out.")
        return finished

    def run_fold(self, number: int, workers: Workers, world: World) -> Evaluation | None:
        fold, folder = self.folds[number - 1], self.fold_folder(number)
        stages = Stages(self.stage_folder, workers, world)
        if (finished := self._kept(number)) is None:
            trained = self._build(number, stages)
            build.save(trained, folder / "model")
            finished = FoldRecord(
                videos=fold.names(),
                stages={},
                searches=[built.search for built in trained.validated if built.search],
                methods={name: version for name, version in METHOD_VERSIONS.items() if name in stages.methods},
            )
        predicted = stages.get(self._predict_stage(number)).folder / "predictions" if fold.test else None
        with self.lock():
            if predicted:
                merge([predicted], folder / "predictions")
            if evaluation := self._score(folder, fold.test):
                write_json(folder / "evaluation.json", evaluation.to_json())
            finished.stages |= {done.folder.name: done.label for done in stages.used.values()}
            finished.mean_ap = evaluation.mean_ap if evaluation else None
            record = read_run(self.folder)
            record.folds[number] = finished
            record.write(self.folder)
            self._gather(record)
        return evaluation

    def _score(self, folder: Path, videos: Sequence[Video]) -> Evaluation | None:
        if not any(video.labels.any() for video in videos):
            return None
        return evaluate(folder / "predictions", replace(self.dataset, videos=list(videos)))

    @cached_property
    def _tests_once(self) -> bool:
        """Whether no video is a test video of two folds, so that their predictions can share a folder."""
        tests = [video for fold in self.folds for video in fold.test]
        return len(tests) == len({*tests})

    def score_together(self, numbers: list[int]) -> Evaluation | None:
        if len(numbers) < 2 or not self._tests_once:
            return None
        with self.lock():
            return self._score(self.folder, [video for number in numbers for video in self.folds[number - 1].test])

    def _gather(self, record: RunRecord) -> None:
        """Put all finished folds' metrics in one file, and their predictions in one folder."""
        stages = [stage for fold in record.folds.values() for stage in fold.stages.items()]
        labels = {name: label for name, label in stages if (self.stage_folder / name).exists()}
        histories = {
            label: read_stage(self.stage_folder / name)["result"].get("history", []) for name, label in labels.items()
        }
        write_metrics(
            self.folder / "metrics.csv", [{"stage": k, **row} for k, rows in histories.items() for row in rows]
        )
        tested = [number for number, fold in record.folds.items() if fold.videos["test"]]
        if len(self.folds) > 1 and tested and self._tests_once:
            own = {video.name for fold in self.folds for video in fold.test}
            merge([self.fold_folder(n) / "predictions" for n in tested], self.folder / "predictions", withdrawn=own)
