"""An end-to-end demo on synthetic data, which uses the ordinary code and needs no network."""

from dataclasses import dataclass
from pathlib import Path

from tercet.console import say
from tercet.data.load import layout
from tercet.data.synthetic import make_synthetic
from tercet.evaluation.evaluate import Evaluation, evaluate
from tercet.files import PathLike, as_path
from tercet.folders import held, require_empty
from tercet.inference.archive import predict
from tercet.inference.predictor import load
from tercet.pipeline.train import train
from tercet.reports.site import report

_SMALL = {
    "backbone": "test_resnet",
    "weights": "none",
    "freeze": 0,
    "image_size": 64,
    "epochs": 6,
    "optimizer.lr": 5e-3,
    "augment.colour": 0.01,
    "augment.scale": 0.15,
    "augment.rotate": 15,
}


@dataclass(frozen=True)
class Demo:
    evaluation: Evaluation
    report: Path


def demo(out: PathLike = "tercet-demo", *, precision: str = "auto") -> Demo:
    """Generate a dataset, train a tiny model from scratch, then predict, score and report on other videos."""
    folder = as_path(out)
    training, test = folder / "synthetic-train", folder / "synthetic-test"
    with held(folder):
        if not training.exists():
            require_empty(folder)
        say("Drawing a synthetic dataset.")
        for root, videos, first in ((training, 8, 1), (test, 2, 9)):
            if not layout(root):
                make_synthetic(root, videos=videos, first=first)
        trained = train(training, folder / "run", recipe="quick", set=_SMALL | {"precision": precision}).model
        predict(model := load(trained, precision=precision), test, folder / "predictions")
        page = report(folder / "predictions", folder / "report", labels=test, model=model)
        return Demo(evaluate(folder / "predictions", test), page)
