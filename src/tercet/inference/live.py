"""Scoring frames one at a time, as they come."""

import math
import time
from collections.abc import Generator, Iterator
from contextlib import closing, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from tercet.console import say
from tercet.data.inputs import one_source
from tercet.data.names import video_key
from tercet.errors import TercetError
from tercet.files import PathLike
from tercet.inference.pictures import as_image
from tercet.inference.predictor import Model, load
from tercet.inference.recording import recording
from tercet.media.captions import Caption
from tercet.media.outside import Watch
from tercet.media.sources import Recording, VideoFile
from tercet.media.stream import Stream, is_file
from tercet.media.survey import glance
from tercet.media.times import TIME_SLACK_S, Spans, overlaps
from tercet.media.video import to_image
from tercet.models.temporal import State
from tercet.outputs.base import Values
from tercet.outputs.registry import output_named
from tercet.predictions.decisions import Rules
from tercet.predictions.redaction import Redaction
from tercet.predictions.thresholds import thresholds_of

_POLL_S = 0.25


@dataclass(frozen=True)
class LiveResult:
    frame: int
    time_s: float
    classes: tuple[str, ...]
    probabilities: np.ndarray
    actions: list[str]
    """The actions going on now, with the likeliest first."""
    reset: bool
    """Whether the model had no past for this frame: it is the first, or the first after a drop."""
    latency_s: float
    hidden: bool = False
    """Whether the frame is outside the body, or excluded. It then has no actions."""
    values: dict[str, Values] = field(default_factory=dict)
    """Each further output's values for this frame, as a single row."""
    partial: dict[str, float] = field(default_factory=dict)
    """Partial triplets, such as `clipper/clip/?`, and their probabilities, for instruments with none of `actions`."""

    @property
    def outputs(self) -> dict[str, Any]:
        """The further outputs for this frame, such as `phase` and `boxes`. They are blank for a hidden frame."""
        shown = np.array([not self.hidden])
        return {name: output_named(name).now(values.only(shown)) for name, values in self.values.items()}

    def to_json(self) -> dict[str, Any]:
        return {
            "frame": self.frame,
            "time_s": round(self.time_s, 3),
            "actions": self.actions,
            "partial": {name: round(score, 4) for name, score in self.partial.items()},
            **self.outputs,
            "reset": self.reset,
            "hidden": self.hidden,
            "latency_ms": round(1000 * self.latency_s, 1),
            "probabilities": {k: float(f"{p:.6g}") for k, p in zip(self.classes, self.probabilities, strict=True)},
        }


