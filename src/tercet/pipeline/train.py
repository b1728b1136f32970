"""`train`: check the data, plan the stages, run them for each fold, and score the test videos."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tercet.console import say
from tercet.data.check import check
from tercet.data.dataset import Dataset
from tercet.data.load import require_outside
from tercet.data.problems import summarised
from tercet.data.splits import Fold, hold_out, make_folds
from tercet.errors import TercetError, counted, listing
from tercet.evaluation.evaluate import Evaluation, over_folds
from tercet.evaluation.layout import figure
from tercet.files import PathLike, as_path
from tercet.folders import held
from tercet.jobs import Jobs, Workers
from tercet.pipeline.announcement import announce
from tercet.pipeline.assembly import lookout_for
from tercet.pipeline.catalogue import DEFAULT_RECIPE, FEATURE_RECIPE
from tercet.pipeline.job import Job
from tercet.pipeline.more import usable
from tercet.pipeline.overrides import Overrides
from tercet.pipeline.recipe import Recipe, load_recipe
from tercet.pipeline.run import claim
from tercet.pipeline.stage import on_main_process
from tercet.pipeline.unlabelled import default_budget, pick
from tercet.results import Tabular, bars
from tercet.runtime import gpus_for
from tercet.training.distributed import World

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False)
class Run(Tabular):
    """The result of `train`. Folds count from 1, and a run without folds has only number 1."""

    folder: Path
    models: dict[int, Path]
    evaluations: dict[int, Evaluation]
    """The evaluation of each fold that has test videos, by fold number."""
    together: Evaluation | None = None
    """The evaluation of all the folds' test videos together, as `evaluate` gives it.

    It is None if there is only one fold, or if folds share a test video.
    """

    @property
    def model(self) -> Path:
        if len(self.models) > 1:
            raise TercetError(f"{self.folder}: has a model for each fold. Pick one from `models`.")
        return next(iter(self.models.values()))

    def __repr__(self) -> str:
        score = f", triplet AP {figure(*self.summary()['ivt'])}" if "ivt" in self.summary() else ""
        return f"<Run in {self.folder}: {counted(len(self.models), 'model')}{score}>"

    def records(self) -> list[dict[str, Any]]:
        return [{"fold": number, **each.mean_ap} for number, each in self.evaluations.items()]

    def plot(self, axes: "Axes | None" = None) -> "Axes":
        """Draw a bar chart of each fold's triplet AP."""
        return bars(
            {f"Fold {n}": each.mean_ap["ivt"] or 0 for n, each in self.evaluations.items()}, "Triplet AP (%)", axes
        )

    def summary(self) -> dict[str, tuple[float, float | None]]:
        """Return each AP's mean and sample standard deviation over the folds."""
        return over_folds([evaluation.mean_ap for evaluation in self.evaluations.values()])


def train(
    data: PathLike | Dataset,
    out: PathLike,
    *,
    more: Sequence[PathLike | Dataset] = (),
    unlabelled: PathLike | Sequence[PathLike] = (),
    teacher: PathLike | None = None,
    recipe: PathLike | None = None,
    split: PathLike | None = None,
    fold: int | str = "all",
    set: Overrides = (),
    stage_folder: PathLike | None = None,
    jobs: Jobs | Workers | None = None,
    allow_seen: bool = False,
) -> Run:
    """Train a recipe on a dataset. The same call again resumes, and repeats nothing that is finished.

    `more` are further datasets, whose labels may be partial. `unlabelled` are videos, frame folders, folders of them
    or datasets, which a teacher labels. Both are used only for training, with any held-out operation left out.
    `teacher` is a finished model to learn from, or a run whose folds each teach the same fold of this one.

    Without a split, one final model is trained on every video. With a split, each fold's test videos are predicted
    and scored. Runs with the same `stage_folder` share the stages that they have in common. `allow_seen` admits
    test videos that the starting weights have seen, and every score then says so.

    Under torchrun or srun, the processes train together; all but the first return a run with no models.
    """
    settings, folder = load_recipe(recipe or DEFAULT_RECIPE, set), as_path(out)
    archive = list(unlabelled) if isinstance(unlabelled, Sequence) and not isinstance(unlabelled, str) else [unlabelled]

    def lead(world: World) -> Run:
        nonlocal settings
        workers = jobs if isinstance(jobs, Workers) else Workers(jobs, gpus_for(settings.device) * (world.size == 1))
        if world.size > 1 and not workers.in_process:
            raise TercetError(
                "torchrun and srun start the processes themselves: leave out --jobs, --devices and --slurm."
            )
        dataset = _trainable(data, settings)
        if dataset.has_features and recipe is None:
            settings = load_recipe(FEATURE_RECIPE, set)
        _require_same_kind(dataset, settings, bool(more or archive or teacher))
        further = usable(more, dataset, settings)
        require_outside(folder, [each.root for each in (dataset, *further)] + archive)
        folds = make_folds(dataset, split) if split else [_for_use(dataset, settings)]
        numbers, stages = _fold_numbers(fold, folds, split), Path(stage_folder or folder / "stages")
        budget = settings.unlabelled.frames or default_budget(sum(len(video.frames) for video in dataset.videos))
        picked = pick(archive, dataset, budget, lookout_for(settings)) if archive else None
        for each in (each for each in (*further, picked) if each and each.has_features):
            raise TercetError(f"{each.root}: has features in place of pictures, and only DATA may.")
        job = Job(
            settings,
            dataset,
            further,
            picked,
            Path(teacher) if teacher else None,
            folder,
            folds,
            split is None,
            stages,
            allow_seen,
        )
        job.require_unseen_tests(numbers)
        job.require_phases()
        wanted = job.record()
        with held(folder, [wanted.work(), wanted.split, wanted.data_id], below=["fold-*"]):
            record = claim(folder, wanted)
            # Local timings say nothing about a cluster's nodes, and a finished run has nothing left to time.
            announce(
                job, numbers, workers.count, timed=workers.jobs.slurm is None and not record.folds.keys() >= {*numbers}
            )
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
    for problem in summarised(checked.problems) if not isinstance(data, Dataset) else []:
        say(f"Warning: {problem.message}")
    return checked.dataset


def _require_same_kind(dataset: Dataset, recipe: Recipe, has_more: bool) -> None:
    if any((each.picture_size is None) != dataset.has_features for each in recipe.frame_models()):
        advice = f"Use --recipe {FEATURE_RECIPE}" if dataset.has_features else "Give it a folder with features/ alone"
        has, reads = ("features", "pictures") if dataset.has_features else ("pictures", "features")
        raise TercetError(f"{dataset.root}: has {has}, and the recipe {recipe.name} reads {reads}. {advice}.")
    if dataset.has_features and has_more:
        raise TercetError(f"{dataset.root}: has features, which take no further datasets, --unlabelled or --teacher.")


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
