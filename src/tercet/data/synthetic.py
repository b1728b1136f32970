"""A synthetic dataset: drawn instruments that move over drawn tissue. It is not surgical video."""

import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter

from tercet.files import PathLike, write_json
from tercet.folders import whole_folder
from tercet.media.encode import video_writer
from tercet.vocabulary import Vocabulary

_SIZE = 320, 180
_VIDEO_FPS = 5
_SHADES = (233 + 22 * np.sin(np.arange(_SIZE[0]) / 3 + 2 * np.sin(np.arange(_SIZE[1]) / 5)[:, None])).astype(np.uint8)
_MOTTLING = Image.fromarray(_SHADES).convert("RGB")
_GLINTS = [(number * 197 % _SIZE[0], number * 71 % _SIZE[1]) for number in range(1, 51)]
_Colour = tuple[int, int, int]
_INSTRUMENTS: dict[str, _Colour] = {"grasper": (215, 220, 230), "hook": (35, 35, 45), "clipper": (60, 110, 225)}
_VERBS: dict[str, _Colour] = {"retract": (40, 215, 215), "dissect": (255, 150, 20), "clip": (235, 60, 235)}
_TARGETS: dict[str, _Colour] = {
    "gallbladder": (85, 155, 75),
    "liver": (95, 25, 30),
    "omentum": (235, 210, 110),
    "cystic_duct": (205, 175, 225),
}
_TWINS = {"liver": "blood_vessel", "omentum": "peritoneum", "cystic_duct": "cystic_artery"}
_TRIPLETS = (  # The commonest first.
    ("grasper", "retract", "gallbladder"),
    ("hook", "dissect", "liver"),
    ("grasper", "retract", "omentum"),
    ("hook", "dissect", "cystic_duct"),
    ("clipper", "clip", "cystic_duct"),
    ("grasper", "dissect", "omentum"),
    ("hook", "retract", "liver"),
    ("clipper", "clip", "gallbladder"),
)


@dataclass(frozen=True)
class _Action:
    triplet: int
    start: int
    end: int
    place: np.ndarray
    """Where the target lies, in pixels."""
    tint: np.ndarray
    label: int
    """The triplet that the label file gives, which is wrong for some actions if there is label noise."""


def make_synthetic(
    root: PathLike,
    *,
    videos: int = 8,
    first: int = 1,
    seconds: int = 120,
    seed: int = 0,
    look_alikes: bool = False,
    label_noise: float = 0.0,
) -> Path:
    """Write a long-tailed dataset of MP4 files, with labels in CholecT50's layout.

    Videos are numbered from `first`, and each depends on its number and the seed alone. `look_alikes` adds targets
    that differ only slightly in colour from others. `label_noise` is the share of actions that are labelled as another
    triplet of the same instrument.
    """
    twins = [(i, v, _TWINS[t]) for i, v, t in _TRIPLETS if t in _TWINS] if look_alikes else []
    vocabulary = Vocabulary.of([*_TRIPLETS, *twins])
    with whole_folder(Path(root)) as folder:
        for number in range(first, first + videos):
            name = f"synthetic-{number:02}"
            random = np.random.default_rng([seed, number])
            actions = [action for side in (0, 1) for action in _script(vocabulary, seconds, side, label_noise, random)]
            tissue = _tissue(random)
            with video_writer(folder / "videos" / f"{name}.mp4", _VIDEO_FPS) as write:
                for time in np.arange(seconds * _VIDEO_FPS) / _VIDEO_FPS:
                    write(_draw(tissue, vocabulary, actions, time), time)
            write_json(folder / "labels" / f"{name}.json", _label_file(vocabulary, actions, seconds))
    return Path(root)


def _script(
    vocabulary: Vocabulary, seconds: int, side: int, noise: float, random: np.random.Generator
) -> list[_Action]:
    """Generate one hand's random actions, one after another."""
    weights = 1 / np.arange(1, len(vocabulary) + 1)
    instruments = vocabulary.part("instrument").of_triplet
    actions, time = [], int(random.integers(0, 3))
    while time < seconds:
        end = time + int(random.integers(3, 8))
        label = triplet = int(random.choice(len(vocabulary), p=weights / weights.sum()))
        if random.random() < noise:
            others = np.flatnonzero(instruments == instruments[triplet])
            label = int(random.choice(others[others != triplet]))
        place = np.array([(0.3 + 0.4 * side) * _SIZE[0], 0.42 * _SIZE[1]]) + random.uniform(-18, 18, 2)
        actions.append(_Action(triplet, time, end, place, random.normal(0, 9, 3), label))
        time = end + int(random.integers(0, 4))
    return actions


def _tissue(random: np.random.Generator) -> Image.Image:
    patches = np.array([175, 85, 85]) + random.normal(0, 8, 3) + random.normal(0, 18, (7, 12, 1))
    image = Image.fromarray(patches.clip(0, 255).astype(np.uint8)).resize(_SIZE, Image.Resampling.BICUBIC)
    draw = ImageDraw.Draw(image)
    for _ in range(9):
        vessel = random.uniform((0, 0), _SIZE) + np.cumsum(random.normal(0, 14, (7, 2)), axis=0)
        draw.line(vessel.ravel().tolist(), fill=(135, 45, 55), width=2, joint="curve")
    return image.filter(ImageFilter.GaussianBlur(1.2))


def _draw(tissue: Image.Image, vocabulary: Vocabulary, actions: list[_Action], time: float) -> Image.Image:
    image = tissue.copy()
    draw = ImageDraw.Draw(image)
    for action in (action for action in actions if action.start <= time < action.end):
        instrument, verb, target = vocabulary.triplets[action.triplet]
        original = next((name for name, twin in _TWINS.items() if twin == target), target)
        shade = np.array(_TARGETS[original]) + action.tint + (0 if original == target else np.array([18, -12, 12]))
        x, y = action.place
        draw.ellipse((x - 52, y - 42, x + 52, y + 42), fill=tuple(shade.clip(0, 255).astype(int).tolist()))
        x, y = action.place + 12 * np.array([np.sin(1.3 * time + action.start), np.cos(0.9 * time)])
        port = -20 if action.place[0] < _SIZE[0] / 2 else _SIZE[0] + 20
        draw.line((port, _SIZE[1] + 30, x, y), fill=_INSTRUMENTS[instrument], width=24)
        corners = 3 + list(_VERBS).index(verb)
        draw.regular_polygon((x, y, 24), corners, rotation=int(25 * time) % 360, fill=_VERBS[verb])
    # Tissue is mottled and wet. Without that texture, the drawing would be hidden as an out-of-body view.
    draw = ImageDraw.Draw(image := ImageChops.multiply(image, _MOTTLING))
    for x, y in _GLINTS:
        draw.ellipse((x - 1.5, y - 1, x + 1.5, y + 1), fill=(255, 255, 255))
    draw.text((6, 4), "SYNTHETIC", fill=(255, 255, 255))
    return image


def _label_file(vocabulary: Vocabulary, actions: list[_Action], seconds: int) -> dict[str, object]:
    rows: dict[int, list[list[int]]] = {second: [] for second in range(seconds)}
    for action in actions:
        for second in itertools.takewhile(rows.__contains__, range(action.start, action.end)):
            rows[second].append([action.label] + [-1] * 14)
    return {
        "info": "Synthetic: drawn and labelled by a program.",
        "fps": 1,
        "categories": {"triplet": {number: ",".join(triplet) for number, triplet in enumerate(vocabulary.triplets)}},
        "annotations": {second: found or [[-1] * 15] for second, found in rows.items()},
    }
