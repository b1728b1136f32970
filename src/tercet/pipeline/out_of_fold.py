"""Scores of the training videos by heads that were fitted without them, for a model with no validation videos.

The backbone has seen those videos, so these scores are too good to report. They do show where a threshold lies.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.special import expit

from tercet.data.dataset import Video
from tercet.data.splits import by_patient, k_folds
from tercet.methods.head_prior import refit_head
from tercet.pipeline.feature_stages import head_data, trained_model
from tercet.pipeline.frame_stage import save_array
from tercet.pipeline.inputs import Inputs
from tercet.pipeline.stage import Result, Stage, StageResult
from tercet.training.distributed import SINGLE_PROCESS, World

_FOLDS = 4
_ENOUGH_FRAMES = 20_000


def folds_of(inputs: Inputs) -> list[Inputs]:
    """Split the training videos into folds, each of which holds some of them out as its `validation`.

    Return no folds if there is only one video or patient.
    """
    groups: list[list[Video]] = []
    for group in by_patient(inputs.train):
        if len(groups) < 2 or sum(len(video.frames) for each in groups for video in each) < _ENOUGH_FRAMES:
            groups.append(group)
    folds = k_folds([v for group in groups for v in group], min(len(groups), _FOLDS)) if len(groups) > 1 else []
    return [replace(inputs, train=tuple(v for v in inputs.train if v not in f.test), validation=f.test) for f in folds]


def scored_by(folds: list[Inputs], inputs: Inputs) -> Inputs:
    """Return the inputs with only the training videos that these folds hold out.

    Soft labels cover all the training videos, so they are dropped if any video is.
    """
    videos = tuple(video for video in inputs.train if any(video in fold.validation for fold in folds))
    return inputs if videos == inputs.train else replace(inputs, train=videos, soft=None)


@dataclass(frozen=True)
class OutOfFoldStage(Stage):
    kind = "out-of-fold"
    label: str
    frame_model: StageResult
    features: Path
    """The folder with the features of the videos that `scored_by` keeps."""
    inputs: Inputs
    spread: float

    def detail(self) -> str:
        return f"{len(folds_of(self.inputs))} heads, each fitted without some videos"

    def settings(self) -> dict[str, Any]:
        folds = [fold.names()["validation"] for fold in folds_of(self.inputs)]
        return {"features": self.features.name, "spread": self.spread, "folds": folds}

    def run(self, folder: Path, world: World = SINGLE_PROCESS) -> Result:
        folds = folds_of(self.inputs)
        scored = scored_by(folds, self.inputs)
        model = trained_model(self.frame_model, scored)
        features, local, targets = head_data(model, self.features, scored)
        ends = np.cumsum([len(video.frames) for video in scored.train])
        rows = {video: np.arange(end - len(video.frames), end) for video, end in zip(scored.train, ends, strict=True)}
        for number, fold in enumerate(folds):
            held = np.concatenate([rows[video] for video in fold.validation])
            rest = np.setdiff1d(np.arange(len(targets)), held)
            refit_head(model, features[rest], targets[rest], self.spread, local[rest])
            logits = model.classify(torch.tensor(features[held]), torch.tensor(local[held]))
            save_array(scores_file(folder, number), expit(logits.detach().numpy()))
        return {}


def scores_file(stage: Path, fold: int) -> Path:
    return stage / f"fold-{fold + 1}.npy"
