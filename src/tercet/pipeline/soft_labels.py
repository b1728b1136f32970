"""The stage in which a teacher labels the unlabelled frames and fills the gaps in partial labels."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit

from tercet.console import progress
from tercet.inference.encoder import encode_cached
from tercet.methods.distillation import completed
from tercet.models.frame import FrameModel
from tercet.models.layout import Layout
from tercet.models.spec import FrameSpec
from tercet.models.store import Stored, read_spec
from tercet.outputs.boxes import MOST_BOXES, taught_boxes
from tercet.pipeline.feature_stages import trained_model
from tercet.pipeline.frame_stage import save_array
from tercet.pipeline.inputs import Inputs, soft_file
from tercet.pipeline.members import FrameSettings
from tercet.pipeline.stage import Pass, Result, Stage, StageResult
from tercet.pipeline.start import further_outputs
from tercet.runtime import Runtime
from tercet.training.distributed import SINGLE_PROCESS, World

_GIVEN_TEACHERS_SAY = 0.5
"""The weight of a given teacher in a target that also has a label. A teacher that the run trains gets 0 there."""


@dataclass(frozen=True)
class SoftLabelStage(Stage):
    kind = "soft-labels"
    label: str
    teacher: StageResult | Path
    """The teacher: a frame model of this run, or the folder of a finished model."""
    inputs: Inputs
    """The student's inputs, including any unlabelled videos."""
    student: FrameSettings

    def settings(self) -> dict[str, Any]:
        teacher = read_spec(self.teacher).card.id if isinstance(self.teacher, Path) else self.teacher.folder.name
        return {
            "teacher": teacher,
            "videos": self.inputs.names(),
            "outputs": further_outputs(self.student, self.inputs),
        }

    def content(self) -> object:
        return self.inputs.content(self.student.image_size)

    def passes(self) -> list[Pass]:
        if isinstance(self.teacher, StageResult):
            # The main dataset's frames are scored only where their labels are partial.
            return [Pass(FrameSpec(**self.teacher.result["spec"]), 2 * sum(self.inputs.sizes[1:]))]
        return [Pass(member.frame, 2 * sum(self.inputs.sizes)) for member in read_spec(self.teacher).members]

    def _frame_models(self) -> list[tuple[FrameModel, float]]:
        if isinstance(self.teacher, StageResult):
            return [(trained_model(self.teacher, self.inputs), 1.0)]
        stored = Stored(self.teacher)
        return [(stored.frame_model(number), member.weight) for number, member in enumerate(stored.spec.members)]

    def run(self, folder: Path, world: World = SINGLE_PROCESS) -> Result:
        layout = Layout(self.inputs.vocabulary, further_outputs(self.student, self.inputs))
        hard, say = self.inputs.targets(layout), _GIVEN_TEACHERS_SAY * isinstance(self.teacher, Path)
        rows = np.flatnonzero(np.isnan(layout.joined(hard)).any(axis=1) | bool(say))
        scores, boxes = self._taught(layout, rows, len(hard["triplet"]))
        taught = {name: scores[:, columns] for name, columns in layout.heads.items()}
        soft = {name: np.where(np.isnan(hard[name]), each, hard[name]) for name, each in taught.items()}
        soft |= completed(hard, taught, layout.vocabulary)
        for name, own in soft.items():
            mixed = np.where(np.isnan(taught[name]), own, (1 - say) * own + say * taught[name])
            save_array(soft_file(folder, name), mixed.astype(np.float16))
        if boxes is not None:
            save_array(soft_file(folder, "boxes"), taught_boxes(hard["boxes"], boxes))
        return {}

    def _taught(self, layout: Layout, rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray | None]:
        """Run the teacher on these rows, and return its members' weighted mean probabilities and any boxes.

        The probabilities follow the student's layout, with NaN where the teacher gives none. The boxes come from the
        first member that predicts them.
        """
        runtime, boxes = Runtime.choose(self.student.device, self.student.precision, False), None
        total, weights = np.zeros((count, len(layout)), np.float32), np.zeros(len(layout), np.float32)
        for model, weight in self._frame_models():
            runtime.place(model)
            frames, sources = (
                self.inputs.frames(self.inputs.pictured, model.spec.image_size),
                layout.rows_in(model.layout),
            )
            keep: dict[str, np.ndarray] = {}
            if model.locator and "boxes" in layout.outputs and boxes is None:
                keep["boxes"] = np.zeros((len(rows), MOST_BOXES, 6 + sum(model.locator.others)), np.float32)
            with progress(self.label, 2 * len(rows)) as advance:
                logits = encode_cached(model, frames, runtime, rows=rows, keep=keep, advance=advance)
                logits += encode_cached(model, frames, runtime, rows=rows, advance=advance, mirror=True)
            total += weight * expit(logits[:, sources] / 2) * (sources >= 0)
            weights += weight * (sources >= 0)
            if keep:
                boxes = np.full((count, MOST_BOXES, 6), np.nan, np.float32)
                boxes[rows] = _in_own_instruments(keep["boxes"][..., :6], model.layout, layout)
        scores = np.full_like(total, np.nan)
        scores[rows] = total[rows] / np.where(weights, weights, np.nan)
        return scores, boxes


def _in_own_instruments(boxes: np.ndarray, theirs: Layout, ours: Layout) -> np.ndarray:
    """Renumber each box's instrument into our vocabulary, and zero the score of a box whose instrument we lack."""
    part = ours.vocabulary.parts[0]
    kinds = (theirs.rows_in(ours)[theirs.heads[part]] - ours.heads[part].start)[boxes[..., 0].astype(int)]
    return np.dstack([kinds, boxes[..., 1] * (kinds >= 0), boxes[..., 2:]])
