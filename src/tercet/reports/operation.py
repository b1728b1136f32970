"""One operation's page, with its video, segments and key frames."""

import os
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tercet.data.dataset import Dataset, Video
from tercet.files import write_text
from tercet.media.copies import write_playable
from tercet.media.sources import Source
from tercet.media.times import Spans, touched
from tercet.outputs.base import Values
from tercet.outputs.registry import output_named
from tercet.predictions.footage import Footage
from tercet.predictions.operation import Operation
from tercet.predictions.seen import how_seen
from tercet.predictions.segments import Segment, exact_segments, segments_csv, segments_vtt
from tercet.reports import pictures
from tercet.reports.pages import write_page
from tercet.vocabulary import Spelling

if TYPE_CHECKING:
    from tercet.inference.predictor import Model

_TOP = 5
_KEY_FRAMES = 8
_LAST_COLOUR = 9


@dataclass(frozen=True)
class Extras:
    """What a report may have beside the predictions."""

    footage: Footage
    dataset: Dataset | None
    model: "Model | None"
    links_from: Path | None
    """The finished report's folder, if its pages may link to their sources."""


def seconds_per_action(segments: list[Segment]) -> dict[str, float]:
    """The longest first."""
    totals: dict[str, float] = defaultdict(float)
    for segment in segments:
        totals[segment.action] += segment.end - segment.start
    return dict(sorted(totals.items(), key=lambda item: -item[1]))


def write_operation(operation: Operation, extras: Extras, root: Path, place: str) -> None:
    """`place` is the page's folder within the report, which is empty where it is the only page."""
    folder = root / place
    write_text(folder / "segments.csv", segments_csv(operation.segments))
    write_text(folder / f"{operation.name}.vtt", segments_vtt(operation.segments))
    for output, segments in operation.timelines.items():
        write_text(folder / f"{output.folder}.csv", segments_csv(segments))
    source, hidden = extras.footage.source(operation.name), operation.hidden.spans
    triplets = dict(operation.rules.triplets)
    truth, labelled = None, []
    if (dataset := extras.dataset) and (video := dataset.named(operation.name)):
        spelled = Spelling(operation.vocabulary.triplets)
        theirs = [spelled(triplet) for triplet in dataset.vocabulary.triplets]
        names = ["/".join(triplet) for triplet in theirs]
        shown = _shown(video, dataset, hidden)
        truth = exact_segments(operation.name, video.frames, video.labels & shown, dataset.fps, names)
        labelled = exact_segments(
            operation.name, video.frames, shown & video.fully_labelled[:, None], dataset.fps, [""]
        )
        triplets |= dict(zip(names, theirs, strict=True))
    predicted, true = seconds_per_action(operation.segments), seconds_per_action(truth or [])
    # A lane is the first part (the instrument) and a colour the second (the verb), where there are so many.
    kinds = {name: triplet[min(1, len(triplet) - 1)] for name, triplet in triplets.items()}
    colours = {kind: min(n, _LAST_COLOUR) for n, kind in enumerate(dict.fromkeys(kinds.values()))}
    classes = {name: {"parts": triplet, "colour": colours[kinds[name]]} for name, triplet in triplets.items()}
    further, further_truth = (
        [each for group in operation.timelines.values() for each in group],
        _true_timelines(operation, dataset),
    )
    titles = {each.action: tuple(each.action.split("/", 1)) for each in further + further_truth}
    classes |= {name: {"parts": parts, "colour": _LAST_COLOUR, "further": True} for name, parts in titles.items()}
    columns = {name: column for column, name in enumerate(classes)}
    best = np.argsort(-operation.scores, axis=1, kind="stable")[:, :_TOP]
    data = {
        "duration": max([operation.duration, *(segment.end for segment in (truth or []) + further_truth)]),
        "fps": operation.fps,
        "classes": [{"name": name, **about} for name, about in classes.items()],
        "lanes": _lanes(further, further_truth, titles, columns) + _lanes(operation.segments, truth, triplets, columns),
        "boxes": _boxes(operation),
        "frames": operation.frames.tolist(),
        "top": best.tolist(),
        "percent": np.rint(100 * np.take_along_axis(operation.scores, best, axis=1)).astype(int).tolist(),
        "labelled": None if truth is None else [[segment.start, segment.end] for segment in labelled],
        "hidden": operation.hidden.rows(),
    }
    write_page(
        folder / "index.html",
        "operation.html",
        title=operation.name,
        home="../../index.html" if place else None,
        operation=operation,
        data=data,
        has_labels=truth is not None,
        seen=_seen(operation, extras),
        legend={kinds[name]: colours[kinds[name]] for name in predicted | true}.items(),
        totals=[(columns[name], name, predicted.get(name, 0), true.get(name, 0)) for name in predicted | true],
        longest=max([*predicted.values(), *true.values()], default=1),
        video=_video(operation, source, folder, extras.links_from and extras.links_from / place) if source else None,
        key_frames=_key_frames(operation, source, hidden, extras.model, folder) if source and extras.model else [],
    )


