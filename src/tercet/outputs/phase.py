"""The phase of the operation: one of several at a time, decoded causally so that it does not flicker."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tercet.data.dataset import NO_PHASE, Dataset, Video
from tercet.outputs.base import Classes, Context, Learned, Output, Values
from tercet.vocabulary import Vocabulary, class_key

if TYPE_CHECKING:
    from torch import Tensor

    from tercet.models.temporal import State

EVIDENCE_PER_S = 0.5
"""Neighbouring frames are far from independent, so a second of them counts as this much of one observation."""
LEAST_LOG = -6.0
"""No frame counts against a phase by more than this, however sure the model is."""
STEPS = 4
"""A phase is a chain of this many hidden steps, which makes it unlikely to end soon after it began."""
SURPRISE_PER_S = 1e-10
"""The chance of a change that the labels never showed."""
FORGETTING_S = 60.0
"""Where frames are missing, what was known before them fades by e in this time."""
_PRIOR_S = 60.0
"""Every phase counts as seen for this long, before any labels are."""


def _indices(dataset: Dataset, video: Video, classes: Classes) -> np.ndarray:
    """Each labelled frame's phase among `classes`: NO_PHASE if it has none, and len(classes) if it is another."""
    if video.phases is None:
        return np.full(len(video.frames), NO_PHASE)
    known = {class_key(name): index for index, name in enumerate(classes)}
    return np.array([*(known.get(class_key(name), len(classes)) for name in dataset.phases), NO_PHASE])[video.phases]


def _changes(phases: np.ndarray) -> int:
    return int(np.count_nonzero(np.diff(phases)))


class Phase(Output):
    name = "phase"
    folder = "phases"

    def classes(self, datasets: Sequence[Dataset]) -> Classes:
        labelled = (d for d in datasets for v in d.videos if v.source and v.phases is not None and v.phases.max() >= 0)
        return next((dataset.phases for dataset in labelled), ())

    def targets(self, dataset: Dataset, video: Video, classes: Classes, vocabulary: Vocabulary) -> np.ndarray:
        # A phase of another name may be one of these all the same, so it teaches nothing.
        return np.vstack([np.eye(len(classes)), np.full((2, len(classes)), np.nan)])[_indices(dataset, video, classes)]

    def fit(self, datasets: Sequence[Dataset], classes: Classes) -> dict[str, Any]:
        """How often, for each second spent in a phase, it gave way to each other one."""
        changes, seconds = np.zeros((len(classes),) * 2), np.full(len(classes), _PRIOR_S)
        for dataset in datasets:
            for video in dataset.videos:
                phases = _indices(dataset, video, classes)
                known = (phases >= 0) & (phases < len(classes))
                phases, times = phases[known], video.frames[known] / dataset.fps
                np.add.at(seconds, phases[:-1], np.diff(times))
                np.add.at(changes, (phases[:-1], phases[1:]), phases[:-1] != phases[1:])
        return {"rates": [[float(f"{rate:.4g}") for rate in row] for row in changes / seconds[:, None]]}

    def memory(self, learned: Learned) -> tuple[int, int]:
        return 1, len(learned.classes) * STEPS

    def finish(self, members: Sequence[Tensor], context: Context, state: State | None) -> Tensor:
        """A hidden Markov model's forward pass: each phase's probability, given this frame and all before it."""
        import torch

        assert state is not None
        # The head's outputs are sigmoids, so they are made to add up to one here.
        logs = (torch.nn.functional.logsigmoid(torch.stack(list(members))).softmax(2).mean(0) + 1e-9).log()
        rates = logs.new_tensor(context.learned.parameters["rates"])
        ends = rates / rates.sum(1, keepdim=True).clamp(min=1e-12)
        stamps = torch.cat([state.stamps, context.frames + 1])
        gaps = (stamps[1:] - stamps[:-1]).float()[:, None] / context.fps
        weights = (EVIDENCE_PER_S * gaps).clamp(max=1) * context.lit[:, None]
        evidence, moving = (weights * logs.clamp(min=LEAST_LOG)).exp(), 1 - (-STEPS * gaps * rates.sum(1)).exp()
        kept = (-(gaps - 1 / context.fps).relu() / FORGETTING_S).exp()
        anywhere = (1 - kept + SURPRISE_PER_S * gaps) / state.memory.numel()
        # At the start, any step of any phase is as likely.
        belief, beliefs = state.memory.view(STEPS, -1) + (state.stamps == 0) / state.memory.numel(), []
        for frame in range(len(logs)):
            moved = belief * moving[frame]
            belief = belief * (1 - moving[frame]) + torch.cat([moved[-1:] @ ends, moved[:-1]])
            belief = (belief * kept[frame] + anywhere[frame]) * evidence[frame]
            belief = belief / belief.sum()
            beliefs.append(belief.sum(0))
        state.memory.copy_(belief.view(1, -1))
        state.stamps.copy_(stamps[-1:])
        return torch.stack(beliefs)

    def now(self, values: Values) -> str | None:
        return values.classes[int(values.rows[0].argmax())] if values.rows[0].any() else None

    def runs(self, values: Values) -> np.ndarray:
        return np.eye(len(values.classes), dtype=bool)[values.rows.argmax(axis=1)] & (values.rows > 0)

    def score(self, dataset: Dataset, predicted: Mapping[Video, Values]) -> dict[str, Any] | None:
        """Accuracy and Jaccard index in percent, as means over videos, and the number of segments in all of them."""
        pairs = []
        for video, values in predicted.items():
            classes = (*values.classes, *dataset.phases)  # A phase that the model lacks is always missed.
            first = {class_key(name): index for index, name in reversed(list(enumerate(classes)))}
            if video.phases is not None and (known := video.phases != NO_PHASE).any():
                true = np.array([first[class_key(name)] for name in dataset.phases])[video.phases[known]]
                pairs.append((true, values.rows[known].argmax(axis=1)))
        if not pairs:
            return None
        jaccards = [
            np.mean([((true == n) & (ours == n)).sum() / ((true == n) | (ours == n)).sum() for n in np.unique(true)])
            for true, ours in pairs
        ]
        return {
            "accuracy": 100 * float(np.mean([np.mean(true == ours) for true, ours in pairs])),
            "jaccard": 100 * float(np.mean(jaccards)),
            "segments": sum(1 + _changes(ours) for _, ours in pairs),
            "true_segments": sum(1 + _changes(true) for true, _ in pairs),
        }

    def summary(self, figures: dict[str, Any]) -> str:
        return (
            "Phases: accuracy {accuracy:.1f}%, Jaccard index {jaccard:.1f}%, "
            "{segments} segments where the labels have {true_segments}."
        ).format(**figures)
