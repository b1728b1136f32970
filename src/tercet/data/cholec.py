"""Readers for the CholecT50 and CholecT45 layouts."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tercet.data.dataset import NO_PHASE, BoxLabels, Dataset, Pattern, Video
from tercet.data.library import Library, left_out
from tercet.data.names import clean, video_key
from tercet.data.official import cholec_id
from tercet.data.problems import Problem
from tercet.errors import TercetError
from tercet.files import child, children, read_json, read_text
from tercet.grids import frame_ids, read_grid
from tercet.vocabulary import CHOLEC, Spelling, Vocabulary

_ROW_LENGTH = 15


@dataclass(frozen=True)
class _Header:
    """What all of a dataset's label files must agree on."""

    vocabulary: Vocabulary
    fps: float = 1.0
    phases: tuple[str, ...] = ()


def label_files(folder: Path | None, suffix: str) -> list[Path]:
    return [path for path in children(folder) if path.suffix.lower() == suffix] if folder and folder.is_dir() else []


def read_cholect50(root: Path, library: Library) -> Dataset:
    return _assemble(root, "CholecT50", label_files(child(root, "labels"), ".json"), library, _read_json_labels)


def read_cholect45(root: Path, library: Library) -> Dataset:
    names = child(root / "dict", "triplet.txt")
    header = _Header(_read_dict(names) if names else CHOLEC)
    files = label_files(child(root, "triplet"), ".txt")
    return _assemble(root, "CholecT45", files, library, lambda path: (header, _read_flags(path, header.vocabulary)))


def _assemble(
    root: Path, layout: str, files: list[Path], library: Library, read: Callable[[Path], tuple[_Header, Video]]
) -> Dataset:
    problems: list[Problem] = []
    videos: dict[str, Video] = {}
    first: tuple[_Header, Path] | None = None
    for path in files:
        try:
            header, video = read(path)
            first = first or (header, path)
            if header != first[0]:
                raise TercetError(f"{path}: its classes or fps differ from those of {first[1].name}. Make them agree.")
            if (twin := videos.setdefault(video_key(video.name), video)) is not video:
                raise TercetError(f"{path}: labels the same video as {twin.name}. Keep one of the two files.")
        except TercetError as error:
            problems.append(Problem("error", str(error), kind="label files that cannot be used"))
            continue
        video.source = library.source(video.name)
        video.official_id = cholec_id(video.name) if header.vocabulary.keys == CHOLEC.keys else None
    if first is None:
        raise TercetError("\n".join(problem.message for problem in problems))
    problems += left_out(library, (library.source(path.stem) for path in files), "no label file")
    return Dataset(root, layout, first[0].vocabulary, first[0].fps, list(videos.values()), first[0].phases, problems)


def _numbered(path: Path, names: dict[str, str]) -> list[str]:
    by_id = {int(key): name for key, name in names.items()}
    if sorted(by_id) != list(range(len(by_id))):
        raise TercetError(f"{path}: expected class ids from 0 to {len(by_id) - 1}, with none missing.")
    return [by_id[number].strip() for number in range(len(by_id))]


def _vocabulary(path: Path, names: dict[str, str]) -> Vocabulary:
    spelled = Spelling()
    triplets = [spelled([clean(part) for part in re.split("[,;\t]", name)]) for name in _numbered(path, names)]
    try:
        return Vocabulary.of(triplets)
    except TercetError as error:
        raise TercetError(f"{path}: {error}") from None


def _read_dict(path: Path) -> Vocabulary:
    names = re.findall(r'^[ \t"]*(\d{1,9})[ "]*[:,;\t](.+)$', read_text(path), re.MULTILINE)
    if not names or len(dict(names)) < len(names):
        raise TercetError(f"{path}: expected one line for each class, such as 0:grasper,dissect,cystic_plate.")
    return _vocabulary(path, {key: name.replace('"', "").strip(" \t,;") for key, name in names})


def _read_json_labels(path: Path) -> tuple[_Header, Video]:
    content = read_json(path)
    try:
        categories, annotations = content["categories"], content["annotations"]
        phases = tuple(_numbered(path, categories.get("phase", {})))
        header = _Header(_vocabulary(path, categories["triplet"]), float(content.get("fps", 1)), phases)
        frames = frame_ids(path, np.array([float(key) for key in annotations]))
        owner = np.repeat(np.arange(len(frames)), [len(rows) for rows in annotations.values()])
        rows = np.array([row for rows in annotations.values() for row in rows], float).reshape(len(owner), _ROW_LENGTH)
    except KeyError as error:
        raise TercetError(f"{path}: expected a CholecT50 label file, but it has no {error}.") from None
    except (TypeError, ValueError, AttributeError, OverflowError):
        raise TercetError(
            f"{path}: expected `categories` (id → name) and `annotations` (frame id → rows of {_ROW_LENGTH} numbers)."
        ) from None
    if not len(frames) or not 0 < header.fps < np.inf:
        raise TercetError(f"{path}: expected at least one labelled frame and an fps above 0.")
    known = np.isin(rows[:, 0], np.arange(-1, len(header.vocabulary)))
    if not known.all():
        raise TercetError(
            f"{path}: frame {frames[owner[~known][0]]} has triplet {rows[~known, 0][0]:g}; "
            f"expected -1 or an id below {len(header.vocabulary)}."
        )
    labels = np.zeros((len(frames), len(header.vocabulary)), bool)
    acting = rows[:, 0] >= 0
    labels[owner[acting], rows[acting, 0].astype(int)] = True
    phase = np.full(len(frames), NO_PHASE)
    has_phase = np.isin(rows[:, -1], np.arange(len(phases)))
    phase[owner[has_phase]] = rows[has_phase, -1]
    order = np.argsort(frames)
    video = Video(path.stem, frames[order], labels[order], phases=phase[order] if phases else None)
    boxed = np.flatnonzero(acting & (rows[:, 5:7] > 0).all(axis=1))
    boxed = boxed[np.argsort(frames[owner[boxed]], kind="stable")]
    if (np.abs(rows[boxed, 3:7] - 0.5) > 1).any():
        raise TercetError(f"{path}: expected boxes as fractions of the picture, from 0 to 1, and not in pixels.")
    kinds: list[Pattern] = [header.vocabulary.triplets[int(triplet)] for triplet in rows[boxed, 0]]
    video.boxes = BoxLabels(frames[owner[boxed]], kinds, rows[boxed, 3:7]) if len(boxed) else None
    return header, video


def _read_flags(path: Path, vocabulary: Vocabulary) -> Video:
    grid = read_grid(path).numbers()
    if grid.shape[1] != len(vocabulary) + 1:
        raise TercetError(
            f"{path}: expected a frame id and {len(vocabulary)} flags a row; found {grid.shape[1]} values."
        )
    frames, flags = frame_ids(path, grid[:, 0]), grid[:, 1:]
    if (wrong := ((flags != 0) & (flags != 1)).any(axis=1)).any():
        raise TercetError(f"{path}: expected flags of 0 or 1; frame {frames[wrong][0]} has another value.")
    order = np.argsort(frames)
    return Video(path.stem, frames[order], flags[order] == 1)
