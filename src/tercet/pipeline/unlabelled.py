"""The choice of which frames of the `--unlabelled` videos to learn from, within a budget of frames."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tercet.console import say
from tercet.data.dataset import Dataset, Pattern, Video
from tercet.data.inputs import read_inputs
from tercet.data.load import layout, load_dataset
from tercet.errors import TercetError, counted
from tercet.files import PathLike, digest
from tercet.media.sources import Source
from tercet.media.survey import outside_among
from tercet.models.lookout import Lookout

PER_LABELLED_FRAME, MOST_BY_DEFAULT = 3, 100_000
"""The default budget: this many unlabelled frames for each labelled frame, up to this maximum."""
_FEWEST_VIDEOS, _FRAMES_PER_VIDEO = 8, 100
"""A budget is spread over one video per `_FRAMES_PER_VIDEO` frames, or over `_FEWEST_VIDEOS` if that is more.

It is spread no more thinly, because opening and identifying a video takes time.
"""
_WIDEST_GAP_S = 30
"""The longest gap, in seconds, between the frames picked from a video that must be decoded from its start."""


def default_budget(labelled_frames: int) -> int:
    return min(PER_LABELLED_FRAME * labelled_frames, MOST_BY_DEFAULT)


def pick(inputs: Sequence[PathLike], data: Dataset, budget: int, lookout: Lookout | None) -> Dataset:
    """Pick up to `budget` frames as an unlabelled dataset, leaving out any that seem to be outside the body."""
    candidates = sorted(_candidates(inputs), key=lambda video: digest(video.name))
    most = max(budget // _FRAMES_PER_VIDEO, min(_FEWEST_VIDEOS, budget))
    opened = list(itertools.islice(filter(None, (_opened(video, data.fps) for video in candidates)), most))
    opened.sort(key=lambda video: len(video.frames))  # What a short video cannot give goes to the longer ones.
    videos, left, hidden = [], budget, 0
    for number, video in enumerate(opened):
        assert video.source is not None
        frames = _spread(video.source, video.frames, left // (len(opened) - number), data.fps)
        left -= len(frames)
        try:
            outside = outside_among(video.source, data.fps, frames, lookout)
        except TercetError as error:
            say(f"Warning: {error} It is not learned from.")
            continue
        hidden += int(outside.sum())
        if not outside.all():
            videos.append(_unlabelled(video, frames[~outside], data))
    if not videos:
        raise TercetError(f"--unlabelled {inputs[0]}: has no frame that can be read and is inside the body.")
    say(
        f"Unlabelled: {counted(sum(len(video.frames) for video in videos), 'frame')} from {len(videos):,} of "
        f"{counted(len(candidates), 'video')}, within a budget of {budget:,}."
        + f" {hidden:,} more seem to be outside the body, and are left out."
        * bool(hidden)
    )
    return Dataset(Path("--unlabelled"), "unlabelled", data.vocabulary, data.fps, videos)


def _candidates(inputs: Sequence[PathLike]) -> Iterator[Video]:
    """Yield every input video without opening it, with its official id and patient if its dataset gives them."""
    for path in dict.fromkeys(Path(each).absolute() for each in inputs):
        dataset = load_dataset(path) if path.is_dir() and layout(path) else None
        archive = read_inputs([path]).warn()
        for name, source in archive.sources.items():
            video = Video(
                name, np.zeros(0, np.int64), np.zeros((0, 0), bool), source, patient=archive.patients.get(name)
            )
            known = dataset.named(name) if dataset else None
            yield replace(video, official_id=known.official_id, patient=known.patient) if known else video


def _opened(video: Video, fps: float) -> Video | None:
    """Return the video with all its frame ids, or None if it is empty or broken. A broken one only warns."""
    assert video.source is not None
    try:
        frames = video.source.frame_ids(fps)
    except TercetError as error:
        say(f"Warning: {error} It is not learned from.")
        return None
    return replace(video, frames=frames) if len(frames) else None


def _spread(source: Source, frames: np.ndarray, count: int, fps: float) -> np.ndarray:
    """Pick up to `count` evenly spaced frames, each from the middle of an equal stretch of `frames`."""
    if not source.can_seek:
        frames = frames[: math.ceil(count * _WIDEST_GAP_S * fps)]
    count = min(count, len(frames))
    return frames[((np.arange(count) + 0.5) * len(frames) / count).astype(int)]


def _unlabelled(video: Video, frames: np.ndarray, data: Dataset) -> Video:
    nothing_named: Pattern = (None,) * len(data.vocabulary.parts)
    labels = np.zeros((len(frames), len(data.vocabulary)), bool)
    return replace(video, frames=frames, labels=labels, partial={nothing_named: np.ones(len(frames), bool)})
