"""Steady-state speed of one model, with data loading. `run.py` calls this once for each row of its table.

The plain baselines are timm in fp32, eager, at batch 16, with images decoded every time that they are used.
"""

import argparse
import itertools
import json
import os
import time
from pathlib import Path

STARTED = time.perf_counter()

import inputs  # noqa: E402
import numpy as np  # noqa: E402
import timm  # noqa: E402
import torch  # noqa: E402
from PIL import Image  # noqa: E402

import tercet  # noqa: E402
from tercet.media.threads import ahead  # noqa: E402
from tercet.runtime import Runtime  # noqa: E402
from tercet.vocabulary import CHOLEC  # noqa: E402

FRAME = 854, 480
WARM_UP = 3


def timed(step, frames_per_step, count, notes="", warm_up=WARM_UP):
    def now():
        if DEVICE.type != "cpu":
            torch.accelerator.synchronize()
        return time.perf_counter()

    ready = now()
    for _ in range(warm_up):
        step()
    warm, stamps = now(), []
    for _ in range(count):
        step()
        stamps.append(time.perf_counter())
    rate = count * frames_per_step / (now() - warm)
    if frames_per_step == 1:
        notes += "median {:.0f} ms, 99th percentile {:.0f} ms".format(*1000 * np.percentile(np.diff(stamps), [50, 99]))
    return {"rate": rate, "start": ready - STARTED, "warm": warm - ready, "notes": notes}


def data():
    frames = 160 if DEVICE.type == "cpu" else 8192
    return inputs.dataset(OPTIONS.work / f"speed-{frames}", 1, frames, FRAME)


def plain_parts(training):
    from torchvision import transforms

    model = timm.create_model(OPTIONS.backbone, num_classes=131, drop_path_rate=0.1).to(DEVICE).train(training)
    changes = [transforms.RandomHorizontalFlip(), transforms.RandomAffine(15, (0.06, 0.06), (0.9, 1.1))]
    normalise = transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)
    prepare = transforms.Compose([transforms.Resize((224, 224)), *changes * training, transforms.ToTensor(), normalise])
    files = itertools.cycle(sorted(data().glob("videos/*/*.png")))
    return model, prepare, lambda: torch.stack([prepare(Image.open(next(files))) for _ in range(16)]).to(DEVICE)


def plain_train():
    model, _, batch = plain_parts(True)
    optimizer, targets = torch.optim.Adam(model.parameters(), 1e-4), (torch.rand(16, 131) < 0.03).float().to(DEVICE)

    def step():
        optimizer.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(model(batch()), targets).backward()
        optimizer.step()

    return timed(step, 16, OPTIONS.steps, warm_up=1)


@torch.no_grad()
def plain_predict():
    model, _, batch = plain_parts(False)
    return timed(lambda: model(batch()).sigmoid().cpu(), 16, OPTIONS.steps, warm_up=1)


@torch.no_grad()
def plain_live():
    model, prepare, _ = plain_parts(False)
    image = inputs.picture(np.random.default_rng(0), FRAME)
    return timed(lambda: model(prepare(image)[None].to(DEVICE)).sigmoid().cpu(), 1, 20 * OPTIONS.steps)


def training(recipe, changes, edit=lambda batch: batch):
    from tercet.pipeline.frame_stage import FrameStage
    from tercet.pipeline.inputs import Inputs
    from tercet.pipeline.recipe import load_recipe

    # So many epochs that Tercet decides as it would for a real run.
    shared = {"backbone": OPTIONS.backbone, "weights": "none", "batch_size": OPTIONS.batch_size, "epochs": 10_000}
    settings, videos = load_recipe(recipe, shared | changes).frame(), tuple(tercet.load_dataset(data()).videos)
    stage = FrameStage("", settings, Inputs(CHOLEC, 1, (), videos, compile=OPTIONS.compile))
    trainer = stage.trainer(OPTIONS.work / "no-checkpoint")
    if settings.terl:
        trainer.objective.is_tail[:] = True
        keys = torch.nn.functional.normalize(torch.randn(16_384, trainer.objective.model.width))
        trainer.objective.bank.add(keys.to(DEVICE), torch.randint(100, (16_384,)).to(DEVICE))
    trainer.objective.train()
    batches = ahead(edit(each) for epoch in itertools.count(1) for each in trainer.batches.epoch(epoch, 0))
    with trainer.runtime.repeatable():
        return timed(lambda: trainer.step(next(batches)), OPTIONS.batch_size, OPTIONS.steps, str(trainer.runtime))


