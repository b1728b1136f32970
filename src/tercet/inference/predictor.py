"""A loaded model, which predicts one video."""

import itertools
import threading
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from tercet import plugins
from tercet.console import progress, say
from tercet.data.inputs import one_source
from tercet.errors import TercetError
from tercet.files import PathLike
from tercet.inference.encoder import Encoder
from tercet.media.images import resize
from tercet.media.sources import Source
from tercet.media.survey import Glance, find_outside, glance, identify, outside_spans
from tercet.media.threads import ahead
from tercet.media.times import damage_note, spans_of
from tercet.media.video import require_rate
from tercet.models.decoder import WindowModel
from tercet.models.lookout import Lookout
from tercet.models.network import Network, is_lit
from tercet.models.store import Stored
from tercet.outputs.base import Encoded, Values
from tercet.predictions.scores import Scores
from tercet.runtime import Runtime


class Model:
    """A model that is ready to predict. `tercet.load` makes one."""

    def __init__(
        self, network: Network, path: Path, lookout: Lookout | None = None, temporal: Sequence[str] = (), **options: Any
    ) -> None:
        """`temporal` names any user's code that the network was made with. `options` are `Runtime.choose`'s."""
        self.temporal = temporal
        runtime = Runtime.choose(**options)
        self.network, self.runtime, self.path, self.options = network, runtime, path, options
        self.card, self.lookout = network.spec.card, lookout
        runtime.place(network)
        runtime.freeze(network)
        self.encoders = [Encoder(member.frame, runtime) for member in network.each()]
        self.batch_size = min(encoder.batch_size for encoder in self.encoders)
        self._busy = threading.Lock()  # Several videos may be decoded at once, and take turns at the network.
        self.resizings = sorted({member.frame.resizing for member in network.spec.members})

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process loads the folder for itself, on its own device."""
        return partial(load, temporal=self.temporal, **self.options), (self.path,)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.card.vocabulary.names

    def require_causal(self) -> None:
        if not self.card.causal:
            raise TercetError(
                f"{self.path}: this model looks at later frames, so it cannot run online. "
                "Train it with --set temporal.causal=true, or predict offline."
            )

    def rate(self, fps: float | None) -> float:
        """The rate to run at: the model's, unless another is given."""
        require_rate(fps)
        self.interleaving(fps or self.card.fps)
        return fps or self.card.fps

    def interleaving(self, fps: float) -> tuple[int, int]:
        """A temporal model keeps its trained rate: how many times faster, or slower, than that these frames come.

        Faster frames are several interleaved videos; slower ones are one video with gaps. Smoothing has learned no
        rate, so it takes the nearest whole ratio.
        """
        ratio = fps / self.card.fps if any(member.temporal for member in self.network.each()) else 1
        faster, slower = max(round(ratio), 1), max(round(1 / ratio), 1)
        if any(member.temporal for member in self.network.spec.members) and not np.isclose(ratio, faster / slower):
            raise TercetError(
                f"{self.path}: this temporal model runs at {self.card.fps:g} fps, so the rate must be a whole "
                f"multiple or fraction of that; found {fps:g}."
            )
        return faster, slower

    def expect(self, frames: float) -> None:
        """Compile, if so many frames repay it."""
        with self._busy:
            for encoder in self.encoders:
                encoder.expect(frames, self.batch_size)

    def prepare(self, image: Image.Image) -> list[np.ndarray]:
        return [resize(image, *resizing) for resizing in self.resizings]

    def encode(self, pixels: Sequence[np.ndarray]) -> tuple[list[Encoded], torch.Tensor]:
        """A batch at each of the model's sizes → each member's tensors, and which frames are not black."""
        images = dict(zip(self.resizings, map(self.runtime.images, pixels), strict=True))
        return [each(images[each.model.spec.resizing]) for each in self.encoders], is_lit(images[self.resizings[0]])

    def predict(
        self,
        video: PathLike | Source,
        *,
        online: bool = False,
        fps: float | None = None,
        features: bool = False,
        stop: threading.Event | None = None,
    ) -> Scores:
        """Score one video file or frame folder.

        `online` refuses a model that looks at later frames. `fps` is a frame folder's rate, or the rate at which to
        sample a video. With `features`, the result also holds each frame's pooled features. Another thread can
        set `stop` to end it.
        """
        if online:
            self.require_causal()
        source, rate = one_source(video), self.rate(fps)
        needed = self.network.reads | ({"features"} if features else set())
        expected = source.frame_ids(rate)
        self.expect(len(expected))
        glances: dict[int, Glance] = {}
        lit, parts = [], []
        with progress(source.name, len(expected)) as advance:
            for seen, pixels in ahead(self._batches(source, rate)):
                if stop and stop.is_set():
                    raise TercetError("Interrupted.")
                with self._busy:
                    encoded, bright = self.encode(pixels)
                parts.append([{name: each[name] for name in needed & each.keys()} for each in encoded])
                glances |= seen
                lit.append(bright)
                advance(len(seen))
        if not glances:
            raise TercetError(f"{source.path}: is too short to hold a frame.")
        frames = np.array(list(glances), np.int64)
        damaged = spans_of(np.setdiff1d(expected, frames), rate)
        for note in source.notes() + [damage_note(source.name, damaged)] * bool(damaged):
            say(f"Warning: {note}")
        whole = [
            {name: torch.cat([batch[name] for batch in each]) for name in each[0]} for each in zip(*parts, strict=True)
        ]
        probabilities, outputs = self._finish(whole, frames, torch.cat(lit), rate)
        pooled = torch.cat([each["features"] for each in whole], dim=1).cpu().numpy() if features else None
        too_far_apart = rate < 1 and source.has_clock
        outside = find_outside(source, rate, self.lookout) if too_far_apart else outside_spans(glances.items(), rate)
        identity = identify(source, rate, glances)
        return Scores(
            source.name, frames, probabilities, frames / rate, self.classes, pooled, outside, identity, outputs, damaged
        )

    def _batches(self, source: Source, fps: float) -> Iterator[tuple[dict[int, Glance], list[np.ndarray]]]:
        frames = source.read(fps, lambda image: (glance(image, self.lookout), self.prepare(image)))
        while batch := dict(itertools.islice(frames, self.batch_size)):
            seen, prepared = zip(*batch.values(), strict=True)
            yield dict(zip(batch, seen, strict=True)), [np.stack(each) for each in zip(*prepared, strict=True)]

    @torch.no_grad()
    def _finish(
        self, encoded: list[Encoded], frames: np.ndarray, lit: torch.Tensor, fps: float
    ) -> tuple[np.ndarray, dict[str, Values]]:
        (faster, slower), network, put = self.interleaving(fps), self.network, self.runtime.put
        votes = [torch.empty(len(frames), member.columns, device=lit.device) for member in network.each()]
        for offset in np.unique(frames % faster):
            rows = put(np.flatnonzero(frames % faster == offset))
            own = [{name: tensor[rows] for name, tensor in each.items()} for each in encoded]
            with self.runtime.autocast():
                for whole, part in zip(votes, network.votes(own, put(frames)[rows] // faster * slower), strict=True):
                    whole[rows] = part
        triplets, further = network.finish(encoded, votes, put(frames), fps, lit, network.empty_courses())
        return triplets.cpu().numpy(), self.values(further)

    def values(self, further: dict[str, torch.Tensor]) -> dict[str, Values]:
        return {name: Values(self.card.outputs[name], each.cpu().numpy()) for name, each in further.items()}


def load(
    model: PathLike,
    *,
    device: str = "auto",
    precision: str = "auto",
    compile: bool | None = None,
    temporal: str | Sequence[str] = (),
) -> Model:
    """Load a model folder. It needs no network. `compile` is left to the amount of work unless it is given.

    A model that was trained with a user's own temporal model needs that code again, as `temporal="module:Name"`.
    """
    stored = Stored(model)
    code = [plugins.located(each, Path()) for each in ([temporal] if isinstance(temporal, str) else temporal)]
    network = stored.network({each.rsplit(":", 1)[-1]: plugins.resolve(each, WindowModel) for each in code})
    return Model(network, stored.folder, stored.lookout(), code, device=device, precision=precision, compile=compile)
