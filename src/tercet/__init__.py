"""Tercet recognises surgical actions, as (instrument, verb, target) triplets, in laparoscopic video."""

import importlib
from typing import TYPE_CHECKING, Any

from tercet.errors import TercetError as TercetError

if TYPE_CHECKING:
    from tercet.data.cache import cache as cache
    from tercet.data.check import check as check
    from tercet.data.download import download as download
    from tercet.data.load import load_dataset as load_dataset
    from tercet.data.synthetic import make_synthetic as make_synthetic
    from tercet.evaluation.compare import compare as compare
    from tercet.evaluation.evaluate import evaluate as evaluate
    from tercet.inference.export import export as export
    from tercet.inference.live import Session as Session
    from tercet.inference.live import live as live
    from tercet.inference.predictor import load as load
    from tercet.inference.predictor import predict as predict
    from tercet.jobs import Jobs as Jobs
    from tercet.models.sd_swin import import_sd_swin as import_sd_swin
    from tercet.models.store import ensemble as ensemble
    from tercet.pipeline.catalogue import recipes as recipes
    from tercet.pipeline.train import train as train
    from tercet.predictions.find import find as find
    from tercet.reports.site import report as report
    from tercet.workflows.demo import demo as demo
    from tercet.workflows.sweep import sweep as sweep

# Each name is imported when it is first used, so that only what needs PyTorch waits for it.
_API = {
    "Jobs": "jobs",
    "cache": "data.cache",
    "check": "data.check",
    "download": "data.download",
    "load_dataset": "data.load",
    "make_synthetic": "data.synthetic",
    "compare": "evaluation.compare",
    "evaluate": "evaluation.evaluate",
    "export": "inference.export",
    "Session": "inference.live",
    "live": "inference.live",
    "load": "inference.predictor",
    "predict": "inference.predictor",
    "import_sd_swin": "models.sd_swin",
    "ensemble": "models.store",
    "recipes": "pipeline.catalogue",
    "train": "pipeline.train",
    "find": "predictions.find",
    "report": "reports.site",
    "demo": "workflows.demo",
    "sweep": "workflows.sweep",
}
__all__ = ["TercetError", *_API]


def __getattr__(name: str) -> Any:
    if name not in _API:
        raise AttributeError(f"module 'tercet' has no attribute '{name}'")
    return getattr(importlib.import_module(f"tercet.{_API[name]}"), name)