def train():
    return training("baseline", {})


def terl():
    """A full bank, and a tail instance in three frames of every four, so that each needs its own key."""
    labels = (
        np.eye(100, dtype=bool)[np.arange(OPTIONS.batch_size) % 100] & (np.arange(OPTIONS.batch_size) % 4 > 0)[:, None]
    )
    return training("terl-t", {}, lambda batch: batch._replace(labels=labels))


def untrained(backbone, size, temporal=None, smoothing=None, residual=None):
    from tercet.inference.predictor import Model
    from tercet.models.backbone import frame_spec
    from tercet.models.network import Network
    from tercet.models.spec import MemberSpec, ModelSpec
    from tercet.predictions.card import Card

    frame = frame_spec(backbone, size).model_copy(update={"residual": residual})
    member = MemberSpec(frame=frame, temporal=temporal, smoothing=smoothing)
    network = Network(ModelSpec(card=Card(vocabulary=CHOLEC, fps=1), members=[member])).eval().requires_grad_(False)
    return Model(network, Path(), precision=OPTIONS.precision, compile=OPTIONS.compile)


def predict(**head):
    model, frames = untrained(OPTIONS.backbone, 224, **head), len(list(data().glob("videos/*/*.png")))
    model.expect(10**7)  # As over an archive.
    return timed(lambda: model.predict(data() / "videos/case0"), frames, 1, str(model.runtime), warm_up=1)


def predict_default():
    return predict(smoothing={}, residual=0.1)


def live():
    session = tercet.Session(untrained(OPTIONS.backbone, 224, {"kind": "decoder"}))
    image = inputs.picture(np.random.default_rng(0), FRAME)
    return timed(lambda: session.step(image), 1, 20 * OPTIONS.steps, "with the TOD decoder; ")


def live_memory():
    session = tercet.Session(
        untrained("test_vit", 16, {"kind": "tcn", "causal": True, "stages": 1, "layers": 4, "width": 32})
    )
    image, resident = inputs.picture(np.random.default_rng(0), (64, 36)), []
    for frame in range(1, 100_001):
        session.step(image)
        if frame in (1000, 10_000, 100_000):
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            resident.append(f"{pages * os.sysconf('SC_PAGE_SIZE') / 1e6:.1f} MB at frame {frame:,}")
    return {"notes": ", ".join(resident)}


def tcn_memory():
    """The published TCN on 10 hours at 1 fps: a prediction, then a training step on the whole video."""
    from tercet.models.spec import TcnSpec
    from tercet.models.tcn import Tcn

    model, features, frames = Tcn(TcnSpec(), 768, 131), torch.randn(36_000, 768), torch.arange(36_000)
    started = time.perf_counter()
    with torch.no_grad():
        model.eval()(features, frames)
    predicted = time.perf_counter()
    peak = next(line.split()[1] for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line)
    model.train()(features, frames).square().mean().backward()
    times = f"prediction {predicted - started:.0f} s and {int(peak) / 1e3:.0f} MB"
    return {"notes": f"{times}, training step {time.perf_counter() - predicted:.0f} s"}


if __name__ == "__main__":
    DEVICE = Runtime.choose().device
    parser = argparse.ArgumentParser()
    parser.add_argument("name")
    parser.add_argument("work", type=Path)
    parser.add_argument("--backbone", default="swin_tiny_patch4_window7_224")
    parser.add_argument("--batch-size", type=int, default=16, help="Tercet's; the baseline's is always 16")
    parser.add_argument("--steps", type=int, default=8 if DEVICE.type == "cpu" else 100)
    parser.add_argument("--precision", default="auto", help="for predict and live")
    parser.add_argument("--compile", action=argparse.BooleanOptionalAction)
    OPTIONS = parser.parse_args()
    print(json.dumps(globals()[OPTIONS.name.replace("-", "_")]()))
