"""Temporal models on real label timelines with simulated noisy features, scored on videos that they did not train on.

python benchmarks/timelines.py LABELS   # a CholecT50 folder of ten or more label files; no images are needed
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.linear_model import Ridge

import tercet
from tercet.media.features import FeatureFile
from tercet.pipeline.feature_stages import FEATURES, SCORES, VALIDATION_SCORES, TemporalStage
from tercet.pipeline.inputs import Inputs
from tercet.pipeline.recipe import load_recipe
from tercet.pipeline.validation import Validation

WIDTH, NOISE = 96, 4.0
SMALL = {
    "temporal.width": 64,
    "temporal.layers": 6,
    "temporal.stages": 2,
    "temporal.epochs": 80,
    "temporal.select": "last",
    # The recipe's SGD is meant for 31,000 steps, and these runs have a few hundred.
    "temporal.optimizer": {"name": "adamw", "lr": 0.01, "warmup": 0.05, "end": 0, "clip": 5},
}
dataset = tercet.load_dataset(sys.argv[1])
videos = tuple(replace(video, source=FeatureFile(Path(FEATURES))) for video in dataset.videos)
inputs = Inputs(dataset.vocabulary, 1, (), videos[:-3], videos[-3:])
labels = np.concatenate([video.labels for video in dataset.videos])
trained = sum(len(video.frames) for video in inputs.train)
results = {}
for seed in range(3):
    random = np.random.default_rng(seed)
    features = labels @ random.normal(size=(labels.shape[1], WIDTH)) + NOISE * random.normal(size=(len(labels), WIDTH))
    features = (features / features.std()).astype(np.float32)
    per_frame = Ridge(100).fit(features[:trained], labels[:trained]).predict(features).astype(np.float32)
    results.setdefault("Per frame (ridge)", []).append(Validation(inputs, None).ap(per_frame[trained:]))
    for name, causal in (("Causal TCN", True), ("Offline TCN", False)):
        with tempfile.TemporaryDirectory() as temporary:
            np.save(Path(temporary) / FEATURES, features)
            np.save(Path(temporary) / SCORES, per_frame)
            # With `select: last`, the held-out videos are scored and choose nothing.
            settings = load_recipe("terl-t", SMALL | {"temporal.causal": causal}).temporal
            TemporalStage(name, settings, Path(temporary), inputs, "auto", "auto", seed, None).run(Path(temporary))
            results.setdefault(name, []).append(
                Validation(inputs, None).ap(np.load(Path(temporary) / VALIDATION_SCORES))
            )
for name, aps in results.items():
    print(f"| {name} | {' | '.join(f'{ap:.1f}' for ap in aps)} |")
