"""Cholec80: a phase for every source frame, and instrument flags for one frame each second."""

import re
from pathlib import Path

import numpy as np

from tercet.data.cholec import label_files
from tercet.data.dataset import NO_PHASE, Dataset, Video
from tercet.data.library import Library
from tercet.data.names import video_key
from tercet.data.official import cholec_id
from tercet.data.problems import Problem
from tercet.errors import TercetError, listing
from tercet.files import child, read_text
from tercet.grids import frame_ids, read_grid
from tercet.media.sources import Source
from tercet.vocabulary import CHOLEC_PART_ORDER, CHOLEC_PHASES, Vocabulary, class_key

_SOURCE_FPS = 25
_INSTRUMENTS = Vocabulary.of([(name,) for name in CHOLEC_PART_ORDER["instrument"]], ("instrument",))
"""Cholec80's instruments, without its seventh flag: the specimen bag is a target in CholecT50, not an instrument."""
_OWN_NAMES = (
    *("Preparation", "CalotTriangleDissection", "ClippingCutting", "GallbladderDissection"),
    *("GallbladderPackaging", "CleaningCoagulation", "GallbladderRetraction"),
)
_PHASES = {class_key(str(name)): n for names in (_OWN_NAMES, CHOLEC_PHASES, range(7)) for n, name in enumerate(names)}
_ROW = re.compile(r'^[ \t"]*(\d{1,9})(?:\.0*)?\b[\s",;|]*?([^\s",;|][^"\r\n,;|\t]*|$)', re.MULTILINE)
_WITHOUT_FRAME = re.compile(rf"^.*({'|'.join(_OWN_NAMES)})", re.MULTILINE | re.IGNORECASE)


def annotation_files(root: Path, kind: str) -> dict[str, Path]:
    """Return the `phase` or `tool` annotation files, keyed by video name."""
    files = [path for suffix in (".txt", ".csv") for path in label_files(child(root, f"{kind}_annotations"), suffix)]
    return {re.sub(rf"[-_ ]{kind}$", "", path.stem, flags=re.IGNORECASE): path for path in files}


def _phases(path: Path) -> dict[int, int]:
    """Read a phase file, and return the phase index at each whole second."""
    rows = _ROW.findall(text := read_text(path))
    if stray := _WITHOUT_FRAME.search(_ROW.sub("", text)):
        raise TercetError(f"{path}: expected a frame's number before each phase; found '{stray[0].strip()[-60:]}'.")
    known = {name: _PHASES.get(class_key(name)) for name in {name for _, name in rows}}
    if not rows or (wrong := sorted(name for name, phase in known.items() if phase is None)):
        found = listing(map(repr, wrong)) if rows else "no rows"
        raise TercetError(f"{path}: expected a Frame and a Phase ({listing(_OWN_NAMES)}, or 0 to 6); found {found}.")
    return {int(frame) // _SOURCE_FPS: known[name] or 0 for frame, name in rows if not int(frame) % _SOURCE_FPS}


def _flags(path: Path) -> dict[int, np.ndarray]:
    """Read a tool file, and return the instrument flags at each whole second."""
    table = read_grid(path)
    names = [class_key(name) for name in table.header or []]
    if absent := [name for name in ("frame", *_INSTRUMENTS.names) if name not in names]:
        raise TercetError(f"{path}: expected a header with Frame and the instruments; it lacks {listing(absent)}.")
    grid = table.numbers([names.index(name) for name in ("frame", *_INSTRUMENTS.names)])
    frames, flags = frame_ids(path, grid[:, 0]), grid[:, 1:]
    if (frames % _SOURCE_FPS).any() or not np.isin(flags, (0, 1)).all():
        raise TercetError(f"{path}: expected flags of 0 or 1, for the frames 0, 25, 50 and so on.")
    return dict(zip((frames // _SOURCE_FPS).tolist(), flags == 1, strict=True))


def _video(name: str, phases: dict[int, int], flags: dict[int, np.ndarray], source: Source | None) -> Video:
    seconds = sorted(phases.keys() | flags.keys())
    if source and len(seconds) > 1 and seconds[-1] == source.frame_ids(1)[-1] + 1:
        seconds.pop()  # Some phase files have a row more than their video has frames.
    labels = np.array([flags.get(second, np.zeros(len(_INSTRUMENTS), bool)) for second in seconds])
    video = Video(name, np.array(seconds), labels, source, official_id=cholec_id(name))
    video.phases = np.array([phases.get(second, NO_PHASE) for second in seconds])
    if (unflagged := np.array([second not in flags for second in seconds])).any():
        video.partial = {(None,): unflagged}
    return video


def read_cholec80(root: Path, library: Library) -> Dataset:
    files = {kind: annotation_files(root, kind) for kind in ("phase", "tool")}
    phase_files, tool_files = ({video_key(name): path for name, path in each.items()} for each in files.values())
    problems: list[Problem] = []
    videos = []
    for key, name in sorted(
        {video_key(name): name for each in files.values() for name in each}.items(), key=lambda n: n[1]
    ):
        try:
            phases = _phases(phase_files[key]) if key in phase_files else {}
            flags = _flags(tool_files[key]) if key in tool_files else {}
            videos += [_video(name, phases, flags, library.source(name))] if phases or flags else []
        except TercetError as error:
            problems.append(Problem("error", str(error)))
    if not videos:
        raise TercetError("\n".join([f"{root}: has no usable labels.", *(each.message for each in problems[:20])]))
    return Dataset(root, "Cholec80", _INSTRUMENTS, 1.0, videos, CHOLEC_PHASES, problems)
