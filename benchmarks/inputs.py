"""Synthetic inputs for the benchmarks. Each is made once in the work folder."""

import json
import os

import numpy as np
from PIL import Image

from tercet.files import partial_path
from tercet.media.encode import video_writer
from tercet.predictions.scores import Scores, write_csv
from tercet.vocabulary import CHOLEC


def once(path, make):
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        make(partial := partial_path(path.parent, path.suffix))
        partial.rename(path)
    return path


def picture(random, size):
    """Smooth shapes with grain, which compress about as an endoscope's frames do."""
    shapes = Image.fromarray(random.integers(30, 220, (18, 32, 3), np.uint8)).resize(size, Image.Resampling.BICUBIC)
    return Image.fromarray((shapes + random.normal(0, 2, (size[1], size[0], 1))).clip(0, 255).astype(np.uint8))


def timeline(random, frames):
    """Long-tailed actions of 10 s, two at a time."""
    shares = 1 / np.arange(1, 101) ** 1.3
    drawn = random.choice(100, (frames // 10 + 1, 2), p=shares / shares.sum()).repeat(10, axis=0)[:frames]
    return np.eye(100, dtype=bool)[drawn].any(axis=1)


def dataset(path, videos, frames, size=None):
    """CholecT50's layout, with PNG frames if a size is given. Each video repeats 16 pictures."""

    def make(root):
        (root / "labels").mkdir(parents=True)
        categories = {"triplet": {n: ",".join(triplet) for n, triplet in enumerate(CHOLEC.triplets)}}
        for video in range(videos):
            random = np.random.default_rng(video)
            rows = [[[int(n)] + [-1] * 14 for n in np.flatnonzero(row)] for row in timeline(random, frames)]
            content = {"categories": categories, "annotations": dict(enumerate(rows))}
            (root / f"labels/case{video}.json").write_text(json.dumps(content))
            if size:
                (folder := root / f"videos/case{video}").mkdir(parents=True)
                for n in range(frames):
                    if n < 16:
                        picture(random, size).save(folder / f"{n:06}.png", compress_level=1)
                    else:
                        os.link(folder / f"{n % 16:06}.png", folder / f"{n:06}.png")

    return once(path, make)


def predictions(path, videos, frames, seed=0):
    """Noisy scores for the labels of `dataset`."""

    def make(folder):
        for video in range(videos):
            labels, ids = timeline(np.random.default_rng(video), frames), np.arange(frames)
            logits = 5.0 * labels - 4.5 + np.random.default_rng([seed, video]).normal(0, 1.3, labels.shape)
            write_csv(Scores("", ids, 1 / (1 + np.exp(-logits)), ids / 1, CHOLEC.names), folder / f"case{video}.csv")

    return once(path, make)


def video(path, seconds, size, fps=25):
    """A picture that drifts sideways."""

    def make(partial):
        wide = picture(np.random.default_rng(0), (size[0] + 200, size[1]))
        with video_writer(partial, fps) as write:
            for n in range(round(seconds * fps)):
                write(wide.crop((n % 200, 0, n % 200 + size[0], size[1])), n / fps)

    return once(path, make)
