"""How well footage from outside the body is found. Prints Markdown tables.

python benchmarks/outside.py PHOTOGRAPHS OPERATION...    # a folder of non-surgical pictures; videos or frame folders
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from tercet.data.inputs import find_sources
from tercet.media.images import read_image
from tercet.media.outside import SURE
from tercet.media.survey import find_outside, glance, outside_spans
from tercet.media.times import touched
from tercet.models.lookout import new_lookout


def through_an_endoscope(image):
    circle = Image.new("L", (854, 480))
    ImageDraw.Draw(circle).circle((427, 240), 330, fill=255)
    return Image.composite(image.resize(circle.size), Image.new("RGB", circle.size), circle)


def close_up(image):
    width, height = image.size
    return through_an_endoscope(image.rotate(15).crop((width // 4, height // 4, 3 * width // 4, 3 * height // 4)))


def with_smoke(image):
    pixels = np.asarray(image)
    veil = 0.5 * (pixels.max(axis=2, keepdims=True) > 20)
    return Image.fromarray((pixels * (1 - veil) + 170 * veil).astype(np.uint8))


def darkened(image):
    return image.point(lambda level: level // 4)


def is_flagged(image):
    return glance(image, LOOKOUT).outside > SURE


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("photographs", type=Path)
parser.add_argument("operations", nargs="+")
parser.add_argument("--cues-only", action="store_true", help="as for a model without a lookout")
given = parser.parse_args()
LOOKOUT = None if given.cues_only else new_lookout()
photographs = [read_image(path) for path in sorted(given.photographs.iterdir())]
print("| Non-surgical pictures | Pictures | Hidden |\n| --- | ---: | ---: |")
for name, change in {
    "As they are": lambda image: image,
    "In a circle": through_an_endoscope,
    "Close up": close_up,
}.items():
    print(f"| {name} | {len(photographs)} | {np.mean([is_flagged(change(each)) for each in photographs]):.1%} |")

sources = find_sources(given.operations)
# Each five of them, shuffled, between two stretches of surgery, and a second for each picture.
surgery = [each for _, each in next(iter(sources.values())).read(1, partial(glance, second_look=LOOKOUT))][:10]
order = np.random.default_rng(0).permutation(len(photographs))
hidden = []
for rows in np.array_split(order, len(order) // 5):
    film = [*surgery, *(glance(through_an_endoscope(photographs[row]), LOOKOUT) for row in rows), *surgery]
    seconds = len(surgery) + np.arange(len(rows))
    hidden += touched(seconds, seconds + 1, outside_spans(enumerate(film), 1)).tolist()
print(f"| In a circle, five in a row within an operation | {len(hidden)} | {np.mean(hidden):.1%} |")

print("\n| Operation | Frames | Flagged | Hidden, with margins | Flagged in smoke | Flagged when dark |")
print("| --- |" + " ---: |" * 5)
tables = {}
for name, source in sources.items():
    flags = dict(
        source.read(1, lambda image: [is_flagged(each) for each in (image, with_smoke(image), darkened(image))])
    )
    seconds = np.array(list(flags))
    tables[name] = np.insert(
        list(flags.values()), 1, touched(seconds, seconds + 1, find_outside(source, 1, LOOKOUT)), axis=1
    )
for name, table in (tables | {"All": np.concatenate(list(tables.values()))}).items():
    print(f"| {name} | {len(table):,} | " + " | ".join(f"{share:.1%}" for share in table.mean(axis=0)) + " |")
