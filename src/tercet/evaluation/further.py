"""Scoring of further outputs, such as phases, and of single parts where the labels have no whole triplets."""

from collections import defaultdict
from typing import Any

from tercet.data.dataset import Video, class_counts
from tercet.data.translation import part_targets
from tercet.evaluation.align import Matched, in_order
from tercet.metrics import partial_ap
from tercet.outputs.base import Output, Values
from tercet.vocabulary import PARTS


def output_scores(matched: Matched) -> dict[str, dict[str, Any]]:
    """Return the figures of each further output that is both predicted and labelled."""
    found: dict[Output, dict[Video, Values]] = defaultdict(dict)
    for name, video in matched.videos.items():
        for output, values in matched.predictions.outputs(name, video.frames).items():
            found[output][video] = values
    scores = {output.score_name: output.score(matched.dataset, predicted) for output, predicted in found.items()}
    return {name: figures for name, figures in scores.items() if figures}


def has_triplets(matched: Matched) -> bool:
    """Return whether the labels have the model's whole triplets, and not just instruments or phases, for example."""
    ours, theirs = matched.dataset.vocabulary, matched.predictions.vocabulary or matched.dataset.vocabulary
    return not set(ours.parts) < set(theirs.parts) and bool(class_counts(matched.dataset.videos).any())


def part_aps(matched: Matched) -> dict[str, float]:
    """Return each part's AP in percent. A part's score is the greatest of its triplets', as with full labels."""
    dataset, predictions = matched.dataset, matched.predictions
    if (model := predictions.vocabulary) is None:
        return {}
    tables = {video: in_order(predictions, n, matched.scores(n), model) for n, video in matched.videos.items()}
    aps = {
        key: partial_ap(
            (part_targets(video, dataset.vocabulary, model, part), model.part(part).project(table))
            for video, table in tables.items()
        )
        for key, part in zip(("i", "v", "t"), PARTS, strict=True)
        if part in model.parts
    }
    return {key: 100 * ap for key, ap in aps.items() if ap is not None}
