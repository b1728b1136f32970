"""Training teachers, and choosing the epochs whose soft labels a student learns from."""

from dataclasses import dataclass, replace
from pathlib import Path

from tercet.pipeline.frame_stage import FrameStage
from tercet.pipeline.inputs import Inputs
from tercet.pipeline.recipe import MemberSettings
from tercet.pipeline.stage import Stages
from tercet.predictions.card import Record
from tercet.training.loop import VALIDATION_AP

_SEED_STEP = 1000
"""Between IESE's teachers, so that runs with neighbouring seeds share none."""


class Search(Record):
    """How a student's teachers were chosen. Each curve has a value for every teacher epoch."""

    teachers: list[str] = []
    """Stage folders, the searched one first."""
    epochs: list[int] = []
    teacher_ap: list[float | None] = []
    student_ap: list[float | None] = []
    signal: list[float] = []


@dataclass(frozen=True)
class Taught:
    student: FrameStage
    search: Search


def best_epoch(curve: list[float | None] | list[float], otherwise: int) -> int:
    """The earliest epoch with the highest value."""
    known = [value for value in curve if value is not None]
    return curve.index(max(known)) + 1 if known else otherwise


def teach(
    student: FrameStage, member: MemberSettings, inputs: Inputs, stages: Stages, prefix: str, given: list[int]
) -> Taught:
    """Give a student its teachers. With no epochs given, they are chosen on the validation videos."""
    distill, settings = member.distill, member.teacher()
    assert distill is not None
    first = FrameStage(f"{prefix}teacher", settings, inputs, teaches=True)
    epochs, search = tuple(sorted(set(given or distill.from_epochs or ()))), Search()
    teachers: list[Path] = []
    if not epochs:
        best = distill.fixed_best(settings.epochs)
        if inputs.validation:
            teacher = stages.get(first)
            teachers.append(teacher.folder)
            curve = search.teacher_ap = [row.get(VALIDATION_AP) for row in teacher.result["history"]]
            if distill.strategy != "fct":
                grid = [
                    replace(
                        student, label=f"{prefix}student of epoch {n}", teachers=(teacher.folder,), teacher_epochs=(n,)
                    )
                    for n in range(1, settings.epochs + 1)
                ]
                curve = search.student_ap = [done.result[VALIDATION_AP] for done in stages.get_all(grid)]
            best = best_epoch(curve, best)
        epochs = distill.region(best, settings.epochs)
    others = [
        replace(
            first,
            label=first.label + (f" {number + 1}" if number else ""),
            frame=settings.model_copy(update={"seed": settings.seed + _SEED_STEP * number}),
            until=epochs[-1],
        )
        for number in range(len(teachers), distill.teachers)
    ]
    teachers += [done.folder for done in stages.get_all(others)]
    search.teachers, search.epochs = [teacher.name for teacher in teachers], list(epochs)
    return Taught(replace(student, teachers=tuple(teachers), teacher_epochs=epochs), search)
