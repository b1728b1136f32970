"""The work of one `train` call: each fold is trained, predicted and scored in the run's folder."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from filelock import FileLock

from tercet.console import say
from tercet.data.dataset import Dataset, Video
from tercet.data.splits import Fold
from tercet.errors import TercetError, counted, listing
from tercet.evaluation.evaluate import Evaluation, evaluate
from tercet.files import digest, write_json
from tercet.jobs import Workers
from tercet.models.store import checked_weights, model_folder, read_spec
from tercet.pipeline import assembly, build
from tercet.pipeline.inputs import Inputs
from tercet.pipeline.more import Overlap
from tercet.pipeline.predict_stage import PredictStage
from tercet.pipeline.recipe import Recipe
from tercet.pipeline.run import FoldRecord, RunRecord, read_run
from tercet.pipeline.stage import Stages, read_stage
from tercet.pipeline.versions import METHOD_VERSIONS
from tercet.predictions.folder import merge
from tercet.predictions.seen import how_seen, marks_of
from tercet.training.distributed import World
from tercet.training.log import write_metrics


class Job:
    def __init__(
        self,
        recipe: Recipe,
        dataset: Dataset,
        more: list[Dataset],
        unlabelled: Dataset | None,
        teacher: Path | None,
        folder: Path,
        folds: list[Fold],
        for_use: bool,
        stages: Path,
        allow_seen: bool,
    ) -> None:
        self.recipe, self.dataset, self.more, self.folder, self.folds = recipe, dataset, more, folder, folds
        self.for_use, self.stage_folder, self.allow_seen = for_use, stages, allow_seen
        self.teacher = teacher
        given = dataset.vocabulary, dataset.fps, dataset.phases
        self.inputs = Inputs(
            *given, more=tuple(more), unlabelled=unlabelled, compile=recipe.compile, accumulate=recipe.accumulate
        )
        self.overlap = Overlap(self.inputs, recipe.each_member()[0].image_size)

    def lock(self) -> FileLock:
        """Return the run folder's lock, which is needed because separate commands may train its folds at once."""
        return FileLock(self.folder / ".lock")

    def fold_folder(self, number: int) -> Path:
        return self.folder / f"fold-{number}" if len(self.folds) > 1 else self.folder

    def teacher_of(self, number: int) -> Path | None:
        """Return the folder of a fold's teacher: the given model or, if a run with folds was given, its same fold."""
        if self.teacher is None:
            return None
        own = self.teacher / f"fold-{number}"
        folder = model_folder(own if len(self.folds) > 1 and own.is_dir() else self.teacher).absolute()
        ours, theirs = self.dataset.vocabulary, read_spec(folder).card.vocabulary
        if ours.parts != theirs.parts or not set(ours.keys) & set(theirs.keys):
            raise TercetError(
                f"{self.teacher}: scores classes such as {theirs.names[0]}, and {self.dataset.root} labels "
                f"classes such as {ours.names[0]}. A teacher needs some in common with its student."
            )
        return folder

    def inputs_of(self, number: int) -> Inputs:
        return replace(self.overlap.inputs_of(self.folds[number - 1]), teacher=self.teacher_of(number))

    def record(self) -> RunRecord:
        unlabelled = self.inputs.unlabelled.videos if self.inputs.unlabelled else []
        videos = [video for dataset in (self.dataset, *self.more) for video in dataset.videos] + unlabelled
        return RunRecord(
            recipe=self.recipe.written(),
            data=str(self.dataset.root.resolve()),
            more=[str(each.root.resolve()) for each in self.more],
            unlabelled=sorted(video.name for video in unlabelled),
            teacher=str(self.teacher.resolve()) if self.teacher else None,
            data_id=digest([digest(v.name, v.ids, v.frames.tobytes(), v.labels.tobytes()) for v in videos]),
            split=None if self.for_use else [fold.names() for fold in self.folds],
            stage_folder=os.path.relpath(self.stage_folder, self.folder),
        )

    def require_unseen_tests(self, numbers: list[int]) -> None:
        for number in [] if self.allow_seen else numbers:
            for card in assembly.parents(self.recipe, self.teacher_of(number)):
                tests = self.folds[number - 1].test
                if seen := [v.name for v in tests if how_seen(card, marks_of(v, self.dataset.fps), v.patient)]:
                    raise TercetError(
                        f"The {'model in `init` or --teacher' if card.id else 'backbone'} has seen the test videos "
                        f"{listing(seen)}, or their patients. Test on other videos, or pass --allow-seen."
                    )

    def require_phases(self) -> None:
        has_phases = any(dataset.phases for dataset in (self.dataset, *self.more))
        if self.recipe.phase and not has_phases:
            raise TercetError("phase=true needs phase labels, and no dataset has any. Leave it out.")
        members = self.recipe.each_member()
        if not has_phases and any(member.phase for member in members):
            say(f"{self.dataset.root} has no phases, so no member learns them.")
        if repeated := len(members) - len(self.recipe.distinct_members(has_phases=has_phases)):
            say(f"Leaving out {counted(repeated, 'member')} that would be the same as another.")

    def prefix(self, number: int) -> str:
        return f"fold {number}: " if len(self.folds) > 1 else ""

    def frames(self, number: int) -> int:
        fold = self.folds[number - 1]
        return sum(len(video.frames) for video in fold.train + fold.validation)

    def build(self, number: int, inputs: Inputs, stages: Stages) -> build.Trained:
        return build.build(
            self.recipe.settled(self.frames(number), mixed=any(inputs.sizes[1:])),
            inputs,
            stages,
            self.prefix(number),
            refit=self.for_use,
        )

    def predict_stage(self, number: int) -> PredictStage:
        label, model = f"{self.prefix(number)}test predictions", self.fold_folder(number) / "model"
        return PredictStage(label, model, self.folds[number - 1].test, self.recipe)

    def _kept(self, number: int) -> FoldRecord | None:
        """Return a fold's record if other versions of the methods finished it, so an upgrade does not retrain it."""
        finished = read_run(self.folder).folds.get(number)
        if finished is None or not finished.is_from_other_methods:
            return None
        try:
            checked_weights(self.fold_folder(number) / "model")
        except TercetError:
            return None
        say(f"{self.prefix(number)}Keeping the model that another version trained. To train anew, use another --out.")
        return finished

    def run_fold(self, number: int, workers: Workers, world: World) -> Evaluation | None:
        fold, folder = self.folds[number - 1], self.fold_folder(number)
        stages = Stages(self.stage_folder, workers, world)
        if (finished := self._kept(number)) is None:
            inputs = self.inputs_of(number).undamaged(self.recipe.each_member()[0].image_size)
            trained = self.build(number, inputs, stages)
            assembly.save(trained, folder / "model")
            finished = FoldRecord(
                videos=fold.names(),
                stages={},
                left_out=list(self.overlap.left_out(fold).values()),
                searches=[built.search for built in trained.validated if built.search],
                methods={name: version for name, version in METHOD_VERSIONS.items() if name in stages.methods},
            )
        predicted = stages.get(self.predict_stage(number)).folder / "predictions" if fold.test else None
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
        if not any(video.labels[video.fully_labelled].any() for video in videos):
            return None
        return evaluate(folder / "predictions", replace(self.dataset, videos=list(videos)), allow_seen=self.allow_seen)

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
