"""Synthetic inputs for the benchmarks. Each is made once in the work folder."""

import json
import os

import av
import numpy as np
from PIL import Image

from tercet import make_synthetic
from tercet.files import partial_path, write_text
from tercet.grids import write_numbers
from tercet.media.encode import video_writer
from tercet.predictions.scores import Scores, write_csv
from tercet.tables import csv_text
from tercet.vocabulary import CHOLEC, CHOLEC_PHASES

INSTRUMENTS = CHOLEC.part("instrument")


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


def phases(frames):
    return np.arange(frames) * len(CHOLEC_PHASES) // frames


def box(triplet):
    """Each triplet has a place of its own, as x, y, w and h."""
    return [triplet % 10 / 20, triplet // 10 / 20, 0.3, 0.3]


def instance(triplet, phase=None):
    """A row of a CholecT50 label file, with a box if it has a phase."""
    if phase is None:
        return [int(triplet)] + [-1] * 14
    return [int(triplet), int(INSTRUMENTS.of_triplet[triplet]), 1, *box(triplet), *[-1] * 7, int(phase)]


def dataset(path, videos, frames, size=None, further=False):
    """CholecT50's layout, with PNG frames if a size is given, and `further` phases and boxes.

    Each video repeats 16 pictures.
    """

    def make(root):
        (root / "labels").mkdir(parents=True)
        categories = {"triplet": {n: ",".join(triplet) for n, triplet in enumerate(CHOLEC.triplets)}}
        categories |= {"phase": dict(enumerate(CHOLEC_PHASES))} if further else {}
        for video in range(videos):
            random = np.random.default_rng(video)
            rows = [
                [instance(n, phase if further else None) for n in np.flatnonzero(row)]
                for row, phase in zip(timeline(random, frames), phases(frames), strict=True)
            ]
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


def predictions(path, videos, frames, seed=0, further=False):
    """Noisy scores for the labels of `dataset`."""

    def make(folder):
        for video in range(videos):
            labels, ids = timeline(np.random.default_rng(video), frames), np.arange(frames)
            logits = 5.0 * labels - 4.5 + np.random.default_rng([seed, video]).normal(0, 1.3, labels.shape)
            write_csv(Scores("", ids, 1 / (1 + np.exp(-logits)), ids / 1, CHOLEC.names), folder / f"case{video}.csv")
            if further:
                sure = np.eye(len(CHOLEC_PHASES))[phases(frames)]
                write_numbers(folder / f"phases/case{video}.csv", ids, ids, CHOLEC_PHASES, sure)
                found = zip(*np.nonzero(logits > -1.5), strict=True)
                rows = [[n, n, CHOLEC.names[k], f"{1 / (1 + np.exp(-logits[n, k])):.3f}", *box(k)] for n, k in found]
                header = ["frame", "time_s", "action", "score", "x", "y", "w", "h"]
                write_text(folder / f"boxes/case{video}.csv", csv_text([header, *rows]))

    return once(path, make)


def video(path, seconds, size, fps=25):
    """A picture that drifts sideways."""

    def make(partial):
        wide = picture(np.random.default_rng(0), (size[0] + 200, size[1]))
        with video_writer(partial, fps) as write:
            for n in range(round(seconds * fps)):
                write(wide.crop((n % 200, 0, n % 200 + size[0], size[1])), n / fps)

    return once(path, make)


def operations(path, videos, seconds, first=1):
    """Labelled videos that differ from each other, and that pass for the inside of a body."""
    return once(path, lambda partial: make_synthetic(partial, videos=videos, seconds=seconds, first=first))


def archive(path, videos, copies, repeats):
    """Unlabelled videos: each of these files under several names, and played several times over."""

    def make(folder):
        folder.mkdir()
        for file in videos:
            _repeated(file, first := folder / f"{file.stem}-0.mp4", repeats)
            for copy in range(1, copies):
                os.link(first, folder / f"{file.stem}-{copy}.mp4")

    return once(path, make)


def _repeated(file, path, repeats):
    with av.open(str(file)) as template, av.open(str(path), "w") as out:
        stream = out.add_stream_from_template(original := template.streams.video[0])
        for shift in range(0, repeats * original.duration, original.duration):
            with av.open(str(file)) as source:
                for packet in (each for each in source.demux(video=0) if each.size):
                    packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                    out.mux(packet)


def voc(path, stills):
    """Pascal VOC, with two boxes on each still, and 500 stills to a video."""

    def make(root):
        (root / "JPEGImages").mkdir(parents=True)
        for n, labels in enumerate(timeline(random := np.random.default_rng(1000), stills)):
            name, corners = f"v{n // 500}_{25 * n:06}", "<xmin>40</xmin><ymin>20</ymin><xmax>140</xmax><ymax>90</ymax>"
            objects = "".join(
                f"<object><name>{CHOLEC.triplets[k][0]}</name><bndbox>{corners}</bndbox></object>"
                for k in np.flatnonzero(labels)
            )
            size = "<size><width>320</width><height>180</height></size>"
            write_text(root / f"Annotations/{name}.xml", f"<annotation>{size}{objects}</annotation>")
            if n % 500 < 16:
                picture(random, (320, 180)).save(root / f"JPEGImages/{name}.jpg")
            else:
                original = f"v{n // 500}_{25 * (n - n % 500 + n % 16):06}"
                os.link(root / f"JPEGImages/{original}.jpg", root / f"JPEGImages/{name}.jpg")

    return once(path, make)


def cholec80(path, videos, seconds=2300):
    """Cholec80's label files, which have a phase for each of 25 frames a second."""

    def make(root):
        for video in range(1, videos + 1):
            rows = "".join(f"{n}\t{phase}\n" for n, phase in enumerate(phases(25 * seconds)))
            write_text(root / f"phase_annotations/video{video:02}-phase.txt", "Frame\tPhase\n" + rows)
            flags = INSTRUMENTS.project(timeline(np.random.default_rng(video), seconds)).astype(int)
            table = [["Frame", *INSTRUMENTS.names], *([25 * n, *row] for n, row in enumerate(flags))]
            write_text(root / f"tool_annotations/video{video:02}-tool.txt", csv_text(table))

    return once(path, make)


def cvat(path, file, frames):
    """CVAT's XML for this video, with two tracks that have a box on every frame."""

    def make(root):
        boxes = "".join(f'<box frame="{n}" outside="0" xtl="40" ytl="20" xbr="140" ybr="90"/>' for n in range(frames))
        tracks = "".join(f'<track label="{name}">{boxes}</track>' for name in ("grasper", "hook"))
        meta = "<meta><task><original_size><width>320</width><height>180</height></original_size></task></meta>"
        write_text(root / "annotations.xml", f"<annotations>{meta}{tracks}</annotations>")
        (root / "videos").mkdir()
        os.link(file, root / "videos" / file.name)

    return once(path, make)
