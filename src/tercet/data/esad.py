"""SARAS-ESAD: boxes of (verb, target) actions in prostatectomy, which also label their frames."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tercet.data.dataset import BoxLabels, Dataset, Pattern, Video
from tercet.data.official import esad_id
from tercet.data.problems import Problem
from tercet.errors import TercetError, listing
from tercet.files import child, read_text
from tercet.media.images import IMAGE_SUFFIXES
from tercet.media.sources import FrameFolder
from tercet.vocabulary import Vocabulary

_FOLDERS = ("train", "val", "test", "test_labels")
_FRAME = re.compile(r"([^.].*)_frame_(\d{1,12})", re.IGNORECASE)
_VERBS_THAT_COME_LAST = ("dissection", "anastomosis")


def names_file(root: Path) -> Path | None:
    train = child(root, "train")
    return train and (child(root, "obj.names") or child(train, "obj.names"))


def _verb_and_target(name: str) -> tuple[str, str]:
    """Split a class name into its verb and target.

    PullingVasDeferens gives (pulling, vas_deferens), and BladderNeckDissection gives (dissection, bladder_neck).
    """
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z0-9]+|[A-Z]+(?![a-z])", name)] or [name]
    verb = words.pop(-1 if words[-1] in _VERBS_THAT_COME_LAST else 0)
    return verb, "_".join(words) or "null_target"


def read_esad(root: Path) -> Dataset:
    names = names_file(root)
    assert names is not None
    classes = [_verb_and_target(line.strip()) for line in read_text(names).splitlines() if line.strip()]
    vocabulary = Vocabulary.of(classes, ("verb", "target"))
    images: dict[str, dict[int, Path]] = defaultdict(dict)
    boxes: dict[str, dict[int, Path]] = defaultdict(dict)
    problems: list[Problem] = []
    for path in (path for name in _FOLDERS if (folder := child(root, name)) for path in sorted(folder.rglob("*"))):
        kind = images if path.suffix.lower() in IMAGE_SUFFIXES else boxes if path.suffix.lower() == ".txt" else None
        match = _FRAME.fullmatch(path.stem)
        if match and kind is not None and (twin := kind[match[1].upper()].setdefault(int(match[2]), path)) != path:
            problems.append(Problem("error", f"{path}: is the same frame as {twin}. Keep one of them."))
    videos = []
    for name, files in sorted(boxes.items()):
        frames = sorted(files.keys() & images[name].keys() if images[name] else files)
        if lone := [files[number].name for number in sorted(files.keys() - set(frames))]:
            problems.append(Problem("warning", f"{name}: {listing(lone)}: no image, so not used."))
        labels = np.zeros((len(frames), len(vocabulary)), bool)
        found: list[tuple[int, int, list[float]]] = []
        for row, number in enumerate(frames):
            try:
                for column, xywh in _boxes_in(files[number], len(vocabulary)):
                    labels[row, column] = True
                    found += [(number, column, xywh)] if xywh else []
            except TercetError as error:
                problems.append(Problem("error", str(error)))
        if frames:
            videos.append(Video(name, np.array(frames), labels, _source(name, images[name]), official_id=esad_id(name)))
            kinds: list[Pattern] = [vocabulary.triplets[kind] for _, kind, _ in found]
            videos[-1].boxes = BoxLabels(
                np.array([n for n, *_ in found]), kinds, np.array([xywh for *_, xywh in found])
            )
    if not videos:
        raise TercetError(f"{root}: expected pairs such as train/set1/RARP2_frame_12.jpg and .txt; found none.")
    if unlabelled := sorted(images.keys() - boxes.keys()):
        problems.append(Problem("warning", f"{listing(unlabelled)}: no label files, so left out."))
    return Dataset(root, "SARAS-ESAD", vocabulary, 1.0, videos, problems=problems)


def _source(name: str, images: dict[int, Path]) -> FrameFolder | None:
    if not images:
        return None
    folders = {path.parent for path in images.values()}
    if len(folders) > 1:
        raise TercetError(f"The frames of {name} are spread over {listing(sorted(folders))}. Put them in one folder.")
    return FrameFolder(folders.pop(), name, {number: path.name for number, path in images.items()})


def _boxes_in(path: Path, count: int) -> Iterator[tuple[int, list[float]]]:
    """Yield each line's class and its box as x, y, w and h, or an empty list if the box is not valid."""
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        match = re.match(r"\s*(\d+)(\.0*)?[\s,;]+(?=[-.\d])", line)
        if line.strip() and (not match or int(match[1]) >= count):
            raise TercetError(
                f"{path}, line {number}: expected `class cx cy w h` with a class below {count}; found '{line}'."
            )
        if match:
            box = [float(each) for each in re.findall(r"-?\d*\.?\d+(?:e-?\d+)?", line[match.end() :])]
            sound = len(box) == 4 and all(0 <= each <= 1 for each in box) and min(box[2:]) > 0
            yield int(match[1]), [box[0] - box[2] / 2, box[1] - box[3] / 2, *box[2:]] if sound else []
