"""A folder of predictions: a score file per video, and `predictions.json` to say what made them."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock

from tercet.errors import TercetError, listing
from tercet.files import PathLike, atomic, children, write_json
from tercet.media.sources import Source
from tercet.predictions.card import Card, Record, read_record
from tercet.predictions.scores import Scores, read_scores, write_challenge_json, write_csv
from tercet.vocabulary import Vocabulary

MANIFEST = "predictions.json"
_SUFFIXES = (".csv", ".txt", ".json")


class Entry(Record):
    model: str
    source: str
    """Where the video was when it was read."""
    fingerprint: str
    stamp: str
    """Changes with the source's files, so that a rerun knows what is finished."""
    fps: float


class Manifest(Record):
    format: str = "tercet-predictions"
    version: int = 1
    models: dict[str, Card] = {}
    """By id. A cross-validation's predictions have one for each fold."""
    videos: dict[str, Entry] = {}


def _read_manifest(folder: Path) -> Manifest:
    return read_record(folder / MANIFEST, Manifest) if (folder / MANIFEST).exists() else Manifest()


def _score_files(folder: Path) -> list[Path]:
    files = [path for path in children(folder) if path.suffix.lower() in _SUFFIXES and path.is_file()]
    return [path for path in files if path.name != MANIFEST]


@dataclass(frozen=True)
class Predictions:
    """The score files at a path. Each is read when it is asked for."""

    path: Path
    files: dict[str, Path]
    manifest: Manifest

    @classmethod
    def open(cls, predictions: PathLike) -> "Predictions":
        """Open a predictions folder, one file of it, or a run folder that holds one."""
        path = Path(predictions)
        if path.is_file():
            return cls(path, {path.stem: path}, _read_manifest(path.parent))
        if not path.is_dir():
            raise TercetError(f"{path}: no such file or folder.")
        if (path / "run.json").exists():
            if not (path / "predictions").is_dir():
                raise TercetError(f"{path}: this run has no test predictions. Train with --split, or use `predict`.")
            path = path / "predictions"
        files: dict[str, Path] = {}
        for file in _score_files(path):
            if files.setdefault(file.stem, file) != file:
                raise TercetError(f"{path}: both {files[file.stem].name} and {file.name} score one video. Keep one.")
        if not files:
            raise TercetError(f"{path}: holds no predictions. Expected a .csv, .txt or .json file for each video.")
        return cls(path, files, _read_manifest(path))

    def __getitem__(self, video: str) -> Scores:
        return read_scores(self.files[video])

    def card(self, video: str) -> Card | None:
        entry = self.manifest.videos.get(video)
        return self.manifest.models[entry.model] if entry else None

    @property
    def vocabulary(self) -> Vocabulary | None:
        return next((card.vocabulary for card in self.manifest.models.values()), None)

    @property
    def fps(self) -> float | None:
        return next((entry.fps for entry in self.manifest.videos.values()), None)


class PredictionWriter:
    """Adds one model's predictions to a folder, a video at a time."""

    def __init__(self, folder: Path, card: Card, fps: float) -> None:
        self.folder, self.card, self.fps = folder, card, fps
        self.manifest = _read_manifest(folder)
        if set(self.manifest.models) - {card.id}:
            raise TercetError(f"{folder}: holds another model's predictions. Choose another folder, or delete it.")
        if any(entry.fps != fps for entry in self.manifest.videos.values()):
            raise TercetError(f"{folder}: holds predictions at another frame rate. Choose another folder.")
        if not (folder / MANIFEST).exists():
            if folder.is_dir() and (foreign := _score_files(folder)):
                raise TercetError(
                    f"{folder}: holds files that Tercet did not write ({listing(path.name for path in foreign)}). "
                    "Choose an empty folder."
                )
            self._record({})

    def has(self, source: Source, *, features: bool = False, challenge: bool = False) -> bool:
        """Whether this video is finished. Refuses a video whose name another one has taken."""
        if source.name.casefold() == Path(MANIFEST).stem and challenge:
            raise TercetError(f"{source.path}: its scores would overwrite {MANIFEST}. Rename the video.")
        entry = self.manifest.videos.get(source.name)
        if entry is None:
            return False
        if entry.source != str(source.path.resolve()) and entry.fingerprint != source.fingerprint:
            raise TercetError(
                f"{self.folder}: already has a '{source.name}', from {entry.source}. Rename {source.path}."
            )
        needed = [self._file(source.name, challenge)] + ([self._features(source.name)] if features else [])
        return entry.stamp == source.stamp() and all(path.exists() for path in needed)

    def add(self, scores: Scores, source: Source, *, challenge: bool = False) -> None:
        (write_challenge_json if challenge else write_csv)(scores, self._file(source.name, challenge))
        if source.name in self.manifest.videos:
            self._file(source.name, not challenge).unlink(missing_ok=True)
        if scores.features is not None and scores.times is not None:
            with atomic(self._features(source.name)) as partial:
                np.savez(partial, frame=scores.frames, time_s=scores.times, features=scores.features)
        where = str(source.path.resolve())
        entry = Entry(
            model=self.card.id, source=where, fingerprint=source.fingerprint, stamp=source.stamp(), fps=self.fps
        )
        self._record({source.name: entry})

    def _file(self, video: str, challenge: bool) -> Path:
        return self.folder / f"{video}{'.json' if challenge else '.csv'}"

    def _features(self, video: str) -> Path:
        return self.folder / "features" / f"{video}.npz"

    def _record(self, entries: dict[str, Entry]) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / ".lock"):
            self.manifest = _read_manifest(self.folder)
            self.manifest.models[self.card.id] = self.card
            self.manifest.videos |= entries
            write_json(self.folder / MANIFEST, self.manifest.model_dump(mode="json"))


def merge(folders: Iterable[Path], out: Path) -> None:
    """Copy several folders' predictions, which are of different videos, into one."""
    merged = Manifest()
    with atomic(out) as partial:
        partial.mkdir()
        for predictions in map(Predictions.open, folders):
            merged.models |= predictions.manifest.models
            merged.videos |= predictions.manifest.videos
            for file in predictions.files.values():
                (partial / file.name).write_bytes(file.read_bytes())
        write_json(partial / MANIFEST, merged.model_dump(mode="json"))
