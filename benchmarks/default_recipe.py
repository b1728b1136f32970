"""The default recipe against its rivals and its own ablations. Prints a Markdown table; a rerun resumes.

python benchmarks/default_recipe.py rivals CLIPS OUT      # or: ablation
"""

import argparse
from pathlib import Path

import numpy as np

import tercet
from tercet.evaluation.evaluate import mean_and_deviation
from tercet.evaluation.layout import figure, markdown
from tercet.models.store import WEIGHTS, read_spec, read_weights, save_model

RESNET = {"backbone": "resnet18.a1_in1k", "image_size": 112, "batch_size": 16, "drop_path": 0, "select": "last"}
# The rivals get the default's rate, schedule and frozen share. Their own are for tens of thousands of steps.
TUNED = {"freeze": 0.55, "optimizer": {"name": "adamw", "lr": 3e-3, "weight_decay": 0.05, "warmup": 0.1, "end": 0}}
OURS, THEIRS = RESNET | {"epochs": 12, "outputs": None, "calibrate": False}, RESNET | TUNED | {"epochs": 12}
TERL = THEIRS | {"epochs": 7, "epoch_share": 1, "terl.bank_size": 1024, "terl.momentum": 0.99, "terl.memory": None}
TCN = {"kind": "tcn", "width": 64, "layers": 6, "epochs": 100, "optimizer": {"lr": 1e-3, "warmup": 0.1}}
# One set of teachers for all students, since they alone take longer than a whole run of any other row.
IESE = {"epochs": 6, "distill.teacher.epochs": 4, "distill.teacher.seed": 10, "distill.from_epochs": [3, 4]}
PRODUCT = "baseline, product of its parts"
STUDIES = {  # The seeds, and each row's recipe and settings.
    "rivals": (
        (10, 11, 12),
        {
            "baseline": ("baseline", THEIRS),
            "terl-t": ("terl-t", TERL | {"temporal": TCN}),
            "terl-t without its TCN": ("terl-t", TERL | {"temporal": None}),
            "sd-iese": ("sd-iese", THEIRS | IESE),
            "tercet": ("tercet", OURS),
        },
    ),
    "ablation": (
        (10, 11, 12),
        {
            "strong augmentation": ("tercet", OURS | {"residual": None, "head_prior": None, "smoothing": None}),
            "and the composed head": ("tercet", OURS | {"head_prior": None, "smoothing": None}),
            "and the head's prior": ("tercet", OURS | {"smoothing": None}),
            "and smoothing": ("tercet", OURS),
            "baseline with the prior and smoothing": ("baseline", THEIRS | {"head_prior": 0.7, "smoothing": {}}),
        },
    ),
}


def by_product(model, data, video_names, folder):
    """Score a trained plain model by the product of its parts' probabilities, which is a residual of 0."""
    spec = read_spec(model)
    spec.members[0].frame.residual = 0
    save_model(folder / "model", spec, read_weights(model / WEIGHTS))
    tercet.predict(folder / "model", [data[name].source.path for name in video_names], folder / "predictions")
    return tercet.evaluate(folder / "predictions", data)


def figures(evaluation):
    groups = evaluation.by_frequency
    seen = [each for each in (groups["head"], groups["tail"]) if each.classes]
    seen_ap = np.average([each.ap for each in seen], weights=[each.classes for each in seen])
    return evaluation.mean_ap["ivt"], seen_ap, groups["unseen"].ap or np.nan, 1000 * evaluation.calibration.brier


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--row", action="append", help="only these rows")
    parser.add_argument("--seed", action="append", type=int, help="only these seeds")
    given = parser.parse_args()
    (seeds, rows), options = STUDIES[given.study], {"split": "leave-one-out", "stage_folder": given.out / "stages"}
    data, results = tercet.load_dataset(given.data), {}
    for name in given.row or rows:
        for seed in given.seed or seeds:
            (recipe, changes), folder = rows[name], given.out / given.study / name / str(seed)
            run = tercet.train(data, folder, recipe=recipe, set=changes | {"seed": seed}, **options)
            scored = {name: run.evaluations.values()}
            if name == "baseline":
                scored[PRODUCT] = [
                    by_product(run.models[n], data, each.videos, folder.with_name(f"{seed}-product-{n}"))
                    for n, each in run.evaluations.items()
                ]
            for label, folds in scored.items():
                results.setdefault(label, []).append(np.mean([figures(each) for each in folds], axis=0))
    table = [["Triplet AP (%)", "All classes", "Seen", "Unseen", "Brier score × 1,000", "All, by seed"]]
    for label, by_seed in results.items():
        cells = ["–" if np.isnan(each[0]) else figure(*mean_and_deviation(each)) for each in np.transpose(by_seed)]
        table.append([label, *cells, ", ".join(f"{each[0]:.1f}" for each in by_seed)])
    print(markdown(table))


if __name__ == "__main__":
    main()
