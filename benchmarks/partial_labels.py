"""What boxes and a further dataset add, leaving each clip out. Prints a Markdown table; a rerun resumes.

python benchmarks/partial_labels.py CLIPS TOOL_BOXES OUT [ROW...]
"""

import sys
from pathlib import Path

import numpy as np

import tercet
from tercet.evaluation.evaluate import mean_and_deviation
from tercet.evaluation.layout import figure, markdown

ROWS = {  # The seeds, whether the further dataset is used, and the changes to `quick`.
    "triplets": ((10, 11, 12), False, {"outputs": None}),
    "own-boxes": ((10,), False, {}),
    "tool-boxes": ((10, 11, 12), True, {}),
    "224-px": ((10,), True, {"image_size": 224}),
}
HEADINGS = "Triplet AP", "Instrument AP", "Localisation AP", "Triplet detection AP"


def figures(evaluation):
    boxes = evaluation.outputs.get("detection", {})
    found = evaluation.mean_ap["ivt"], evaluation.mean_ap["i"], boxes.get("i"), boxes.get("ivt")
    return np.array(found, float)


def cells(by_seed):
    return ["–" if np.isnan(each[0]) else figure(*mean_and_deviation(each)) for each in np.transpose(by_seed)]


def main():
    clips, tools, out = map(Path, sys.argv[1:4])
    table = [["Mean over the clips (%)", *HEADINGS]]
    for name in sys.argv[4:] or ROWS:
        seeds, mixed, changes = ROWS[name]
        changes = changes | {"calibrate": False}
        options = {"more": [tools] * mixed, "recipe": "quick", "split": "leave-one-out"}
        runs = [tercet.train(clips, out / f"{name}-{seed}", set=changes | {"seed": seed}, **options) for seed in seeds]
        table.append([name, *cells([np.mean(list(map(figures, run.evaluations.values())), axis=0) for run in runs])])
    print(markdown(table))


if __name__ == "__main__":
    main()
