"""A loaded model, which predicts one video."""

import itertools
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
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
from tercet.inference.pictures import Pictures, is_in_memory, pictures_in
from tercet.media.features import FeatureFile
from tercet.media.images import resize
from tercet.media.sources import Source
from tercet.media.survey import Glance, find_outside, glance, identify, outside_spans
from tercet.media.threads import ahead
from tercet.media.times import damage_note, spans_of
from tercet.media.video import require_rate
from tercet.models.decoder import WindowModel
from tercet.models.lookout import Lookout
from tercet.models.network import Network, is_lit
from tercet.models.spec import GIVEN_FEATURES
from tercet.models.store import Stored
from tercet.outputs.base import Encoded, Values
from tercet.predictions.memory import as_array
from tercet.predictions.scores import Scores
from tercet.runtime import Runtime


class Model:
    """A model that is ready to predict. `tercet.load` makes one."""

    def __init__(
        self, network: Network, path: Path, lookout: Lookout | None = None, temporal: Sequence[str] = (), **options: Any
    ) -> None:
        """Wrap a network. `temporal` names any user's code that it was made with; `options` go to `Runtime.choose`."""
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
        """Pickle the model as its path, so that another process loads it for itself, on its own device."""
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
        """Return the frame rate to run at: the model's own, unless another is given."""
        require_rate(fps)
        self.interleaving(fps or self.card.fps)
        return fps or self.card.fps

    def interleaving(self, fps: float) -> tuple[int, int]:
        """Return how many times faster, and how many times slower, `fps` is than a temporal model's trained rate.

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
        """Compile the frame models, if this many frames repay the time that it takes."""
        with self._busy:
            for encoder in self.encoders:
                encoder.expect(frames, self.batch_size)

    def prepare(self, image: Image.Image) -> list[np.ndarray]:
        return [resize(image, *resizing) for resizing in self.resizings]

    def encode(self, pixels: Sequence[np.ndarray]) -> tuple[list[Encoded], torch.Tensor]:
        """Return each member's tensors and a mask of the non-black frames, given a batch at each of the image sizes."""
        images = dict(zip(self.resizings, map(self.runtime.images, pixels), strict=True))
        return [each(images[each.model.spec.resizing]) for each in self.encoders], is_lit(images[self.resizings[0]])

    def __repr__(self) -> str:
        backbones = " and ".join(member.frame.backbone for member in self.network.spec.members)
        return f"<Model of {len(self.classes)} classes: {backbones}, on {self.runtime}>"

    @property
    def reads_features(self) -> bool:
        return self.network.spec.members[0].frame.backbone == GIVEN_FEATURES

    def require_pictures(self) -> None:
        if self.reads_features:
            raise TercetError(f"{self.path}: was trained on features, so it reads those, and no pictures.")

    def predict(
        self,
        video: PathLike | Source | Pictures,
        *,
        online: bool = False,
        fps: float | None = None,
        features: bool = False,
        stop: threading.Event | None = None,
    ) -> Scores:
        """Score one video file or frame folder, an image, or the frames of one video in an array or an iterator.

        `online` refuses a model that looks at later frames. `fps` is the rate of frames, or the rate at which to
        sample a video. With `features`, the result also holds each frame's pooled features. Another thread can
        set `stop` to end it.
        """
        if online:
            self.require_causal()
        rate, source = self.rate(fps), None if is_in_memory(video) else one_source(video)  # type: ignore[arg-type]
        needed = self.network.reads | ({"features"} if features else set())
        if self.reads_features or isinstance(source, FeatureFile):
            return self._from_features(video, source, rate)
        expected = source.frame_ids(rate) if source else None
        self.expect(0 if expected is None else len(expected))
        name, glances, lit, parts = source.name if source else "frames", dict[int, Glance](), [], []

        def look(image: Image.Image) -> tuple[Glance, list[np.ndarray]]:
            return glance(image, self.lookout), self.prepare(image)

        looks = source.read(rate, look) if source else enumerate(map(look, pictures_in(video)))
        with progress(name, None if expected is None else len(expected)) as advance:
            for seen, pixels in ahead(self._batches(looks)):
                if stop and stop.is_set():
                    raise TercetError("Interrupted.")
                with self._busy:
                    encoded, bright = self.encode(pixels)
                parts.append([{key: each[key] for key in needed & each.keys()} for each in encoded])
                glances |= seen
                lit.append(bright)
                advance(len(seen))
        if not glances:
            raise TercetError(f"{source.path}: is too short to hold a frame." if source else "There are no frames.")
        whole = [
            {key: torch.cat([batch[key] for batch in each]) for key in each[0]} for each in zip(*parts, strict=True)
        ]
        scores = self._scores(name, whole, np.array(list(glances), np.int64), torch.cat(lit), rate)
        pooled = torch.cat([each["features"] for each in whole], dim=1).cpu().numpy() if features else None
        scores = replace(scores, features=pooled, outside=outside_spans(glances.items(), rate))
        return self._of_source(scores, source, rate, glances) if source else scores

    def _of_source(self, scores: Scores, source: Source, fps: float, glances: dict[int, Glance]) -> Scores:
        """Return the scores with their video's identity, fingerprint, damaged spans and spans outside the body."""
        damaged = spans_of(np.setdiff1d(source.frame_ids(fps), scores.frames), fps)
        for note in source.notes() + [damage_note(source.name, damaged)] * bool(damaged):
            say(f"Warning: {note}")
        too_far_apart = fps < 1 and source.has_clock
        outside = find_outside(source, fps, self.lookout) if too_far_apart else scores.outside
        identity = identify(source, fps, glances)
        return replace(scores, outside=outside, identity=identity, damaged=damaged, fingerprint=source.fingerprint)

    def _from_features(self, given: Any, source: Source | None, fps: float) -> Scores:
        if isinstance(source, FeatureFile) and not self.reads_features:
            raise TercetError(f"{source.path}: is an array of features, and this model reads pictures.")
        if isinstance(source, FeatureFile):
            values = source.features(frames := source.frame_ids(fps))
        elif source is None:
            frames = np.arange(len(values := np.atleast_1d(as_array(given, "features")).astype(np.float32)))
        else:
            raise TercetError(f"{source.path}: holds pictures, and this model reads features.")
        models = [member.frame for member in self.network.each()]
        if values.shape[1:] != (models[0].width,) or not len(values):
            raise TercetError(f"Expected features of [frames, {models[0].width}]; found {list(values.shape)}.")
        encoded = [model.heads(model.backbone(self.runtime.put(values))) for model in models]
        lit = self.runtime.put(np.ones(len(frames), bool))
        scores = self._scores(source.name if source else "features", encoded, frames, lit, fps)
        return replace(scores, outside=[], fingerprint=source.fingerprint if source else "")

    def _scores(self, name: str, encoded: list[Encoded], frames: np.ndarray, lit: torch.Tensor, fps: float) -> Scores:
        probabilities, outputs = self._finish(encoded, frames, lit, fps)
        return Scores(name, frames, probabilities, frames / fps, self.classes, outputs=outputs, card=self.card)

    def _batches(
        self, looks: Iterator[tuple[int, tuple[Glance, list[np.ndarray]]]]
    ) -> Iterator[tuple[dict[int, Glance], list[np.ndarray]]]:
        while batch := dict(itertools.islice(looks, self.batch_size)):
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
    """Load a model: a folder, a packed file, or hf-hub:OWNER/NAME. `compile` is left to the amount of work by default.

    A model that was trained with a user's own temporal model needs that code again, as `temporal="module:Name"`.
    """
    stored = Stored(model)
    code = [plugins.located(each, Path()) for each in ([temporal] if isinstance(temporal, str) else temporal)]
    network = stored.network({each.rsplit(":", 1)[-1]: plugins.resolve(each, WindowModel) for each in code})
    return Model(network, stored.folder, stored.lookout(), code, device=device, precision=precision, compile=compile)