class Session:
    """A causal model, and its memory of one stream.

    `fps` is the model's rate, or a whole multiple of it. At a multiple, the temporal model keeps that many interleaved
    pasts, each at the rate that it was trained at. A frame from outside the body has no actions, unless `hide_outside`
    is false. `exclude` and `show` are (start, end) spans that are hidden, or not, whatever they look like.
    """

    def __init__(
        self,
        model: PathLike | Model,
        *,
        fps: float | None = None,
        hide_outside: bool = True,
        exclude: Spans = (),
        show: Spans = (),
    ) -> None:
        self._exclude, self._show = exclude, show if hide_outside else [(0.0, math.inf)]
        self.model = model if isinstance(model, Model) else load(model)
        self.model.require_causal()
        self.model.require_pictures()
        self.fps = self.model.rate(fps)
        self._faster, self._slower = self.model.interleaving(self.fps)
        vocabulary = self.model.card.vocabulary
        self._rules = Rules(vocabulary, thresholds_of(self.model.card, vocabulary))
        self.threshold_note = self._rules.thresholds.note
        for encoder in self.model.encoders:
            encoder.expect(0, batch_size=1)
        self.reset()

    def reset(self) -> None:
        """Start another video."""
        self.watch, self._looked = Watch(min(1 / self.fps, 1)), -1
        self.forget()

    def forget(self) -> None:
        """Forget the model's past, as after a break in a stream. What was found to be outside the body stays so."""
        self._states: dict[int, list[State | None]] = {}
        self._courses = self.model.network.empty_courses()
        self._last: LiveResult | None = None
        self._active: set[str] = set()

    def hides(self, seconds: float) -> bool:
        """Return whether this moment is hidden, judging by the frames so far. A later frame can still hide it."""
        moment = seconds, seconds + 2 * TIME_SLACK_S
        outside = overlaps(*moment, self.watch.spans[-3:]) and not overlaps(*moment, self._show)
        return outside or overlaps(*moment, self._exclude)

    def next_due(self) -> float:
        """Return the stream time, in seconds, before which `step` has no use for another frame."""
        scored = (self._last.frame + 1) / self.fps if self._last else 0.0
        return min(scored, (self._looked + 1) * self.watch.period) - TIME_SLACK_S

    @torch.no_grad()
    def step(self, image: Image.Image | np.ndarray, time_s: float | None = None) -> LiveResult:
        """Score an RGB frame of any size.

        Without a time, it is the next frame at the session's rate. With one, frames may come at any rate: the model
        runs on the first of each period, the others get that result again, and a period with no frame is a gap.
        """
        started, last = time.monotonic(), self._last
        frame = (last.frame + 1 if last else 0) if time_s is None else math.floor((time_s + TIME_SLACK_S) * self.fps)
        if frame < (last.frame if last else 0):
            raise TercetError(f"Time went back, to {time_s:g} s. Call reset() before another video.")
        seconds = frame / self.fps if time_s is None else time_s
        if (tick := math.floor((seconds + TIME_SLACK_S) / self.watch.period)) > self._looked:
            self._looked = tick
            self.watch.see(seconds, glance(as_image(image), self.model.lookout).outside)
        if last and frame == last.frame:
            return last
        model = self.model
        encoded, lit = model.encode([pixels[None].copy() for pixels in model.prepare(as_image(image))])
        if (offset := frame % self._faster) not in self._states:
            self._states[offset] = model.network.empty_states()
        frames = model.runtime.put(np.array([frame]))
        with model.runtime.autocast():
            votes = model.network.votes(encoded, frames // self._faster * self._slower, self._states[offset])
        triplets, further = model.network.finish(encoded, votes, frames, self.fps, lit, self._courses)
        scores, hidden, values = triplets[0].cpu().numpy(), self.hides(seconds), model.values(further)
        actions, partial, self._active = self._rules.now(scores * (not hidden), self._active)
        latency = time.monotonic() - started
        self._last = LiveResult(
            frame, seconds, model.classes, scores, list(actions), last is None, latency, hidden, values, partial
        )
        return self._last


def live(
    model: PathLike | Model,
    source: PathLike | int,
    *,
    video: PathLike | None = None,
    fps: float | None = None,
    seconds: float | None = None,
    exclude: PathLike | None = None,
    show: PathLike | None = None,
    hide_outside: bool = True,
) -> Generator[LiveResult, None, None]:
    """Yield a result for the newest frame of each period, until the source ends or `seconds` have passed.

    `video` names an MP4 file to write, with the actions drawn on the frames. It is black outside the body. For a file,
    it has every frame, and `exclude` and `show` are tables of spans, as they are for a report.
    """
    if video and Path(video).exists():
        raise TercetError(f"{video}: already exists. Choose another name, or delete it.")
    redaction = Redaction(exclude, show, hide_outside)
    file = one_source(str(source)) if is_file(str(source)) else VideoFile(Path(str(source)))
    if not isinstance(file, Recording):
        raise TercetError(f"{source}: lists a folder of frames, which has no clock to play it by. Use `predict`.")
    if exclude or show:
        if not is_file(str(source)):
            raise TercetError("--exclude and --show give times in a video file, and this source is a stream.")
        own = {video_key(file.name): [(0.0, file.duration)]}
        redaction.require_effect(lambda name: own.get(video_key(name)), [file.name], redaction.videos)
    excluded, shown = redaction.spans([file.name])
    session = Session(model, fps=fps, exclude=excluded, show=shown)
    say(session.threshold_note)
    session.step(Image.new("RGB", (64, 64)))  # The first pass is slow; take it before the stream starts.
    session.reset()
    with closing(Stream(file if is_file(str(source)) else str(source), every_frame=bool(video))) as stream:
        try:
            yield from _results(session, stream, Path(video) if video else None, seconds)
        finally:
            redaction.hidden([file.name], session.watch.spans, math.inf).announce(stream.name)


def _caption(result: LiveResult) -> Caption:
    scores = dict(zip(result.classes, result.probabilities.tolist(), strict=True))
    return Caption({name: scores[name] for name in result.actions} | result.partial, result.outputs)


def _results(session: Session, stream: Stream, video: Path | None, seconds: float | None) -> Iterator[LiveResult]:
    deadline, wanted = time.monotonic() + (math.inf if seconds is None else seconds), 0.0
    connection, recorded, received = 0, 0, 0
    result: LiveResult | None = None
    caption: Caption | None = None
    try:
        with recording(video, session.hides) if video else nullcontext() as record:
            while time.monotonic() < deadline:
                if (captured := stream.next(wanted, _POLL_S)) is None:
                    continue
                if captured.connection != connection:
                    connection = captured.connection
                    session.forget()
                if result is None or captured.time >= session.next_due():
                    previous, result = result, session.step(to_image(captured.frame), captured.time)
                    if result is not previous:
                        caption = _caption(result) if record else None
                        yield replace(result, latency_s=time.monotonic() - captured.arrived)
                if record:
                    assert caption is not None
                    record(captured.frame, captured.time, caption)
                    recorded, received = recorded + 1, captured.number + 1
                following = math.nextafter(captured.time, math.inf)
                wanted = following if record else max(session.next_due(), following)
    except EOFError:
        return
    finally:
        if recorded < received:
            say(f"{video}: has {recorded:,} of the stream's {received:,} frames, since this machine fell behind.")
