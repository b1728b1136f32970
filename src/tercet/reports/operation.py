"""One operation's page, with its video, segments and key frames."""

import os
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import numpy as np

from tercet.data.dataset import Dataset, Video
from tercet.files import write_text
from tercet.media.copies import write_playable
from tercet.media.sources import Source
from tercet.media.times import Spans, spans_of, touched, without
from tercet.outputs.base import Values
from tercet.outputs.registry import output_named
from tercet.predictions.footage import Footage
from tercet.predictions.operation import Operation
from tercet.predictions.seen import how_seen
from tercet.predictions.segments import Segment, exact_segments, segments_csv, segments_vtt
from tercet.reports import pictures
from tercet.reports.classes import action_classes, further_class
from tercet.reports.pages import write_page
from tercet.tallies.account import account
from tercet.tallies.tally import Tally
from tercet.vocabulary import UNKNOWN, Spelling
from tercet.wording import sentence

if TYPE_CHECKING:
    from tercet.inference.predictor import Model

_TOP = 5
_KEY_FRAMES = 8


@dataclass(frozen=True)
class Extras:
    """What a report may have beside the predictions."""

    footage: Footage
    dataset: Dataset | None
    model: "Model | None"
    links_from: Path | None
    """The finished report's folder, if its pages may link to their sources."""


def seconds_per_action(segments: list[Segment]) -> dict[str, float]:
    """Return each action's total duration in seconds, with the longest first."""
    totals: dict[str, float] = defaultdict(float)
    for segment in segments:
        totals[segment.action] += segment.end - segment.start
    return dict(sorted(totals.items(), key=lambda item: -item[1]))


def write_operation(operation: Operation, tally: Tally, extras: Extras, root: Path, place: str) -> None:
    """Write one operation's page and files. `place` is its folder within the report, or empty for the only page."""
    folder, parts = root / place, operation.vocabulary.parts
    write_text(folder / "segments.csv", segments_csv(operation.segments))
    write_text(folder / f"{operation.name}.vtt", subtitles := segments_vtt(_in_words(operation)))
    for output, segments in operation.timelines.items():
        write_text(folder / f"{output.folder}.csv", segments_csv(segments))
    source, hidden = extras.footage.source(operation.name), operation.hidden.spans
    triplets = dict(operation.rules.triplets)
    truth, labelled = None, []
    if (dataset := extras.dataset) and (video := dataset.named(operation.name)):
        spelled = Spelling(operation.vocabulary.triplets)
        theirs = [spelled(triplet) for triplet in dataset.vocabulary.triplets]
        names, shown = ["/".join(triplet) for triplet in theirs], _shown(video, dataset, hidden)
        truth = exact_segments(operation.name, video.frames, video.labels & shown, dataset.fps, names)
        labelled = spans_of(video.frames[shown[:, 0] & video.fully_labelled], dataset.fps)
        triplets |= {
            name: (*each, *[UNKNOWN] * len(parts))[: len(parts)] for name, each in zip(names, theirs, strict=True)
        }
    further = [each for group in operation.timelines.values() for each in group]
    further_truth = _true_timelines(operation, dataset)
    titles = dict.fromkeys(each.action for each in further + further_truth)
    classes = [*action_classes(triplets.values(), parts), *(further_class(*name.split("/", 1)) for name in titles)]
    columns = {name: column for column, name in enumerate([*triplets, *titles])}
    duration = max([operation.duration, *(segment.end for segment in (truth or []) + further_truth)])
    scored, best = (
        spans_of(operation.frames, operation.fps),
        np.argsort(-operation.scores, axis=1, kind="stable")[:, :_TOP],
    )
    playable = _video(operation, source, folder, extras.links_from and extras.links_from / place) if source else None

    def rows(segments: list[Segment]) -> list[list[float]]:
        return [[columns[each.action], each.start, each.end, round(100 * each.confidence)] for each in segments]

    data = {
        "duration": duration,
        "fps": operation.fps,
        "classes": classes,
        "predicted": rows(further + operation.segments),
        "true": rows(further_truth + (truth or [])),
        "pieces": [{"start": 0, "url": f"./{quote(playable)}"}] if playable else [],
        "opening": _opening(without(scored, hidden)),
        "boxes": _boxes(operation),
        "frames": operation.frames.tolist(),
        "top": best.tolist(),
        "percent": np.rint(100 * np.take_along_axis(operation.scores, best, axis=1)).astype(int).tolist(),
        "unlabelled": None if truth is None else without([(0, duration)], labelled),
        "unscored": without([(0, duration)], scored),
        "hidden": operation.hidden.rows(),
        "subtitles": subtitles,
    }
    totals = _totals(operation.segments, truth, data["unlabelled"])
    write_page(
        folder / "index.html",
        "operation.html",
        title=operation.name,
        home="../../index.html" if place else None,
        operation=operation,
        account=account(tally),
        data=data,
        has_labels=truth is not None,
        labelled=sum(end - start for start, end in labelled),
        seen=_seen(operation, extras),
        totals=[(columns[name], *seconds) for name, seconds in totals.items()],
        longest=max((max(each) for each in totals.values()), default=1),
        key_frames=_key_frames(operation, source, hidden, extras.model, folder) if source and extras.model else [],
    )


