"""Pascal VOC: `JPEGImages/NAME.jpg` with `Annotations/NAME.xml`, which has a box for each instrument."""

import re
from collections import defaultdict
from pathlib import Path

from PIL import Image

from tercet.data.cholec import label_files
from tercet.data.dataset import Dataset
from tercet.data.instances import Instance, Labelled, fractions, instance_dataset, named_parts, read_xml
from tercet.data.problems import Problem
from tercet.errors import TercetError, counted, listing
from tercet.files import child, children
from tercet.media.images import IMAGE_SUFFIXES
from tercet.media.sources import FrameFolder

_NUMBERED = re.compile(r"(.*?)[\W_]*(\d{1,12})")
_SOURCE_FPS = 25


def is_voc(root: Path) -> bool:
    return bool(child(root, "JPEGImages") and label_files(child(root, "Annotations"), ".xml"))


def _places(stems: list[str]) -> dict[str, tuple[str, int]]:
    """Return each picture's video and frame id, from a name such as `v01_027675`. Others become stills of one video."""
    places: dict[str, tuple[str, int]] = {}
    numbers: dict[str, set[int]] = defaultdict(set)
    for position, stem in enumerate(stems):
        match = _NUMBERED.fullmatch(stem)
        video, number = (match[1] or "images", int(match[2])) if match else ("stills", 1000 * position)
        if number in numbers[video]:
            video, number = "stills", 1000 * position
        places[stem] = video, number
        numbers[video].add(number)
    # m2cai16 takes a frame each second, and numbers it among the source's 25.
    steps = {
        video: 1 if any(number % _SOURCE_FPS for number in each) else _SOURCE_FPS for video, each in numbers.items()
    }
    return {stem: (video, number // steps[video]) for stem, (video, number) in places.items()}


def _instances(path: Path, image: Path) -> list[Instance]:
    content = read_xml(path)
    try:
        if content.tag != "annotation":
            raise ValueError(f"its first element is <{content.tag}>, not <annotation>")
        size = [float(content.findtext(f"size/{side}") or 0) for side in ("width", "height")]
        if not all(size):
            with Image.open(image) as opened:
                size = list(opened.size)
        corners = ("xmin", "ymin", "xmax", "ymax")
        return [
            Instance(
                named_parts(each.findtext("name") or ""),
                fractions([each.findtext(f"bndbox/{corner}") for corner in corners], *size),
            )
            for each in content.findall("object")
        ]
    except (ValueError, OSError) as error:
        raise TercetError(f"{path}: expected objects with a name and a bndbox in pixels ({error}).") from None


def read_voc(root: Path) -> Dataset:
    folder = child(root, "JPEGImages")
    assert folder is not None
    images = {path.stem: path for path in children(folder) if path.suffix.lower() in IMAGE_SUFFIXES}
    files = {path.stem: path for path in label_files(child(root, "Annotations"), ".xml")}
    problems: list[Problem] = []
    # A mirrored copy would pass for another operation, and could carry a test operation into training.
    mirrored = {stem for stem in images.keys() | files.keys() if stem.lower().endswith("_flip")}
    if mirrored:
        problems.append(Problem("warning", f"{folder}: {counted(len(mirrored), 'mirrored picture')} (_flip) not used."))
    if lone := sorted((images.keys() ^ files.keys()) - mirrored):
        problems.append(
            Problem("warning", f"{root}: without an image or without an XML file, so not used: {listing(lone)}.")
        )
    names: dict[str, dict[int, str]] = defaultdict(dict)
    labels: dict[str, dict[int, list[Instance]]] = defaultdict(dict)
    for stem, (video, frame) in _places(sorted((images.keys() & files.keys()) - mirrored)).items():
        try:
            labels[video][frame], names[video][frame] = _instances(files[stem], images[stem]), images[stem].name
        except TercetError as error:
            problems.append(Problem("error", str(error)))
    videos: dict[str, Labelled] = {
        name: (FrameFolder(folder, name, each), labels[name]) for name, each in names.items()
    }
    return instance_dataset(root, "Pascal VOC", 1.0, videos, problems)
