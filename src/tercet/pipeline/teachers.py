"""Training teachers, and choosing the epochs whose soft labels a student learns from."""

from dataclasses import replace
from pathlib import Path

from tercet.pipeline.frame_stage import FrameStage
from tercet.pipeline.linear_student import LinearStudents
from tercet.pipeline.members import MemberSettings
from tercet.pipeline.stage import Stages
from tercet.records import Record
from tercet.training.loop import VALIDATION_AP

GRID_STUDENT = "student of epoch"
_SEED_STEP = 1000
"""The gap between the seeds of IESE's teachers, so that runs with neighbouring seeds share no teacher."""


class Search(Record):
    """How a student's teachers were chosen. Each curve has a value for every teacher epoch."""

    teachers: list[str] = []
    """The names of the teachers' stage folders. The teacher whose epochs were searched comes first."""
    epochs: list[int] = []
    teacher_ap: list[float | None] = []
    student_ap: list[float | None] = []
    signal: list[float | None] = []


def teach(
    student: FrameStage, member: MemberSettings, stages: Stages, prefix: str, given: list[int]
) -> tuple[FrameStage, Search]:
    """Train a student's teachers, and return the student that learns from them, with the record of the search.

    If no teacher epochs are given, they are chosen on the validation videos, where there are any.
    """
    distill, settings = member.distill, member.teacher()
    assert distill is not None
    first = FrameStage(f"{prefix}teacher", settings, student.inputs, teaches=True)
    search = Search(epochs=sorted(set(given or distill.from_epochs or ())))
    teachers: list[Path] = []
    if not search.epochs:
        best = distill.fixed_best(settings.epochs)
        if student.inputs.validation:
            teacher = stages.get(first)
            teachers.append(teacher.folder)
            curve = search.teacher_ap = [row.get(VALIDATION_AP) for row in teacher.result["history"]]
            if distill.strategy != "fct" and distill.search == "auto":
                linear = LinearStudents(f"{prefix}linear students", student, teacher.folder, settings.epochs)
                curve = search.signal = stages.get(linear).result["signal"]
            elif distill.strategy != "fct":
                tried = replace(student, only_scored=not distill.keep_students)
                curve = search.student_ap = _grid(tried, teacher.folder, settings.epochs, stages, prefix)
            if known := [value for value in curve if value is not None]:
                best = curve.index(max(known)) + 1
        search.epochs = list(distill.region(best, settings.epochs))
    others = [
        replace(
            first,
            label=first.label + (f" {number + 1}" if number else ""),
            frame=settings.model_copy(update={"seed": settings.seed + _SEED_STEP * number}),
            until=search.epochs[-1],
        )
        for number in range(len(teachers), distill.teachers)
    ]
    teachers += [done.folder for done in stages.get_all(others)]
    search.teachers = [teacher.name for teacher in teachers]
    return replace(student, teachers=tuple(teachers), teacher_epochs=tuple(search.epochs)), search


def _grid(student: FrameStage, teacher: Path, epochs: int, stages: Stages, prefix: str) -> list[float | None]:
    """Train a full student on each epoch of a teacher, and return each student's validation AP."""
    students = [
        replace(student, label=f"{prefix}{GRID_STUDENT} {epoch}", teachers=(teacher,), teacher_epochs=(epoch,))
        for epoch in range(1, epochs + 1)
    ]
    return [done.result[VALIDATION_AP] for done in stages.get_all(students)]