def _shown(video: Video, dataset: Dataset, hidden: Spans) -> np.ndarray:
    return ~touched(video.frames / dataset.fps, (video.frames + 1) / dataset.fps, hidden)[:, None]


def _true_timelines(operation: Operation, dataset: Dataset | None) -> list[Segment]:
    """The labels of the further outputs that are on the page."""
    segments = []
    if dataset and (video := dataset.named(operation.name)):
        for output in operation.timelines:
            classes = operation.outputs[output].classes
            active = output.targets(dataset, video, classes, dataset.vocabulary) == 1
            active &= _shown(video, dataset, operation.hidden.spans)
            segments += exact_segments(operation.name, video.frames, active, dataset.fps, output.titles(classes))
    return segments


def _boxes(operation: Operation) -> list[list[dict[str, Any]]] | None:
    """Those to draw on each frame."""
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


def _lanes(
    predicted: list[Segment], truth: list[Segment] | None, triplets: dict[str, tuple[str, ...]], columns: dict[str, int]
) -> list[dict[str, Any]]:
    """Each lane's segments, packed into as few rows as keep them apart."""
    lanes: dict[str, dict[str, list[list[list[float]]]]] = {}
    for kind, segments in (("predicted", predicted), ("true", truth or [])):
        for each in sorted(segments, key=lambda each: each.start):
            rows = lanes.setdefault(triplets[each.action][0], {"predicted": [], "true": []})[kind]
            row = next((row for row in rows if row[-1][2] <= each.start), None)
            if row is None:
                rows.append(row := [])
            row.append([columns[each.action], each.start, each.end, round(100 * each.confidence)])
    order = dict.fromkeys(triplet[0] for triplet in triplets.values())
    return [{"name": name, **lanes[name]} for name in order if name in lanes]


def _video(operation: Operation, source: Source, folder: Path, links_from: Path | None) -> str | None:
    """The video's address from the page: a copy of its predicted part, or the source if a link is asked for."""
    if links_from and not operation.hidden.spans and source.plays_in_browsers:
        return Path(os.path.relpath(source.path.resolve(), links_from.resolve())).as_posix()
    return write_playable(source, folder, operation.fps, operation.duration, operation.not_to_show)


def _key_frames(
    operation: Operation, source: Source, hidden: Spans, model: "Model", folder: Path
) -> list[dict[str, Any]]:
    """The most confident frame of each of the longest actions."""
    rows = np.flatnonzero(pictures.showable(operation.frames, operation.fps, source, hidden))
    found: list[dict[str, Any]] = []
    actions = [action for action in seconds_per_action(operation.segments) if action in model.classes]
    for action in actions[:_KEY_FRAMES] if len(rows) else []:
        scores = operation.scores[rows, operation.vocabulary.names.index(action)]
        frame = int(operation.frames[rows[scores.argmax()]])
        found.append({"action": action, "frame": frame, "time": frame / operation.fps, "score": float(scores.max())})
    images = dict(pictures.stills(source, operation.fps, (int(each["frame"]) for each in found)))
    for number, each in enumerate(found, start=1):
        image, each["file"], each["map"] = images[each["frame"]], f"key-{number}.jpg", f"key-{number}-map.jpg"
        pictures.thumbnail(image).save(folder / each["file"], quality=85)
        pictures.with_activation_map(image, model, each["action"]).save(folder / each["map"], quality=85)
    return found
