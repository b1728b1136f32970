"""Trained models' speed against the plain baseline, in turns, so that a noisy machine slows all of them alike.

python benchmarks/models.py FRAMES VIDEO STREAM MODEL...

FRAMES is a folder of frames. The last MODEL also predicts the file VIDEO, and follows the file STREAM live. Both must
show surgery, since other footage is hidden.
"""

import statistics
import sys
import time
from pathlib import Path

import av
import timm
import torch
from PIL import Image
from run import heading, row
from torchvision import transforms

import tercet

ROUNDS, PLAIN_FRAMES = 3, 48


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
    folder, video, stream = map(Path, sys.argv[1:4])
    models = {path: tercet.load(path) for path in sys.argv[4:]}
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
    last = models[sys.argv[-1]]
    ratios = [seconds(last.predict, video) / seconds(decode, video) for _ in range(ROUNDS)]
    print(f"\n{video.name} takes {statistics.median(ratios):.2f} times what decoding alone does.")
    print(f"Live at 25 frames/s, it scores {len(list(tercet.live(last, stream, fps=25)))} frames of {stream.name}.")


if __name__ == "__main__":
    main()
