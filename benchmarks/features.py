"""Each feature at a usual size and at ten times that, with a tiny backbone. `run.py` calls this for each figure."""

import importlib
import json
import sys
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import inputs
import numpy as np

import tercet

TINY = {"backbone": "test_resnet", "weights": "none", "image_size": 64, "epochs": 1, "batch_size": 16, "select": "last"}


class Inputs:
    """Each input is made when it is first asked for."""

    def __init__(self, work, scale):
        self.work, self.scale = Path(work), int(scale)

    def out(self):
        return self.work / "out" / uuid.uuid4().hex

    def labels(self, videos, frames=2000):
        return inputs.dataset(self.work / f"labels-{videos}-{frames}", videos, frames)

    def predictions(self, videos, frames=2000, seed=0):
        return inputs.predictions(self.work / f"scores-{videos}-{frames}-{seed}", videos, frames, seed)

    def frames(self, scale=None):
        return inputs.dataset(self.work / f"frames-{scale or self.scale}", 2 * (scale or self.scale), 250, (320, 180))

    def video(self):
        return inputs.video(self.work / f"1080p-{self.scale}.mp4", 4 * self.scale, (1920, 1080))

    def model(self):
        if not (self.work / "run/model").exists():
            tercet.train(self.frames(1), self.work / "run", set=TINY)
        return self.work / "run/model"


@dataclass(frozen=True)
class Feature:
    """`arguments` gives the function's own: a list by position, and a dictionary by name."""

    size: str
    name: str | None
    """Of both the command and the function."""
    arguments: Callable
    plain: str | None
    """Its counterpart in `plain.py`, if it has one."""
    function: Callable | None = None

    def command(self, given):
        positional, named = self.arguments(given)
        if self.name is None:
            return None
        words = [self.name, *(each for item in positional for each in (item if isinstance(item, list) else [item]))]
        words += [
            word for key, value in named.pop("set", {}).items() for word in ("--set", f"{key}={json.dumps(value)}")
        ]
        return words + [word for key, value in named.items() for word in (f"--{key}", value)]


def training(recipe, changes):
    return lambda given: ([given.frames()], {"out": given.out(), "recipe": recipe, "set": TINY | changes})


def fill_cache(data, size=224):
    from tercet.data.cache import cache_frames

    cache_frames(tercet.load_dataset(data).videos, 1, size)


def step_live(model, count):
    session, image = tercet.Session(model), inputs.picture(np.random.default_rng(0), (854, 480))
    for _ in range(count):
        session.step(image)


def predicting(source):
    return lambda given: ([given.model(), source(given)], {"out": given.out()})


TEMPORAL = {"temporal.epochs": 1, "temporal.select": "last", "terl": None, "distill": None}
FEATURES = {
    "check": Feature("100,000 labelled frames", "check", lambda g: ([g.labels(50 * g.scale)], {}), "check"),
    "cache": Feature("500 frames", None, lambda given: ([given.frames()], {}), "cache", fill_cache),
    "train-plain": Feature("500 frames", "train", training("baseline", {}), "train"),
    "train-default": Feature("500 frames", "train", training("tercet", {}), "train"),
    "train-terl": Feature("500 frames", "train", training("terl-t", {"temporal": None, "epoch_share": 1}), "train"),
    "soft-labels": Feature("500 frames", "train", training("sd-it", {"distill.from_epochs": [1]}), "distil"),
    "train-tcn": Feature(
        "500 frames", "train", training("terl-t", TEMPORAL | {"temporal.width": 64, "epoch_share": 1}), "tcn"
    ),
    "train-decoder": Feature("500 frames", "train", training("tod-base", TEMPORAL), "decoder"),
    "predict-frames": Feature("500 frames", "predict", predicting(Inputs.frames), "predict_frames"),
    "predict-1080p": Feature("4 s", "predict", predicting(Inputs.video), "predict_video"),
    "evaluate": Feature(
        "9 videos of 2,000 frames",
        "evaluate",
        lambda g: ([g.predictions(9 * g.scale)], {"labels": g.labels(9 * g.scale)}),
        "evaluate",
    ),
    "compare": Feature(
        "2 models, 5 such videos",
        "compare",
        lambda g: ([[g.predictions(5 * g.scale, seed=n) for n in (0, 1)]], {"labels": g.labels(5 * g.scale)}),
        "compare",
    ),
    "report": Feature(
        "24 minutes", "report", lambda g: ([g.predictions(1, 1440 * g.scale)], {"out": g.out()}), "report"
    ),
    "stats": Feature("20 operations of an hour", "stats", lambda g: ([g.predictions(20 * g.scale, 3600)], {}), None),
    "find": Feature("The same", "find", lambda g: (["*", g.predictions(20 * g.scale, 3600)], {}), None),
    "live-steps": Feature("100 frames", None, lambda g: ([g.model(), 100 * g.scale], {}), "live", step_live),
}


def seconds(function, positional, named):
    started = time.perf_counter()
    function(*positional, **named)
    return time.perf_counter() - started


def main(mode, name, work, *scales):
    feature, given = FEATURES[name], [Inputs(work, scale) for scale in scales]
    if mode == "prepare":
        for each in given if feature.name == "train" else []:  # Decoding has a row of its own.
            fill_cache(each.frames(), TINY["image_size"])
        return [feature.command(each) for each in given]
    # Imports are the command's cost, not the function's.
    if mode == "plain":
        function = getattr(importlib.import_module("plain"), feature.plain)
    elif (function := feature.function or getattr(tercet, feature.name)) is step_live:
        importlib.import_module("tercet.inference.live")
    return seconds(function, *feature.arguments(given[0]))


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:]), default=str))
