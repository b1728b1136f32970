"""An estimate of the disk space that a planned run needs."""

from collections.abc import Iterable
from typing import NamedTuple

from tercet.models.backbone import traits
from tercet.models.layout import Layout
from tercet.pipeline.feature_stages import head_rows
from tercet.pipeline.frame_stage import FrameStage

_CHECKPOINT = 3
"""A checkpoint's size as a multiple of the weights' size: it holds the weights and the optimiser's two moments."""


class Needs(NamedTuple):
    """The approximate disk space, in bytes, that the run folder and the frame cache need."""

    run: int
    cache: int


def disk_needs(stages: Iterable[FrameStage], at_once: int) -> Needs:
    """Estimate the disk space that these stages need when `at_once` of them run in parallel."""
    kept, passing, cached = 0, [0], {}
    for stage in stages:
        backbone, spec, inputs = traits(stage.frame.backbone), stage.spec(), stage.inputs
        weights, rows = 4 * backbone.parameters, len(Layout(inputs.vocabulary, spec.outputs))
        passing.append(weights * (_CHECKPOINT + 2 * bool(stage.frame.terl)))
        if stage.teaches:
            kept += 4 * stage.epochs * inputs.sizes[0] * rows
        elif not stage.only_scored:
            # Weights are stored here, with the refitted head, and in the model. Boxes add features per instrument.
            places = len(inputs.vocabulary.part(inputs.vocabulary.parts[0]).names) * ("boxes" in spec.outputs)
            kept += 3 * weights + 4 * len(head_rows(inputs)) * (backbone.width * (1 + places) + rows)
        for video in (*inputs.pictured, *inputs.validation):
            cached[video, spec.image_size] = 3 * len(video.frames) * spec.image_size**2
    return Needs(kept + sum(sorted(passing)[-at_once:]), sum(cached.values()))


def gigabytes(count: int) -> str:
    return "under 0.1 GB" if count < 1e8 else f"about {count / 1e9:,.1f} GB"
