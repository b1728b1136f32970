"""What unlabelled frames add to `quick`. A rerun resumes.

python benchmarks/unlabelled.py CLIPS TOOL_BOXES OUT [ROW...]
"""

import sys
from pathlib import Path

import tercet
from tercet.evaluation.layout import markdown
from tercet.workflows.sweep_results import Outcome, Sweep

SEEDS = 0, 1, 2
# Unlabelled frames fill 6 of a batch's 16 places, so a student's 12 epochs have the steps of 19 without them.
AS_LONG = {"epochs": 19}
ROWS = {  # Whether the unlabelled frames are used, and the changes to `quick`.
    "labels": (False, AS_LONG),
    "unlabelled": (True, {"unlabelled.teacher.seed": 10}),  # The seeds share a fold's teacher, which is the slow part.
}


def main():
    clips, tools, out = map(Path, sys.argv[1:4])
    outcomes = []
    for name in sys.argv[4:] or ROWS:
        taught, changes = ROWS[name]
        options = {"unlabelled": [tools] * taught, "split": "leave-one-out", "stage_folder": out / "stages"}
        for seed in SEEDS:
            run = tercet.train(clips, out / f"{name}-{seed}", recipe="quick", set=changes | {"seed": seed}, **options)
            outcomes += [Outcome(name, seed, n, each.mean_ap, None, run.folder) for n, each in run.evaluations.items()]
    result = Sweep(out, outcomes)
    print(markdown(result.table()), markdown([row[:3] for row in result.paired_table()]), sep="\n\n")


if __name__ == "__main__":
    main()
