"""The stage that stands in for a frame model, where a dataset has features in place of pictures."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tercet.data.dataset import Video
from tercet.errors import TercetError
from tercet.files import atomic
from tercet.media.features import FeatureFile
from tercet.methods.head_prior import refit_head
from tercet.models.frame import FrameModel
from tercet.models.spec import GIVEN_FEATURES, FrameSpec
from tercet.models.store import WEIGHTS, write_weights
from tercet.pipeline.feature_stages import FEATURES, SCORES
from tercet.pipeline.frame_stage import VALIDATION_SCORES, save_array
from tercet.pipeline.inputs import Inputs
from tercet.pipeline.stage import Result, Stage
from tercet.training.distributed import SINGLE_PROCESS, World

_MOST_FOR_HEAD = 20_000


@dataclass(frozen=True)
class GivenFeaturesStage(Stage):
    """The stage that standardises a dataset's features and fits a linear head on them.

    Later stages use its folder both as a frame model's folder and as a feature stage's folder.
    """

    kind = "given-features"
    label: str
    inputs: Inputs
    residual: float | None
    spread: float

    @property
    def _videos(self) -> tuple[Video, ...]:
        return self.inputs.train + self.inputs.validation

    def settings(self) -> dict[str, Any]:
        return {"videos": self.inputs.names(), "residual": self.residual, "spread": self.spread}

    def content(self) -> object:
        stamps = [(video.source.stamp(), video.label_hash()) for video in self._videos if video.source]
        return self.inputs.vocabulary.to_json(), self.inputs.fps, stamps

    def guess(self) -> Result:
        return {"epoch": None}

    def run(self, folder: Path, world: World = SINGLE_PROCESS) -> Result:
        with atomic(folder / FEATURES) as file:
            features, trained = self._gathered(file), self.inputs.sizes[0]
            shape: dict[str, Any] = {"backbone_args": {"width": features.shape[1]}, "mean": (0, 0, 0), "std": (1, 1, 1)}
            spec = FrameSpec(backbone=GIVEN_FEATURES, image_size=1, residual=self.residual, **shape)
            with torch.random.fork_rng([]):
                model = FrameModel(spec, self.inputs.vocabulary).eval()
            some = slice(0, trained, trained // _MOST_FOR_HEAD + 1)
            sample = torch.tensor(features[some])
            deviation = sample.std(0, correction=0)
            model.backbone.mean, model.backbone.deviation = sample.mean(0), deviation.where(deviation > 1e-6, 1)
            targets = model.layout.joined(self.inputs.targets(model.layout))[some]
            refit_head(model, model.backbone(sample).numpy(), targets, self.spread)
            scores = []
            for rows in np.array_split(features, len(features) // _MOST_FOR_HEAD + 1):
                rows[:] = model.backbone(torch.tensor(rows)).numpy()
                scores.append(model.classify(torch.tensor(rows)).detach().sigmoid().numpy())
            features.flush()
        save_array(folder / SCORES, np.concatenate(scores)[:, : len(self.inputs.vocabulary)])
        save_array(folder / VALIDATION_SCORES, np.concatenate(scores)[trained:])
        write_weights(folder / WEIGHTS, model.state_dict())
        return {"epoch": None, "spec": spec.model_dump(mode="json")}

    def _gathered(self, file: Path) -> np.memmap:
        """Gather the features of all labelled frames into one memory-mapped array on disk."""
        features, start = None, 0
        for video in self._videos:
            assert isinstance(video.source, FeatureFile)
            own = video.source.features(video.frames)
            if features is None:
                shape = sum(len(each.frames) for each in self._videos), own.shape[1]
                features = np.lib.format.open_memmap(file, "w+", np.float32, shape)
            if own.shape[1] != features.shape[1]:
                widths = f"{own.shape[1]} features a frame, and {self._videos[0].name} has {features.shape[1]}"
                raise TercetError(f"{video.source.path}: has {widths}. Extract them all with one model.")
            features[start : (start := start + len(own))] = own
        assert features is not None
        return features
