"""Trained models' speed against the plain baseline, in turns, so that a noisy machine slows all of them alike.

python benchmarks/models.py FRAMES WORK MODEL...    # FRAMES is a folder of frames; the last MODEL also runs on video
"""

import statistics
import sys
import time
from pathlib import Path

import av
import inputs
import timm
import torch
from PIL import Image
from run import heading, row
from torchvision import transforms

import tercet

ROUNDS, PLAIN_FRAMES, VIDEO_S = 3, 48, 20


def seconds(function, *arguments):
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


@torch.no_grad()
def plain(network, files):
    prepare = transforms.Compose([transforms.Resize((224, 224)), transforms.ToTensor()])
    for start in range(0, len(files), 16):
        network(torch.stack([prepare(Image.open(file)) for file in files[start : start + 16]])).sigmoid()


def decode(video):
    with av.open(str(video)) as file:
        file.streams.video[0].thread_type = "AUTO"
        for _ in file.decode(video=0):
            pass


def main():
    folder, work, models = Path(sys.argv[1]), Path(sys.argv[2]), {path: tercet.load(path) for path in sys.argv[3:]}
    files, network = sorted(folder.iterdir()), timm.create_model("swin_tiny_patch4_window7_224", num_classes=131).eval()
    rates = {name: [] for name in ("plain Swin-T", *models)}
    count = len(tercet.load(sys.argv[-1]).predict(folder))
    for _ in range(ROUNDS):
        rates["plain Swin-T"].append(PLAIN_FRAMES / seconds(plain, network, files[:PLAIN_FRAMES]))
        for name, model in models.items():
            rates[name].append(count / seconds(model.predict, folder))
    heading("Model", "Frames/s", "× baseline")
    for name, own in rates.items():
        row(
            name,
            f"{statistics.median(own):.1f}",
            f"{statistics.median(own) / statistics.median(rates['plain Swin-T']):.2f}",
        )
    last, large = models[sys.argv[-1]], inputs.video(work / "1080p.mp4", VIDEO_S, (1920, 1080))
    ratios = [seconds(last.predict, large) / seconds(decode, large) for _ in range(ROUNDS)]
    print(f"\n1080p video takes {statistics.median(ratios):.2f} times what decoding alone does.")
    results = list(tercet.live(last, inputs.video(work / "720p.mp4", VIDEO_S, (1280, 720)), fps=25))
    print(f"Live, it scores {len(results)} of {25 * VIDEO_S} frames of 720p video at 25 a second.")


if __name__ == "__main__":
    main()
