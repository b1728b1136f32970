"""Each feature at a usual size and at ten times that, with a tiny backbone. `run.py` calls this for each figure."""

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
    plain: Callable | None = None
    function: Callable | None = None

    def command(self, given):
        if self.name is None:
            return None
        positional, named = self.arguments(given)
        words = [self.name, *(each for item in positional for each in (item if isinstance(item, list) else [item]))]
        words += [
            word for key, value in named.pop("set", {}).items() for word in ("--set", f"{key}={json.dumps(value)}")
        ]
        return words + [word for key, value in named.items() for word in (f"--{key}", value)]


def training(recipe, changes):
    return lambda given: ([given.frames()], {"out": given.out(), "recipe": recipe, "set": TINY | changes})


def fill_cache(data):
    from tercet.data.cache import cache_frames

    cache_frames(tercet.load_dataset(data).videos, 1, 224)


def step_live(model, count):
    session, image = tercet.Session(model), inputs.picture(np.random.default_rng(0), (854, 480))
    for _ in range(count):
        session.step(image)


def plain_decoding(data):
    from PIL import Image

    return [np.asarray(Image.open(path).resize((224, 224), Image.BILINEAR)) for path in data.glob("videos/*/*.png")]


def plain_video(model, video, out):
    """Every frame converted to RGB, as a loop over OpenCV's `read` does, and no model at all."""
    import av

    with av.open(str(video)) as file:
        return sum(frame.to_ndarray(format="rgb24").size for frame in file.decode(video=0))


def plain_evaluation(predictions, labels):
    """scikit-learn for each video and class that occurs, for the six APs and nothing else."""
    from sklearn.metrics import average_precision_score

    dataset = tercet.load_dataset(labels)
    for video in dataset.videos:
        scores = np.loadtxt(predictions / f"{video.name}.csv", delimiter=",", skiprows=1)[:, 2:]
        for each in dataset.vocabulary.components.values():
            for y, s in zip(each.project(video.labels).T, each.project(scores).T, strict=True):
                y.any() and average_precision_score(y, s)


TEMPORAL = {"temporal.epochs": 1, "temporal.select": "last", "terl": None, "distill": None}
FEATURES = {
    "check": Feature("100,000 labelled frames", "check", lambda given: ([given.labels(50 * given.scale)], {})),
    "cache": Feature("500 frames", None, lambda given: ([given.frames()], {}), plain_decoding, fill_cache),
    "train-plain": Feature("500 frames", "train", training("baseline", {})),
    "train-terl": Feature("500 frames", "train", training("terl-t", {"temporal": None, "epoch_share": 1})),
    "soft-labels": Feature("500 frames", "train", training("sd-it", {"distill.from_epochs": [1]})),
    "train-tcn": Feature("500 frames", "train", training("terl-t", TEMPORAL | {"temporal.width": 64})),
    "train-decoder": Feature("500 frames", "train", training("tod-base", TEMPORAL)),
    "predict-frames": Feature("500 frames", "predict", lambda g: ([g.model(), g.frames()], {"out": g.out()})),
    "predict-1080p": Feature("4 s", "predict", lambda g: ([g.model(), g.video()], {"out": g.out()}), plain_video),
    "evaluate": Feature(
        "9 videos of 2,000 frames",
        "evaluate",
        lambda g: ([g.predictions(9 * g.scale)], {"labels": g.labels(9 * g.scale)}),
        plain_evaluation,
    ),
    "compare": Feature(
        "2 models, 5 such videos",
        "compare",
        lambda g: ([[g.predictions(5 * g.scale, seed=n) for n in (0, 1)]], {"labels": g.labels(5 * g.scale)}),
    ),
    "report": Feature("24 minutes", "report", lambda g: ([g.predictions(1, 1440 * g.scale)], {"out": g.out()})),
    "live-steps": Feature("100 frames", None, lambda g: ([g.model(), 100 * g.scale], {}), function=step_live),
}

if __name__ == "__main__":
    mode, feature = sys.argv[1], FEATURES[sys.argv[2]]
    positional, named = feature.arguments(Inputs(*sys.argv[3:]))
    if mode == "prepare":
        if feature.name == "train":  # Decoding has a row of its own.
            from tercet.data.cache import cache_frames

            cache_frames(tercet.load_dataset(positional[0]).videos, 1, TINY["image_size"])
        print(json.dumps(feature.command(Inputs(*sys.argv[3:])), default=str))
        sys.exit()
    # Imports are the command's cost, not the function's.
    function = feature.plain if mode == "plain" else feature.function or getattr(tercet, feature.name)
    if feature.function is step_live:
        import tercet.inference.live
    if feature.plain is plain_evaluation and mode == "plain":
        import sklearn.metrics  # noqa: F401
    started = time.perf_counter()
    function(*positional, **named)
    print(time.perf_counter() - started)
