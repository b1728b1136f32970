"""The stage that predicts a fold's test videos."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tercet.data.dataset import Video
from tercet.errors import TercetError
from tercet.inference.archive import predict_sources
from tercet.inference.predictor import load
from tercet.models.store import read_spec
from tercet.pipeline.recipe import Recipe
from tercet.pipeline.stage import Result, Stage
from tercet.training.distributed import SINGLE_PROCESS, World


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
        recipe = self.recipe
        kinds = [each.temporal.kind for each in recipe.each_member() if each.temporal and each.temporal.custom()]
        options: dict[str, Any] = {"device": recipe.device, "precision": recipe.precision, "compile": recipe.compile}
        model = load(self.model, temporal=kinds, **options)
        sources = [video.source for video in self.videos if video.source]
        if failed := predict_sources(model, sources, folder / "predictions").failed:
            raise TercetError("\n".join(failed.values()))
        return {}
