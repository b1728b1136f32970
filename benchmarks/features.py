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
from tercet.files import digest, write_text

TINY = {"backbone": "test_resnet", "weights": "none", "image_size": 64, "epochs": 1, "batch_size": 16, "select": "last"}


class Inputs:
    """Each input is made when it is first asked for."""

    def __init__(self, work, scale):
        self.work, self.scale = Path(work), int(scale)

    def out(self):
        return self.work / "out" / uuid.uuid4().hex

    def made(self, maker, *arguments):
        """Make an input with one of the functions of `inputs.py`, in a folder that is named after its arguments."""
        return maker(self.work / f"{maker.__name__}-{digest(repr(arguments))[:8]}", *arguments)

    def labels(self, videos, frames=2000, further=False):
        return self.made(inputs.dataset, videos, frames, None, further)

    def predictions(self, videos, frames=2000, seed=0, further=False):
        return self.made(inputs.predictions, videos, frames, seed, further)

    def frames(self, scale=None, further=False):
        return self.made(inputs.dataset, 2 * (scale or self.scale), 250, (320, 180), further)

    def operations(self, videos=4, seconds=120):
        return self.made(inputs.operations, videos, seconds)

    def archive(self, videos=8, copies=1, repeats=1):
        """Other operations than the labelled ones, of a minute for each of `repeats`."""
        files = sorted(self.made(inputs.operations, 8, 60, 1001).glob("videos/*"))
        return self.made(inputs.archive, files[:videos], copies, repeats)

    def operation(self, minutes=1):
        return next(self.archive(1, 1, minutes * self.scale).iterdir())

    def video(self):
        return inputs.video(self.work / f"1080p-{self.scale}.mp4", 4 * self.scale, (1920, 1080))

    def model(self, further=False):
        if not ((run := self.work / ("boxes" if further else "run")) / "model").exists():
            tercet.train(self.frames(1, further), run, set=TINY)
        return run / "model"

    def predicted(self):
        """The predictions for `operation`, by a model that finds some actions in it."""
        if not (out := self.work / f"predicted-{self.scale}").exists():
            run = tercet.train(self.operations(), self.work / "drawn", set=TINY | {"epochs": 8})
            tercet.predict(run.model, self.operation(), out)
        return out

    def excluded(self):
        write_text(path := self.work / "excluded.csv", f"video,start,end\n{self.operation().stem},10,20\n")
        return path


@dataclass(frozen=True)
class Feature:
    """`arguments` gives the function's own: a list by position, and a dictionary by name."""

    size: str
    name: str | None
    """Of both the command and the function."""
    arguments: Callable
    plain: str | None = None
    """Its counterpart in `plain.py`, if it has one."""
    function: Callable | None = None
    cold: bool = False
    """Whether each run starts with an empty cache, so that looking at the pictures is part of its time."""

    def command(self, given):
        positional, named = self.arguments(given)
        if self.name is None:
            return None
        words = [self.name, *(each for item in positional for each in (item if isinstance(item, list) else [item]))]
        words += named.pop("more", []) + [f"--{key}" for key, value in named.items() if value is True]
        words += [
            word for key, value in named.pop("set", {}).items() for word in ("--set", f"{key}={json.dumps(value)}")
        ]
        return words + [word for key, value in named.items() if value is not True for word in (f"--{key}", value)]


def training(recipe, changes):
    return lambda given: ([given.frames()], {"out": given.out(), "recipe": recipe, "set": TINY | changes})


def mixing(given):
    """Boxes and phases in DATA, and two further datasets: instrument boxes, and labels without pictures."""
    more = [given.made(inputs.voc, 500 * given.scale), given.labels(given.scale, further=True)]
    return [given.frames(further=True)], {"more": more, "out": given.out(), "set": TINY}


def teaching(given):
    return [given.frames()], {
        "teacher": given.model(further=True),
        "out": given.out(),
        "recipe": "compact",
        "set": TINY,
    }


def self_teaching(given, archive):
    """The labels stay the same at any scale. With a split, held-out operations are searched for in the archive."""
    named = {"unlabelled": archive, "split": "leave-one-out", "fold": 1, "out": given.out(), "set": TINY}
    return [given.operations()], named


def checking(data):
    return lambda given: ([data(given)], {})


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
    "stats": Feature("20 operations of an hour", "stats", lambda g: ([g.predictions(20 * g.scale, 3600)], {})),
    "find": Feature("The same", "find", lambda g: (["*", g.predictions(20 * g.scale, 3600)], {})),
    "check-videos": Feature("8 videos of 30 s", "check", checking(lambda g: g.operations(8 * g.scale, 30)), cold=True),
    "check-voc": Feature("2,000 stills", "check", checking(lambda g: g.made(inputs.voc, 2000 * g.scale)), cold=True),
    "check-cholec80": Feature("8 operations", "check", checking(lambda g: g.made(inputs.cholec80, 8 * g.scale))),
    "check-cvat": Feature(
        "30,000 boxes", "check", checking(lambda g: g.made(inputs.cvat, g.operation(50), 15_000 * g.scale)), cold=True
    ),
    "train-more": Feature("500 frames, 500 stills, 2,000 labels", "train", mixing, cold=True),
    "train-teacher": Feature("500 frames", "train", teaching),
    "unlabelled-many": Feature(
        "8 videos of 5 minutes", "train", lambda g: self_teaching(g, g.archive(copies=g.scale, repeats=5)), cold=True
    ),
    "unlabelled-long": Feature(
        "The same", "train", lambda g: self_teaching(g, g.archive(repeats=5 * g.scale)), cold=True
    ),
    "predict-boxes": Feature(
        "500 frames", "predict", lambda g: ([g.model(further=True), g.frames()], {"out": g.out()})
    ),
    "predict-overlay": Feature(
        "A minute", "predict", lambda g: ([g.model(further=True), g.operation()], {"out": g.out(), "overlay": True})
    ),
    "evaluate-boxes": Feature(
        "9 videos of 2,000 frames",
        "evaluate",
        lambda g: ([g.predictions(9 * g.scale, further=True)], {"labels": g.labels(9 * g.scale, further=True)}),
    ),
    "report-hiding": Feature(
        "A minute", "report", lambda g: ([g.predicted()], {"exclude": g.excluded(), "out": g.out()}), cold=True
    ),
    "find-clips": Feature("A minute", "find", lambda g: (["*", g.predicted()], {"clips": g.out()}), cold=True),
    "live-steps": Feature("100 frames", None, lambda g: ([g.model(), 100 * g.scale], {}), "live", step_live),
}


def seconds(function, positional, named):
    started = time.perf_counter()
    function(*positional, **named)
    return time.perf_counter() - started


def main(mode, name, work, *scales):
    feature, given = FEATURES[name], [Inputs(work, scale) for scale in scales]
    if mode == "prepare":
        for each in given if feature.name == "train" and not feature.cold else []:  # Decoding has a row of its own.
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