def _in_words(operation: Operation) -> list[Segment]:
    triplets, parts = operation.rules.triplets, operation.vocabulary.parts
    return [replace(each, action=sentence(triplets[each.action], parts)) for each in operation.segments]


def _opening(pictured: Spans) -> float:
    """Return the time at which the page opens: the start of the first span of pictures of 3 s or more, if any."""
    return next((start for start, end in pictured if end - start >= 3), pictured[0][0] if pictured else 0)


def _totals(
    predicted: list[Segment], truth: list[Segment] | None, unlabelled: Any
) -> dict[str, tuple[float, float, float]]:
    """Return each action's seconds: predicted in all, predicted within labelled time, and true."""
    whole, true, spans = seconds_per_action(predicted), seconds_per_action(truth or []), defaultdict(list)
    for each in predicted:
        spans[each.action].append((each.start, each.end))
    within = {name: sum(end - start for start, end in without(own, unlabelled or [])) for name, own in spans.items()}
    return {name: (whole.get(name, 0), within.get(name, 0), true.get(name, 0)) for name in whole | true}


def _shown(video: Video, dataset: Dataset, hidden: Spans) -> np.ndarray:
    return ~touched(video.frames / dataset.fps, (video.frames + 1) / dataset.fps, hidden)[:, None]


def _true_timelines(operation: Operation, dataset: Dataset | None) -> list[Segment]:
    """Return the true segments of the further outputs that are on the page."""
    segments = []
    if dataset and (video := dataset.named(operation.name)):
        for output in operation.timelines:
            classes = operation.outputs[output].classes
            active = output.targets(dataset, video, classes, dataset.vocabulary) == 1
            active &= _shown(video, dataset, operation.hidden.spans)
            segments += exact_segments(operation.name, video.frames, active, dataset.fps, output.titles(classes))
    return segments


def _boxes(operation: Operation) -> list[list[dict[str, Any]]] | None:
    """Return the boxes to draw on each frame, or None if the predictions have no boxes."""
    output = output_named("boxes")
    if (values := operation.outputs.get(output)) is None:
        return None
    return [output.now(Values(values.classes, row[None])) for row in values.rows]


def _seen(operation: Operation, extras: Extras) -> str | None:
    if operation.card is None:
        return None
    video = extras.dataset.named(operation.name) if extras.dataset else None
    marks = extras.footage.predictions.marks(operation.name, video)
    return how_seen(operation.card, marks, video.patient if video else None)


def _video(operation: Operation, source: Source, folder: Path, links_from: Path | None) -> str | None:
    """Return the video's address from the page: a copy of its predicted part, or the source if a link is asked for."""
    if links_from and not operation.hidden.spans and source.plays_in_browsers:
        return Path(os.path.relpath(source.path.resolve(), links_from.resolve())).as_posix()
    return write_playable(source, folder, operation.fps, operation.duration, operation.not_to_show)


def _key_frames(
    operation: Operation, source: Source, hidden: Spans, model: "Model", folder: Path
) -> list[dict[str, Any]]:
    """Save and describe the most confident frame of each of the longest actions, with its activation map."""
    rows = np.flatnonzero(pictures.showable(operation.frames, operation.fps, source, hidden))
    found: list[dict[str, Any]] = []
    actions = [action for action in seconds_per_action(operation.segments) if action in model.classes]
    for action in actions[:_KEY_FRAMES] if len(rows) else []:
        scores = operation.scores[rows, operation.vocabulary.names.index(action)]
        frame = int(operation.frames[rows[scores.argmax()]])
        words = sentence(operation.rules.triplets[action], operation.vocabulary.parts)
        found.append(
            {
                "action": action,
                "words": words,
                "frame": frame,
                "time": frame / operation.fps,
                "score": float(scores.max()),
            }
        )
    images = dict(pictures.stills(source, operation.fps, (int(each["frame"]) for each in found)))
    found = [each for each in found if each["frame"] in images]
    for number, each in enumerate(found, start=1):
        image, each["file"], each["map"] = images[each["frame"]], f"key-{number}.jpg", f"key-{number}-map.jpg"
        pictures.thumbnail(image).save(folder / each["file"], quality=85)
        pictures.with_activation_map(image, model, each["action"]).save(folder / each["map"], quality=85)
    return found
