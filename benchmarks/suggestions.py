"""How many labels suggested frames save over random ones, with true labels standing in for the person.

python benchmarks/suggestions.py CLIPS
"""

import sys

import numpy as np
import timm
import torch

import tercet
from tercet.editor.suggestions import most_useful
from tercet.evaluation.evaluate import mean_and_deviation
from tercet.evaluation.layout import figure, markdown
from tercet.media.images import resize
from tercet.metrics import average_precision

SEEDS, FIRST, BATCH, MOST, BLOCK = range(10), 16, 8, 400, 5
BUDGETS = 64, 128, 256


@torch.no_grad()
def frozen_features(dataset):
    network = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    mean, deviation = (torch.tensor(network.pretrained_cfg[key]) for key in ("mean", "std"))
    read = (video.source.read(1, lambda image: resize(image, 160), video.frames.tolist()) for video in dataset.videos)
    images = (torch.tensor(np.stack([pixels for frames in read for _, pixels in frames])) / 255 - mean) / deviation
    return torch.cat([network(batch.permute(0, 3, 1, 2)) for batch in images.split(16)]).numpy()


def curve(rule, features, labels, seed):
    """The AP of a ridge regression on a third of the frames, after each batch of labels from the rest."""
    random, blocks = np.random.default_rng(seed), np.arange(len(labels)) // BLOCK
    test = np.isin(blocks, random.choice(blocks[-1] + 1, blocks[-1] // 3, replace=False))
    centred = features - features.mean(axis=0)
    directions = centred / np.linalg.norm(centred, axis=1, keepdims=True)
    pool, done = np.flatnonzero(~test), np.zeros(len(labels), bool)
    done[random.choice(pool, FIRST, replace=False)] = True
    kernel, aps = directions @ directions.T, []
    while done.sum() <= MOST:
        usual = labels[done].mean(axis=0)
        weights = np.linalg.solve(kernel[done][:, done] + 0.3 * np.eye(done.sum()), labels[done] - usual)
        scores = kernel[:, done] @ weights + usual
        aps.append(100 * np.nanmean(average_precision(labels[test], scores[test])))
        if rule == "random":
            done[random.choice(pool[~done[pool]], BATCH, replace=False)] = True
        else:
            done[pool[most_useful(scores[pool], done[pool], labels[done].sum(axis=0), BATCH)]] = True
    return aps


def main():
    dataset = tercet.load_dataset(sys.argv[1])
    features, labels = frozen_features(dataset), np.concatenate([video.labels for video in dataset.videos])
    rules = "random", "suggested"
    curves = {rule: np.array([curve(rule, features, labels, seed) for seed in SEEDS]) for rule in rules}
    counts, steps = np.arange(FIRST, MOST + 1, BATCH), [(budget - FIRST) // BATCH for budget in BUDGETS]
    table = [["Frames", *(f"{words} {budget}" for words in ("AP at", "Share of") for budget in BUDGETS)]]
    for rule, own in curves.items():
        rising, targets = np.maximum.accumulate(own.mean(axis=0)), curves["random"].mean(axis=0)[steps]
        shares = [f"{each:.0%}" for each in np.interp(targets, rising, counts) / BUDGETS]
        table.append([rule, *(figure(*mean_and_deviation(own[:, step])) for step in steps), *shares])
    print(markdown(table))


if __name__ == "__main__":
    main()
