"""A hard synthetic dataset, on which a method has room to gain: real timelines, with drawn pictures.

python benchmarks/hard.py LABELS DATA    # LABELS is a CholecT50 folder of ten label files; no images are needed

The classes' frequencies, durations and co-occurrence are the timelines' own. Verbs come in pairs that look alike, and
targets in threes. An action keeps its place and its tint while it lasts, so a rare class has few distinct examples. It
shows up to two seconds before or after its labels, smoke hides some frames, and each operation has its own colours.
"""

import colorsys
import json
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy.ndimage import find_objects, gaussian_filter1d, label

import tercet
from tercet.folders import whole_folder

DRAWN, SAVED = 96, 48
BOUNDARY_S = 2
TARGET_TWIN, VERB_TWIN = 0.04, 0.2
"""How far look-alikes are apart: targets in hue, and verbs in brightness, both from 0 to 1."""
TINT, CAST, GRAIN = 10, 0.08, 6
"""The deviations of an action's colours, of an operation's colour matrix, and of each pixel."""
SHAFTS = (220, 220, 230), (70, 110, 220), (30, 30, 40), (150, 150, 160), (50, 150, 200), (90, 70, 110)


def colour(hue, saturation, value, tint):
    return tuple((255 * np.array(colorsys.hsv_to_rgb(hue % 1, saturation, value)) + tint).clip(0, 255).astype(int))


def draw_organ(draw, target, place, tint):
    hue = 0.1 + target // 3 / 6 + TARGET_TWIN * (target % 3)
    draw.ellipse((*(place - (19, 15)), *(place + np.array([19, 15]))), fill=colour(hue, 0.55, 0.75, tint))


def draw_instrument(draw, instrument, verb, tip, port, tint, turn):
    draw.line((*port, *tip), fill=tuple((SHAFTS[instrument] + tint).clip(0, 255).astype(int)), width=9)
    fill = colour(verb // 2 / 5, 0.9, 1 - VERB_TWIN * (verb % 2), tint)
    draw.regular_polygon((*tip, 9), 3 + verb // 2, rotation=turn, fill=fill)


def shown_actions(labels, random):
    """Return, for each frame, the triplet, place, port and tint of each action that its picture shows."""
    shown = [[] for _ in labels]
    for triplet, column in enumerate(labels.T):
        for (span,) in find_objects(label(column)[0]):
            start, stop = np.array([span.start, span.stop]) + random.integers(-BOUNDARY_S, BOUNDARY_S + 1, 2)
            place, port = random.uniform(0.25, 0.75, 2) * DRAWN, (random.uniform(-0.3, 1.3) * DRAWN, 1.1 * DRAWN)
            tint = random.normal(0, TINT, 3)
            for frame in shown[max(start, 0) : max(stop, start + 1, 1)]:
                frame.append((triplet, place, port, tint))
    return shown


def pictures(labels, vocabulary, random):
    instruments, verbs, targets = (vocabulary.part(part).of_triplet.tolist() for part in vocabulary.parts)
    cast = np.eye(3) + random.normal(0, CAST, (3, 3))
    smoke = (4 * gaussian_filter1d(random.normal(size=len(labels)), 2) - 1.5).clip(0, 0.85)
    for frame, actions in enumerate(shown_actions(labels, random)):
        if frame % 20 == 0:  # The camera moves, and finds other tissue and an organ that nothing acts on.
            patches = (np.array([160, 75, 75]) + random.normal(0, 22, (6, 6, 1))).clip(0, 255).astype(np.uint8)
            tissue = Image.fromarray(patches).resize((DRAWN, DRAWN), Image.Resampling.BICUBIC)
            draw_organ(ImageDraw.Draw(tissue), random.integers(max(targets)), random.uniform(0, DRAWN, 2), np.zeros(3))
        draw = ImageDraw.Draw(image := tissue.copy())
        moved = [place + random.normal(0, 4, 2) for _, place, _, _ in actions]
        for (triplet, _, _, tint), place in zip(actions, moved, strict=True):
            if vocabulary.triplets[triplet][2] != "null_target":
                draw_organ(draw, targets[triplet], place, tint)
        for (triplet, _, port, tint), place in zip(actions, moved, strict=True):
            tip, turn = place + random.normal(0, 4, 2), random.uniform(0, 360)
            draw_instrument(draw, instruments[triplet], verbs[triplet], tip, port, tint, turn)
        pixels = (1 - smoke[frame]) * np.asarray(image.reduce(DRAWN // SAVED)) @ cast + 170 * smoke[frame]
        yield Image.fromarray((pixels + random.normal(0, GRAIN, pixels.shape)).clip(0, 255).astype(np.uint8))


def main():
    timelines = tercet.load_dataset(sys.argv[1])
    categories = {"triplet": {n: ",".join(triplet) for n, triplet in enumerate(timelines.vocabulary.triplets)}}
    with whole_folder(Path(sys.argv[2])) as root:
        (root / "labels").mkdir()
        for number, video in enumerate(timelines.videos, start=1):
            (folder := root / f"videos/hard-{number:02}").mkdir(parents=True)
            for frame, picture in enumerate(
                pictures(video.labels, timelines.vocabulary, np.random.default_rng(number))
            ):
                picture.save(folder / f"{frame:06}.png", compress_level=1)
            rows = [[[n] + [-1] * 14 for n in np.flatnonzero(row).tolist() or [-1]] for row in video.labels]
            content = {"info": "Synthetic pictures.", "categories": categories, "annotations": dict(enumerate(rows))}
            (root / f"labels/{folder.name}.json").write_text(json.dumps(content))


if __name__ == "__main__":
    main()
