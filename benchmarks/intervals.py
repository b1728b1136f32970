"""How often the 95% intervals hold the truth, and how often equal methods are called different, in simulation.

A simulated video has long-tailed actions in runs, its own mix of them, and its own difficulty. The truth is the AP over
2,000 such videos. A seed moves a method's AP by 1.5 points (one deviation).
"""

import sys

import numpy as np

from tercet.evaluation import uncertainty
from tercet.evaluation.compare import difference, summarise
from tercet.evaluation.protocols import ComponentAP
from tercet.metrics import average_precision

CLASSES, RUNS, RUN_LENGTH, POOL = 40, 40, 5, 2000
TRIALS = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
NAMES = tuple(map(str, range(CLASSES)))
random = np.random.default_rng(0)
SHARES, SKILL = 0.35 / np.arange(1, CLASSES + 1) ** 1.3, random.normal(1.8, 0.4, CLASSES)


def video():
    labels = (random.random((RUNS, CLASSES)) < SHARES * random.gamma(2, 0.5, CLASSES)).repeat(RUN_LENGTH, axis=0)
    hard = random.normal(0, 0.7, (RUNS, CLASSES)).repeat(RUN_LENGTH, axis=0)
    return labels, SKILL + random.normal(0, 0.3) + random.normal(0, 0.3, CLASSES), hard


def scores(labels, ease, hard):
    return labels * (ease + random.normal(0, 0.2)) + hard + random.normal(0, 0.7, labels.shape)


def scored(model, videos, pooled, luck=0.0):
    ap = ComponentAP(NAMES, [labels[n] for n in videos], [tables[model][n] for n in videos], pooled)
    vars(ap).update(
        per_video=aps[model, videos] + luck, support=support[videos]
    )  # Worked out once, for the whole pool.
    return summarise({"ivt": ap}, weights)


pool = [video() for _ in range(POOL)]
labels, tables = [each[0] for each in pool], [[scores(*each).astype(np.float32) for each in pool] for _ in range(6)]
aps = np.array([list(map(average_precision, labels, model)) for model in tables])
support = np.sum(labels, axis=1)
print("| Protocol | Videos | Interval holds the truth | Equal models called different | The same, with 3 seeds each |")
print("| --- | ---: | ---: | ---: | ---: |")
for pooled, count in ((False, 5), (False, 9), (False, 20), (False, 50), (True, 9)):
    weights, outcomes = uncertainty.resample(count, 1000), []
    truth = ComponentAP(NAMES, labels, tables[0], pooled).mean
    for _ in range(TRIALS // (4 if pooled else 1)):
        videos = random.choice(POOL, count)
        one, other = (scored(model, videos, pooled) for model in (0, 1))
        low, high = uncertainty.interval(one.means["ivt"], [uncertainty.video_variance(one.resampled["ivt"], count)])
        outcomes.append([low <= truth <= high, difference("", [one], "", [other], count).different])
        if not pooled:
            seeds = [scored(model, videos, pooled, random.normal(0, 0.015)) for model in range(6)]
            outcomes[-1].append(difference("", seeds[:3], "", seeds[3:], count).different)
    rates = [f"{rate:.1%}" for rate in np.mean(outcomes, axis=0)] + ["–"] * pooled
    print(f"| {'pooled' if pooled else 'official'} | {count} | {' | '.join(rates)} |", flush=True)
