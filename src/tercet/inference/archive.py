"""Predicting many videos into a folder."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch

from tercet.console import say
from tercet.data.inputs import read_inputs
from tercet.data.load import require_outside
from tercet.errors import TercetError
from tercet.files import PathLike, as_path
from tercet.inference.predictor import Model, load
from tercet.jobs import Jobs, Workers
from tercet.media.sources import Source
from tercet.media.threads import side_by_side
from tercet.predictions.folder import Predictions, writing
from tercet.predictions.footage import Footage
from tercet.predictions.measured import read_measured
from tercet.predictions.overlay import write_overlay
from tercet.predictions.redaction import Redaction
from tercet.runtime import gpus_for

_CORES_PER_DECODER, _MOST_DECODERS = 4, 8
_ONE_VIDEOS_FAULT = TercetError, PermissionError, FileNotFoundError


@dataclass
class Predicted:
    """What `predict` did with each video."""

    folder: Path
    written: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    """The videos that this model had already finished."""
    failed: dict[str, str] = field(default_factory=dict)
    """The reason for each failure, by video."""


def predict(
    model: PathLike | Model,
    inputs: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    online: bool = False,
    fps: float | None = None,
    features: bool = False,
    challenge: bool = False,
    overlay: bool = False,
    exclude: PathLike | None = None,
    show: PathLike | None = None,
    hide_outside: bool = True,
    jobs: Jobs | None = None,
) -> Predicted:
    """Write predictions for every video in the inputs. Finished videos are skipped, and a broken one stops no other.

    `challenge` writes the CholecTriplet challenge's JSON in place of CSV. `jobs` shares the videos out. `overlay`
    also writes each video with its actions drawn on it, and hides in it what a report would.
    """
    paths = [inputs] if isinstance(inputs, str) or not isinstance(inputs, Sequence) else list(inputs)
    archive, redaction = read_inputs(paths), Redaction(exclude, show, hide_outside)
    if not archive.sources:
        raise TercetError("\n".join(archive.failed.values()))
    for note in archive.notes:
        say(f"Warning: {note}")
    if (exclude or show) and not overlay:
        raise TercetError("Scores hide nothing: --exclude and --show are for --overlay, `find` and `report`.")
    require_outside(as_path(out), paths)
    loaded = model if isinstance(model, Model) else load(model)
    if online:
        loaded.require_causal()
    options: dict[str, Any] = {"fps": fps, "features": features, "challenge": challenge}
    done = _shared_out(loaded, list(archive.sources.values()), Path(out), jobs, options)
    done.failed |= archive.failed
    with suppress(TercetError):  # A model predicts whatever has become of its run.
        in_run = done.written and loaded.path.name == "model"
        if in_run and (measured := read_measured(loaded.path.parent / "evaluation.json")):
            with writing(done.folder, loaded.card, loaded.rate(fps)) as writer:
                writer.note(measured)
    if overlay:
        _write_overlays(loaded, done, fps, redaction)
    return done


def _shared_out(
    model: Model, sources: list[Source], out: Path, jobs: Jobs | None, options: dict[str, Any]
) -> Predicted:
    workers = Workers(jobs, gpus_for(model.options["device"]))
    if workers.in_process or (len(sources) == 1 and workers.jobs.slurm is None):
        return predict_sources(model, sources, out, **options)

    def share(number: int) -> Predicted:
        own = sources[number :: workers.count]
        try:
            task = partial(predict_sources, model, own, out, **options)
            return workers.run(f"Job {number + 1}", task, out / "jobs" / str(number + 1))
        except TercetError as error:
            return Predicted(out, failed={source.name: f"{source.name}: {error}" for source in own})

    with writing(out, model.card, model.rate(options["fps"])):  # Refuses a wrong folder before any job starts.
        done = workers.each(share, range(min(workers.count, len(sources))))
    written, skipped = [n for each in done for n in each.written], [n for each in done for n in each.skipped]
    return Predicted(out, written, skipped, {name: why for each in done for name, why in each.failed.items()})


def predict_sources(
    model: Model,
    sources: Sequence[Source],
    out: Path,
    *,
    fps: float | None = None,
    features: bool = False,
    challenge: bool = False,
) -> Predicted:
    result, books, stop = Predicted(out), threading.Lock(), threading.Event()

    def predict_one(number: int) -> None:
        source = sources[number]
        try:
            with books:
                if writer.has(source, features=features, challenge=challenge):
                    return result.skipped.append(source.name)
            # The videos still to come are probably about as long.
            model.expect(len(source.frame_ids(writer.fps)) * (len(sources) - number))
            scores = model.predict(source, fps=fps, features=features, stop=stop)
            with books:
                writer.add(scores, source, challenge=challenge)
            result.written.append(source.name)
        except _ONE_VIDEOS_FAULT as error:
            result.failed[source.name] = str(error)
            if len(sources) > 1 and not stop.is_set():
                say(f"Skipping {source.name}.")

    with writing(out, model.card, model.rate(fps)) as writer:
        side_by_side(predict_one, range(len(sources)), decoders_for(model), stop)
    return result


def decoders_for(model: Model) -> int:
    """Return how many videos to decode at once. On a CPU, the network and one decoder already use every core."""
    cores = 0 if model.runtime.device.type == "cpu" else torch.get_num_threads()
    return min(max(cores // _CORES_PER_DECODER, 1), _MOST_DECODERS)


def _write_overlays(model: Model, done: Predicted, fps: float | None, redaction: Redaction) -> None:
    if names := done.written + done.skipped:
        with writing(done.folder, model.card, model.rate(fps)) as writer:
            footage = Footage(Predictions.open(done.folder), None, redaction)
            for name in names:
                try:
                    write_overlay(writer, footage, name)
                except _ONE_VIDEOS_FAULT as error:
                    done.failed[name] = str(error)
