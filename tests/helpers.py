import json
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFilter

import tercet
from tercet.data.dataset import Dataset, Video
from tercet.media.sources import VideoFile
from tercet.pipeline.catalogue import FEATURE_RECIPE, built_in
from tercet.predictions.card import Card
from tercet.predictions.folder import PredictionWriter
from tercet.predictions.scores import Scores
from tercet.vocabulary import Vocabulary

TINY = {"backbone": "test_resnet", "weights": "none", "image_size": 32, "epochs": 2, "batch_size": 8, "freeze": 0}
TINY |= {"head_prior": None}  # Most tests are of the training itself.
PICTURE_RECIPES = [name for name in built_in() if name != FEATURE_RECIPE]
SMALL = Vocabulary.of(
    [
        ("grasper", "retract", "liver"),
        ("grasper", "grasp", "duct"),
        ("hook", "cut", "duct"),
        ("hook", "cut", "liver"),
        ("hook", "null_verb", "null_target"),
    ]
)


def command(*arguments, check=True):
    done = subprocess.run(
        [sys.executable, "-m", "tercet", *map(str, arguments)], capture_output=True, text=True, input=""
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert not check or done.returncode == 0, done.stderr
    return done


def write_labels(root, name, frames, labels, vocabulary=SMALL):
    rows = {
        str(frame): [[int(column)] + [-1] * 13 + [int(frame) % 2] for column in np.flatnonzero(row).tolist() or [-1]]
        for frame, row in zip(frames, labels, strict=True)
    }
    triplets = {str(number): ",".join(triplet) for number, triplet in enumerate(vocabulary.triplets)}
    categories = {"triplet": triplets, "phase": {"0": "early", "1": "late"}}
    (root / "labels").mkdir(parents=True, exist_ok=True)
    (root / "labels" / f"{name}.json").write_text(json.dumps({"fps": 1, "categories": categories, "annotations": rows}))


def write_frames_dataset(root, videos=6, length=24, seed=0):
    """Each class lights up a stripe of its own. Frame ids have a gap."""
    random = np.random.default_rng(seed)
    for number in range(videos):
        name, frames = f"case{number}", np.arange(length) + 60 * (np.arange(length) >= length // 2)
        labels = random.random((length, len(SMALL))) < [0.5, 0.3, 0.1, 0.08, 0.08]
        write_labels(root, name, frames, labels)
        (root / "videos" / name).mkdir(parents=True)
        for frame, row in zip(frames, labels, strict=True):
            pixels = random.integers(30, 90, (30, 40, 3), np.uint8)
            for column in np.flatnonzero(row):
                pixels[6 * column : 6 * column + 6, :, column % 3] += 100 + 10 * int(column)
            Image.fromarray(pixels).save(root / "videos" / name / f"{frame:06}.png")
    return root


def write_video(
    path, times, levels=None, *, pixels="yuv420p", codec="libx264", size=(64, 48), options=None, rate=25, base=30_000
):
    """A video whose frame n is at times[n] and is a flat grey of levels[n], or the array given there."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as file:
        stream = file.add_stream(codec, rate=rate, options=options or {"crf": "8", "preset": "ultrafast"})
        stream.width, stream.height, stream.pix_fmt = *size, pixels
        stream.time_base = stream.codec_context.time_base = base = Fraction(1, base)
        for number, time in enumerate(times):
            level = 128 if levels is None else levels[number]
            frame = av.VideoFrame.from_ndarray(np.full((size[1], size[0], 3), level, np.uint8), format="rgb24")
            frame.pts, frame.time_base = round(time / base), base
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def write_predictions(folder, tables, vocabulary=SMALL, sources=None, **card):
    """A predictions folder as a model would write it. `tables` maps each video to (frames, probabilities)."""
    writer = PredictionWriter(folder, Card(id="made-up", vocabulary=vocabulary, fps=1, **card), 1)
    for name, (frames, probabilities) in tables.items():
        path = (sources or {}).get(name, folder.parent / "not-videos" / f"{name}.mp4")
        if isinstance(path, Path) and not path.exists():
            path.parent.mkdir(exist_ok=True)
            path.write_text(name)
        frames, source = np.asarray(frames), VideoFile(path) if isinstance(path, Path) else path
        writer.add(Scores(name, frames, np.asarray(probabilities), frames / 1, vocabulary.names), source)
    return folder


def weights_of(model):
    return (model / "weights.safetensors").read_bytes()


def videos_in(marks):
    """How many videos a card's list stands for."""
    return sum(mark.startswith("content:") for mark in marks)


def tissue(seed, size=(320, 180)):
    """A drawing that passes for the inside of a body: mottled red, with glints."""
    random = np.random.default_rng(seed)
    shades = np.array([170, 70, 75]) * random.uniform(0.55, 1.2, (12, 20, 1)) + random.normal(0, 1, (12, 20, 1)) * [
        0,
        9,
        9,
    ]
    image = Image.fromarray(shades.clip(0, 255).astype(np.uint8)).resize((320, 180), Image.Resampling.BICUBIC)
    for x, y in random.uniform(0, (320, 180), (30, 2)):
        ImageDraw.Draw(image).ellipse((x - 2, y - 2, x + 2, y + 2), fill="white")
    return np.asarray(image.filter(ImageFilter.GaussianBlur(0.5)).resize(size))


def room(seed, size=(320, 180)):
    """A drawing that passes for a room: blue and green boxes with dark edges, on a pale wall."""
    random, image = np.random.default_rng(seed), Image.new("RGB", (320, 180), (200, 205, 195))
    for x, y in random.uniform(0, (280, 150), (12, 2)):
        colour = tuple(random.integers((20, 90, 90), (90, 200, 220)).tolist())
        ImageDraw.Draw(image).rectangle((x, y, x + 50, y + 35), fill=colour, outline="black", width=3)
    return np.asarray(image.resize(size))


def write_operation(path, seconds=20, seed=0, outside=(), rate=2, size=(320, 180)):
    """Tissue that changes every second, but for a room in the seconds that are `outside`."""
    pictures = [(room if n in outside else tissue)([seed, n], size) for n in range(seconds)]
    frames = np.arange(seconds * rate)
    options = {"crf": "20", "preset": "ultrafast", "g": str(2 * rate)}
    return write_video(
        path, frames / rate, [pictures[n // rate] for n in frames], size=size, rate=rate, options=options
    )


def remuxed(source, path, **metadata):
    """The same packets in another file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(source)) as old, av.open(str(path), "w") as new:
        new.metadata.update(metadata)
        streams = [new.add_stream_from_template(stream) for stream in old.streams]
        for stream in streams:
            stream.metadata.update(metadata)
        for packet in (packet for packet in old.demux() if packet.size):
            packet.stream = streams[packet.stream.index]
            new.mux(packet)
    return path


def at_half_size(images, path, rate=1):
    """Encode pictures coarsely, at half their size."""
    size = tuple(side // 4 * 2 for side in images[0].size)
    small = [np.asarray(image.resize(size)) for image in images]
    options = {"crf": "30", "preset": "ultrafast"}
    return write_video(path, np.arange(len(small)) / rate, small, size=size, rate=rate, options=options)


def brightness(path, fps=2):
    """A video's mean level at each sample."""
    return np.array([level for _, level in VideoFile(path).read(fps, np.mean)])


TOOL_COLOURS = {"grasper": (40, 230, 60), "hook": (50, 70, 250)}


def with_tools(seed, side=64):
    """Tissue with up to two coloured squares, one in each half, and their (instrument, x, y, w, h) as fractions."""
    random, image, found = np.random.default_rng(seed), Image.fromarray(tissue(seed, (side, side))), []
    for half in np.flatnonzero(random.random(2) < 0.75):
        name, size = str(random.choice(list(TOOL_COLOURS))), int(random.integers(14, 22))
        x, y = 32 * int(half) + int(random.integers(1, 31 - size)), int(random.integers(64 - size))
        corners = np.array([x, y, x + size, y + size]) * side // 64 - [0, 0, 1, 1]
        ImageDraw.Draw(image).rectangle(corners.tolist(), fill=TOOL_COLOURS[name])
        found.append((name, x / 64, y / 64, size / 64, size / 64))
    return image, found


def voc_xml(boxes, side=64):
    objects = "".join(
        f"<object><name>{name}</name><bndbox><xmin>{x * side:g}</xmin><ymin>{y * side:g}</ymin>"
        f"<xmax>{(x + w) * side:g}</xmax><ymax>{(y + h) * side:g}</ymax></bndbox></object>\n"
        for name, x, y, w, h in boxes
    )
    return f"<annotation>\n<size><width>{side}</width><height>{side}</height></size>\n{objects}</annotation>\n"


def write_voc(root, seeds, length=24, side=64):
    """`seeds` has a number for each video's name."""
    for folder in ("JPEGImages", "Annotations"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    for name, seed in seeds.items():
        for frame in range(length):
            (image, boxes), stem = with_tools([seed, frame], side), f"{name}_{25 * (frame + 1000):06}"
            image.save(root / "JPEGImages" / f"{stem}.jpg", quality=90)
            (root / "Annotations" / f"{stem}.xml").write_text(voc_xml(boxes, side))
    return root


def write_boxed_dataset(root, videos=3, length=32):
    """In CholecT50's layout, with boxes and two phases. `case0` has the pictures of `write_voc`'s seed 0."""
    triplets = {str(number): ",".join(triplet) for number, triplet in enumerate(SMALL.triplets)}
    categories = {"triplet": triplets, "phase": {"0": "early", "1": "late"}}
    (root / "labels").mkdir(parents=True)
    for number in range(videos):
        (folder := root / "videos" / f"case{number}").mkdir(parents=True)
        rows = {}
        for frame in range(length):
            (image, boxes), phase = with_tools([number, frame]), int(frame >= length // 2)
            ImageDraw.Draw(image).rectangle((0, 62, 63, 63), fill=(255 * phase,) * 3)
            image.save(folder / f"{frame:06}.png")
            own = [[2 * (name == "hook"), int(name == "hook"), 1, *xywh, *[-1] * 7, phase] for name, *xywh in boxes]
            rows[str(frame)] = own or [[-1] * 14 + [phase]]
        content = {"fps": 1, "categories": categories, "annotations": rows}
        (root / "labels" / f"case{number}.json").write_text(json.dumps(content))
    return root


def phased_dataset(*phases, names=("a", "b", "c"), fps=1):
    """A video without pictures for each list of phases. Phase n has triplet 2n in every frame."""
    videos = [
        Video(f"v{number}", np.arange(len(own)), 2 * np.array(own)[:, None] == np.arange(5), phases=np.array(own))
        for number, own in enumerate(phases)
    ]
    return Dataset(Path(), "", SMALL, fps, videos, names)


LABELS = """video,start,end,instrument,verb,target
a,1,3,grasper,retract,liver
a,2.5,6,hook,cut,duct
b,0,1.25,hook,cut,liver
"""


def labelled(root, text=None, fps=None):
    if text is not None:
        (root / "labels.csv").write_text(text, encoding="utf-8", newline="")
    dataset = tercet.load_dataset(root, fps)
    dataset.require_sound_labels()
    names = dataset.vocabulary.names
    return {(v.name, int(v.frames[r]), names[c]) for v in dataset.videos for r, c in np.argwhere(v.labels)}


def problems(root, text=None):
    if text is not None:
        (root / "labels.csv").write_text(text)
    return "\n".join(f"{problem.level}: {problem.message}" for problem in tercet.check(root).problems)


EXPECTED_LABELS = {("a", n, "grasper/retract/liver") for n in (1, 2)} | {("a", n, "hook/cut/duct") for n in (3, 4, 5)}
EXPECTED_LABELS |= {("b", n, "hook/cut/liver") for n in (0, 1)}
