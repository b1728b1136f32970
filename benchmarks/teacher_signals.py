"""Judge cheap signals for the best teacher epoch against the grid search of a finished sweep.

python benchmarks/teacher_signals.py SWEEP DATA   # SWEEP has a point named IT, with several seeds

Run the sweep with --set distill.keep_students=true.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from scipy.special import expit
from scipy.stats import f as f_distribution
from scipy.stats import spearmanr

import tercet
from tercet.inference.encoder import encode_cached
from tercet.methods.distillation import read_soft_labels, soft_label_file
from tercet.models.frame import FrameModel, new_backbone
from tercet.models.spec import FrameSpec
from tercet.models.store import read_weights
from tercet.pipeline.inputs import Inputs
from tercet.pipeline.linear_student import linear_student_ap
from tercet.pipeline.run import read_run
from tercet.pipeline.stage import read_stage
from tercet.pipeline.validation import Validation
from tercet.runtime import Runtime

sweep, dataset = Path(sys.argv[1]), tercet.load_dataset(sys.argv[2])
runtime, triplets, frozen = Runtime.choose(), len(dataset.vocabulary), None
signals, validation_aps, test_aps = {}, [], []


def bce(labels, p):
    p = p.clip(1e-7, 1 - 1e-7)
    return -np.mean(labels * np.log(p) + (1 - labels) * np.log(1 - p))


def calibration_error(labels, p):
    return np.abs(np.bincount((10 * p).astype(int).ravel(), (p - labels).ravel())).sum() / p.size


for run in sorted(sweep.glob("runs/it-*/seed-*")):
    record = read_run(run)
    fold, stages = record.folds[1], run / record.stage_folder
    train, validation, test = (tuple(map(dataset.named, names)) for names in fold.videos.values())
    inputs, held_out = (Inputs(dataset.vocabulary, dataset.fps, (), train, each) for each in (validation, test))
    teacher, search = stages / fold.searches[0].teachers[0], fold.searches[0]
    spec = FrameSpec(**read_stage(teacher)["result"]["spec"])
    if frozen is None:
        model = FrameModel(spec, dataset.vocabulary, new_backbone(record.recipe["backbone"], spec, "pretrained", 0))
        frames = inputs.frames(train + validation, spec.image_size)
        encode_cached(
            model, frames, runtime, keep={"features": (frozen := np.empty((len(frames), model.width), np.float32))}
        )
    epochs = range(1, len(search.student_ap) + 1)
    hard, truth = (np.concatenate([video.labels for video in videos]) for videos in (train, validation))
    soft = [read_soft_labels(soft_label_file(teacher, n), train)[:, :triplets] for n in epochs]
    scores = [read_soft_labels(soft_label_file(teacher, n, "validation"), validation)[:, :triplets] for n in epochs]
    entropy = np.array([bce(p, p) for p in soft])
    for name, curve in {  # The higher, the better.
        "Linear student": linear_student_ap(frozen, soft, Validation(inputs, spec.image_size)),
        "Entropy nearest the middle of its range": -np.abs(entropy - (entropy.max() + entropy.min()) / 2),
        "Soft labels of true triplets nearest 0.5": [-abs(p[hard].mean() - 0.5) for p in soft],
        "Teacher's validation loss": [-bce(truth, p) for p in scores],
        "Teacher's calibration": [-calibration_error(truth, p) for p in scores],
        "Teacher's validation AP (FCT)": search.teacher_ap,
        "Grid search": search.student_ap,
    }.items():
        signals.setdefault(name, []).append(curve)
    students = {tuple(read_stage(stages / name)["settings"].get("teacher_epochs", ())): name for name in fold.stages}
    model, aps = FrameModel(spec, dataset.vocabulary), []
    for n in epochs:
        model.load_state_dict(read_weights(stages / students[n,] / "weights.safetensors"))
        model.to(runtime.device, memory_format=torch.channels_last)
        logits = encode_cached(model, inputs.frames(test, spec.image_size), runtime)
        aps.append(Validation(held_out, spec.image_size).ap(expit(logits)))
    validation_aps.append(search.student_ap), test_aps.append(aps)

for name, table in (("validation", np.array(validation_aps)), ("test", np.array(test_aps))):
    # Two-way analysis of variance: do the epochs differ by more than the seeds' noise?
    (seeds, count), noise = table.shape, table - table.mean(0) - table.mean(1)[:, None] + table.mean()
    ratio = seeds * table.mean(0).var(ddof=1) / (np.square(noise).sum() / (seeds - 1) / (count - 1))
    chance = f_distribution.sf(ratio, count - 1, (seeds - 1) * (count - 1))
    verdict = " (flat)" if chance > 0.05 else ""
    print(f"Students' {name} AP by epoch: {table.mean(0).round(1).tolist()}; p = {chance:.2g}{verdict}")
print("\n| Signal | Epochs chosen | Rank correlation with student AP | Its student's test AP |")
print("| --- | --- | ---: | ---: |")
for name, curves in signals.items():
    chosen = np.argmax(curves, axis=1)
    correlations = [spearmanr(*pair).statistic for pair in zip(curves, validation_aps, strict=True)]
    aps = np.array(test_aps)[range(len(chosen)), chosen]
    spread = (
        f"{np.mean(correlations):.2f} ± {np.std(correlations, ddof=1):.2f} | {aps.mean():.1f} ± {aps.std(ddof=1):.1f}"
    )
    print(f"| {name} | {', '.join(map(str, chosen + 1))} | {spread} |")
