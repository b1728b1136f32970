"""Estimates a readout's tables by counting labels. It needs no pictures."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from scipy.stats import binom

from tercet.data.dataset import Dataset, Video
from tercet.data.translation import part_targets, triplet_targets
from tercet.models.calibration import Calibration
from tercet.models.course import STEPS, Course
from tercet.models.readout import Readout
from tercet.models.spec import MemberSpec
from tercet.outputs.base import Classes
from tercet.outputs.phase import phase_indices
from tercet.predictions.thresholds import trust

_PRIOR_S = 60.0
"""The prior duration, in seconds, that is added to the labelled time of every phase."""
_OPENING_S = 60.0
"""Labels that begin later than this many seconds into a video do not show which phase it starts with."""
_PRIOR_FRAMES = 300
"""The prior number of frames, with the overall class frequencies, that is added to every hidden state's counts."""


def counted_readout(spec: MemberSpec, datasets: Sequence[Dataset], inherited: np.ndarray | int = 0) -> Readout:
    """Build a readout whose tables are counted from the datasets' labels. The first dataset gives the classes.

    `inherited` is the number of operations in which a parent model saw each triplet.
    """
    readout = Readout(spec, datasets[0].vocabulary)
    if readout.course:
        count_course(readout.course, datasets, spec.phases)
    if readout.calibration:
        count_classes(readout.calibration, datasets, spec.phases if readout.in_context else (), inherited)
    return readout


def _phased(datasets: Sequence[Dataset], phases: Classes) -> Iterator[tuple[Video, np.ndarray, np.ndarray]]:
    """Yield each video that has any of these phases, with those frames' phase indices and times in seconds."""
    for dataset in datasets:
        for video in dataset.videos:
            indices = phase_indices(dataset, video, phases)
            if (known := (indices >= 0) & (indices < len(phases))).any():
                yield video, indices[known], video.frames[known] / dataset.fps


def count_course(course: Course, datasets: Sequence[Dataset], phases: Classes) -> None:
    changes, seconds, starts = np.zeros((len(phases),) * 2), np.full(len(phases), _PRIOR_S), np.zeros(len(phases))
    videos = list(_phased(datasets, phases))
    for _, indices, times in videos:
        np.add.at(seconds, indices[:-1], np.diff(times))
        np.add.at(changes, (indices[:-1], indices[1:]), indices[:-1] != indices[1:])
        starts[indices[0]] += times[0] <= _OPENING_S
    course.rates.copy_(torch.as_tensor(changes / seconds[:, None]))
    course.starts.copy_(torch.as_tensor(starts / (len(videos) + 1)))
    # Phases learned from a few operations' pictures mislead, so trust them less if many more have only labels.
    pictured = sum(bool(video.source) for video, _, _ in videos)
    course.pictures.fill_(max(trust(max(pictured - 2, 0)), (pictured / len(videos)) ** 2) if videos else 1)


def _states(dataset: Dataset, video: Video, phases: Classes) -> np.ndarray:
    """Return [frames, states] probabilities of the hidden states, from how far each frame is through its phase.

    A frame with no phase gets a row of zeros.
    """
    indices, states = phase_indices(dataset, video, phases), np.zeros((len(video.frames), STEPS, len(phases)))
    for phase in set(indices.tolist()) & set(range(len(phases))):
        frames = video.frames[indices == phase]
        through = (frames - frames[0] + 0.5) / (frames[-1] - frames[0] + 1)
        states[indices == phase, :, phase] = binom.pmf(np.arange(STEPS), STEPS - 1, through[:, None])
    return states.reshape(len(states), -1).astype(np.float32)


def count_classes(
    calibration: Calibration, datasets: Sequence[Dataset], phases: Classes, inherited: np.ndarray | int = 0
) -> None:
    ours, (triplets, instruments) = datasets[0].vocabulary, calibration.sizes
    # Rows: all frames, DATA's frames, and then each state's.
    positive, known = np.zeros((2, 2 + STEPS * len(phases), triplets + instruments))
    shown, phased = np.zeros(triplets) + inherited, np.zeros(triplets + instruments)
    for dataset in datasets:
        for video in dataset.videos:
            given = video, dataset.vocabulary, ours
            targets = np.hstack([triplet_targets(*given), part_targets(*given, ours.parts[0])])
            everywhere = np.full((len(targets), 2), [1, dataset is datasets[0]], np.float32)
            weights = np.hstack([everywhere, _states(dataset, video, phases)])
            labelled = weights.T @ np.isfinite(targets)
            positive += weights.T @ (targets == 1)
            known += labelled
            phased += labelled[2:].any(axis=0)
            shown += (targets[:, :triplets] == 1).any(axis=0) & bool(video.source)
    usual, learned = (positive[:2] + 0.5) / (known[:2] + 1)
    by_state = (positive[2:] + _PRIOR_FRAMES * usual) / (known[2:] + _PRIOR_FRAMES)
    calibration.trust.copy_(torch.as_tensor(trust(shown + 1)))
    calibration.usual.copy_(torch.as_tensor(usual))
    calibration.expected.copy_(torch.as_tensor(usual + np.minimum(trust(phased), 0.95) * (by_state - usual)))
    calibration.learned.copy_(torch.as_tensor(learned[triplets:].clip(0.02, 0.98)))
