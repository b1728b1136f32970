"""Scoring frames one at a time, as they come."""

import math
import time
from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from tercet.console import say
from tercet.errors import TercetError
from tercet.files import PathLike
from tercet.inference.predictor import Model, load
from tercet.media.encode import video_writer
from tercet.media.stream import Stream
from tercet.media.video import TIME_SLACK_S, to_image
from tercet.models.temporal import State
from tercet.predictions.segments import RELEASE
from tercet.predictions.thresholds import thresholds_of

_POLL_S = 0.25


@dataclass(frozen=True)
class LiveResult:
    frame: int
    time_s: float
    classes: tuple[str, ...]
    probabilities: np.ndarray
    actions: list[str]
    """Those going on now, the likeliest first."""
    reset: bool
    """Whether the model had no past for this frame: it is the first, or the first after a drop."""
    latency_s: float

    def to_json(self) -> dict[str, Any]:
        return {
            "frame": self.frame,
            "time_s": round(self.time_s, 3),
            "actions": self.actions,
            "reset": self.reset,
            "latency_ms": round(1000 * self.latency_s, 1),
            "probabilities": {k: float(f"{p:.6g}") for k, p in zip(self.classes, self.probabilities, strict=True)},
        }


class Session:
    """A causal model, and its memory of one stream.

    `fps` is the model's rate, or a whole multiple of it. At a multiple, the temporal model keeps that many interleaved
    pasts, each at the rate that it was trained at.
    """

    def __init__(self, model: PathLike | Model, *, fps: float | None = None) -> None:
        self.model = model if isinstance(model, Model) else load(model)
        self.model.require_causal()
        self.fps = self.model.rate(fps)
        self._faster, self._slower = self.model.interleaving(self.fps)
        thresholds, self.threshold_note = thresholds_of(self.model.card, self.model.card.vocabulary)
        self._thresholds = np.array(thresholds)
        for encoder in self.model.encoders:
            encoder.expect(0, batch_size=1)
        self.reset()

    def reset(self) -> None:
        """Forget the past, as at the start of a video."""
        self._states: dict[int, list[State | None]] = {}
        self._last: LiveResult | None = None
        self._active = np.zeros(len(self._thresholds), bool)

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
        if last and frame == last.frame:
            return last
        model = self.model
        encoded, lit = model.encode([pixels[None].copy() for pixels in model.prepare(_as_image(image))])
        if (phase := frame % self._faster) not in self._states:
            self._states[phase] = model.network.empty_states()
        clock = model.runtime.put(np.array([frame // self._faster * self._slower]))
        with model.runtime.autocast():
            scores = model.network(encoded, clock, lit, self._states[phase])[0].cpu().numpy()
        self._active = scores >= self._thresholds * np.where(self._active, RELEASE, 1)
        actions = [model.classes[column] for column in np.argsort(-scores) if self._active[column]]
        seconds = frame / self.fps if time_s is None else time_s
        self._last = LiveResult(
            frame, seconds, model.classes, scores, actions, last is None, time.monotonic() - started
        )
        return self._last


def _as_image(image: Image.Image | np.ndarray) -> Image.Image:
    if isinstance(image, Image.Image):
        return image if image.mode == "RGB" else image.convert("RGB")
    if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3:
        raise TercetError(f"Expected a [height, width, 3] uint8 RGB frame; found {image.dtype} {list(image.shape)}.")
    return Image.fromarray(image)


def live(
    model: PathLike | Model,
    source: PathLike | int,
    *,
    video: PathLike | None = None,
    fps: float | None = None,
    seconds: float | None = None,
) -> Generator[LiveResult, None, None]:
    """Yield a result for the newest frame of each period, until the source ends or `seconds` have passed.

    `video` names an MP4 file to write, with the actions drawn on the frames.
    """
    session = Session(model, fps=fps)
    if video and Path(video).exists():
        raise TercetError(f"{video}: already exists. Choose another name, or delete it.")
    say(session.threshold_note)
    session.step(Image.new("RGB", (64, 64)))  # The first pass is slow; take it before the stream starts.
    with ExitStack() as stack:
        stream = stack.enter_context(closing(Stream(str(source))))
        write = stack.enter_context(video_writer(Path(video), 25, as_it_goes=True)) if video else None
        deadline, wanted = time.monotonic() + (math.inf if seconds is None else seconds), 0.0
        connection: int | None = None
        result: LiveResult | None = None
        while time.monotonic() < deadline:
            try:
                captured = stream.next(wanted, _POLL_S)
            except EOFError:
                return
            if captured is None:
                continue
            if captured.connection != connection:
                connection = captured.connection
                session.reset()
            image, previous = to_image(captured.frame), result
            result = session.step(image, captured.time)
            if result is not previous:
                yield replace(result, latency_s=time.monotonic() - captured.arrived)
            if write:
                write(_with_overlay(image, result), captured.time)
            wanted = (
                math.nextafter(captured.time, math.inf) if write else (result.frame + 1) / session.fps - TIME_SLACK_S
            )


def _with_overlay(image: Image.Image, result: LiveResult) -> Image.Image:
    size = max(image.height // 24, 10)
    scores = dict(zip(result.classes, result.probabilities, strict=True))
    text = "\n".join(f"{name}  {scores[name]:.0%}" for name in result.actions[:6])
    draw = ImageDraw.Draw(image)
    draw.text((size, size), text, "white", ImageFont.load_default(size), stroke_width=2, stroke_fill="black")
    notice, small = "Research software, not a medical device", ImageFont.load_default(size * 0.7)
    draw.text((size, image.height - 1.5 * size), notice, "white", small, stroke_width=1, stroke_fill="black")
    return image
