"""Causal decoding of a published frame model's phase logits. Prints a Markdown table.

python benchmarks/phases.py PHASE_LOGITS    # a CSV for each operation: second, true_phase, and seven logits

The rates of change are counted on TUNING, where the constants of `models/course.py` were also chosen.
"""

import sys
from pathlib import Path

import numpy as np
import torch

from tercet.data.dataset import Dataset, Video
from tercet.evaluation.layout import markdown
from tercet.methods.counting import count_course
from tercet.models.course import STEPS, Course
from tercet.outputs.base import Values
from tercet.outputs.phase import Phase
from tercet.vocabulary import CHOLEC, CHOLEC_PHASES

TUNING, SCORED = (65, 66, 78), (68, 70, 74, 80)


def read(numbers):
    logits = {}
    for number in numbers:
        table = np.loadtxt(Path(sys.argv[1], f"video{number}.csv"), delimiter=",", skiprows=1)
        frames, phases = table[:, :2].astype(int).T
        video = Video(str(number), frames, np.zeros((len(frames), len(CHOLEC)), bool), phases=phases)
        # These logits are a softmax's, and Tercet's own are sigmoids'.
        logits[video] = torch.tensor(table[:, 2:]).softmax(1).logit(eps=1e-12).float()
    return Dataset(Path(), "", CHOLEC, 1, list(logits), CHOLEC_PHASES), logits


def decoded(video, logits, course):
    lit = torch.ones(len(logits), dtype=bool)
    return course(logits, None, torch.tensor(video.frames), 1, lit, course.empty()).unflatten(1, (STEPS, -1)).sum(1)


def main():
    course = Course(len(CHOLEC_PHASES))
    count_course(course, [read(TUNING)[0]], CHOLEC_PHASES)
    course.pictures.fill_(1)  # The logits are of a model that learned from many operations.
    rows = [["Operations", "", "Accuracy", "Jaccard", "Segments", "True"]]
    for numbers in (TUNING, SCORED, *([each] for each in SCORED)):
        dataset, logits = read(numbers)
        both = {"raw": logits, "decoded": {video: decoded(video, own, course) for video, own in logits.items()}}
        for name, values in both.items():
            figures = Phase().score(
                dataset, {video: Values(CHOLEC_PHASES, own.numpy()) for video, own in values.items()}
            )
            rows.append([", ".join(map(str, numbers)), name, *(f"{round(each, 1):g}" for each in figures.values())])
    print(markdown(rows))


if __name__ == "__main__":
    main()
