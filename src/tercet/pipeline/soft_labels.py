"""The stage in which a teacher labels what nobody did: unlabelled frames, and the gaps in partial labels."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit

from tercet.console import progress
from tercet.inference.encoder import encode_cached
from tercet.methods.distillation import completed
from tercet.pipeline.feature_stages import trained_model
from tercet.pipeline.frame_stage import save_array
from tercet.pipeline.inputs import Inputs, soft_file
from tercet.pipeline.stage import Result, Stage, StageResult
from tercet.runtime import Runtime
from tercet.training.distributed import SINGLE_PROCESS, World


@dataclass(frozen=True)
class SoftLabelStage(Stage):
    kind = "soft-labels"
    label: str
    teacher: StageResult
    inputs: Inputs
    """With the unlabelled videos."""
    image_size: int
    device: str
    precision: str

    def settings(self) -> dict[str, Any]:
        return {"teacher": self.teacher.folder.name, "videos": self.inputs.names()}

    def content(self) -> object:
        return self.inputs.content(self.image_size)

    def run(self, folder: Path, world: World = SINGLE_PROCESS) -> Result:
        model, runtime = trained_model(self.teacher, self.inputs), Runtime.choose(self.device, self.precision, False)
        runtime.place(model)
        layout, hard = model.layout, self.inputs.targets(model.layout)
        actions = ["triplet", *self.inputs.vocabulary.parts]
        rows = np.flatnonzero(np.any([np.isnan(hard[name]).any(axis=1) for name in actions], axis=0))
        frames = self.inputs.frames(self.inputs.pictured, self.image_size)
        with progress(self.label, 2 * len(rows)) as advance:
            views = [
                encode_cached(model, frames, runtime, rows=rows, advance=advance, mirror=side) for side in (False, True)
            ]
        scores = expit((views[0] + views[1]) / 2)
        taught = {name: scores[:, layout.heads[name]] for name in actions}
        for name, values in completed(hard, taught, self.inputs.vocabulary).items():
            save_array(soft_file(folder, name), values.astype(np.float16))
        return {}
