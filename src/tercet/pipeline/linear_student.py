"""The automatic teacher search: a closed-form linear student, on frozen features, for each teacher epoch."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tercet.methods.distillation import read_soft_labels, soft_label_file
from tercet.pipeline.feature_stages import FEATURES, write_features
from tercet.pipeline.frame_stage import FrameStage
from tercet.pipeline.stage import Result, Stage
from tercet.pipeline.start import new_model
from tercet.pipeline.validation import Validation
from tercet.training.distributed import SINGLE_PROCESS, World

_RIDGE = 0.1
"""The ridge penalty, as a share of the mean diagonal of the centred features' Gram matrix."""


def linear_student_ap(features: np.ndarray, soft_labels: Iterable[np.ndarray], validation: Validation) -> list[float]:
    """Return the validation AP of a ridge regression onto each set of soft labels.

    `features` holds the training frames, then the validation frames. All the students share one matrix inverse.
    """
    count = sum(len(video.frames) for video in validation.inputs.train)
    mean = features[:count].mean(axis=0)
    train, held_out = features[:count] - mean, features[count:] - mean
    gram = (train.T @ train).astype(float)
    readout = held_out @ np.linalg.inv(gram + (_RIDGE * gram.diagonal().mean() + 1e-9) * np.eye(len(gram)))
    scores = (readout @ (train.T @ (soft - soft.mean(axis=0))) + soft.mean(axis=0) for soft in soft_labels)
    return [validation.ap(each) for each in scores]


@dataclass(frozen=True)
class LinearStudents(Stage):
    """The stage that scores each teacher epoch with a linear student.

    It costs one pass of the student's initial backbone over the frames, however many epochs there are.
    """

    kind = "search"
    label: str
    student: FrameStage
    teacher: Path
    teacher_epochs: int

    def settings(self) -> dict[str, Any]:
        return {"student": self.student.settings(), "teacher": self.teacher.name}

    def methods(self) -> list[str]:
        return [self.kind, "features"]

    def content(self) -> object:
        return self.student.content()

    def guess(self) -> Result:
        return {"signal": []}

    def run(self, folder: Path, world: World = SINGLE_PROCESS) -> Result:
        inputs = self.student.inputs
        with self.student.runtime.repeatable():
            model, _ = new_model(self.student.frame, inputs)
        write_features(folder, self.label, model, inputs.without_more(), self.student.runtime)
        files = (soft_label_file(self.teacher, epoch) for epoch in range(1, self.teacher_epochs + 1))
        soft_labels = (read_soft_labels(file, inputs.train)[:, : len(inputs.vocabulary)] for file in files)
        aps = linear_student_ap(
            np.load(folder / FEATURES, mmap_mode="r"), soft_labels, Validation(inputs, model.spec.image_size)
        )
        return {"signal": [None if np.isnan(ap) else ap for ap in aps]}
