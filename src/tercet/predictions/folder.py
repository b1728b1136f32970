"""A folder of predictions: a score file per video, and `predictions.json` to say what made them."""

import shutil
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from filelock import FileLock

from tercet.data.dataset import Dataset, Video
from tercet.data.inputs import read_inputs
from tercet.errors import TercetError, listing
from tercet.files import PathLike, as_path, atomic, children, write_json
from tercet.folders import delete_written, held
from tercet.media.features import FeatureFile
from tercet.media.identity import Identity
from tercet.media.sources import Source
from tercet.media.survey import identify, identity_at
from tercet.media.video import VIDEO_SUFFIXES
from tercet.outputs.base import Output, Values
from tercet.outputs.registry import FURTHER, output_named
from tercet.predictions.card import Card, Mark
from tercet.predictions.measured import Measured
from tercet.predictions.numbering import by_class_number, on_labelled_frames
from tercet.predictions.score_files import SUFFIXES, read_scores, read_videos, video_of
from tercet.predictions.scores import Scores, write_challenge_json, write_csv
from tercet.predictions.seen import marks_of
from tercet.records import Record, read_record
from tercet.tables import is_table
from tercet.vocabulary import CHOLEC, Vocabulary

MANIFEST = "predictions.json"


class Entry(Record):
    """What is known of the video behind a score file."""

    model: str
    source: str
    """Where the video was when it was read, or the table that listed it."""
    fingerprint: str
    stamp: str
    """A hash that changes with the source's files, so that a rerun knows what is finished."""
    fps: float
    identity: Mark | None = None
    outside: list[tuple[float, float]] | None = None
    """The spans in which the video is outside the body. A version 1 manifest has neither these nor the identity."""
    damaged: list[tuple[float, float]] = []
    """The spans in which the video's frames do not decode."""
    overlay: str | None = None
    """The overlay's state: None until Tercet begins to write it, empty until it ends, then a hash of what it hides."""

    @classmethod
    def of(cls, scores: Scores, card: Card, fps: float, source: str, fingerprint: str, stamp: str) -> "Entry":
        return cls(
            model=card.id,
            source=source,
            fingerprint=fingerprint,
            stamp=stamp,
            fps=fps,
            identity=str(scores.identity) if scores.identity else None,
            outside=None if scores.outside is None else list(scores.outside),
            damaged=list(scores.damaged),
        )

    def at_its_path(self, name: str = "") -> Source | None:
        """Return whichever source is now at the video's path. In a table of operations, look it up by `name`."""
        path = Path(self.source)
        with suppress(TercetError):
            sources = read_inputs([path]).sources if self.source else {}
            return sources.get(name) if is_table(path) else next(iter(sources.values()), None)
        return None

    def is_of(self, source: Source, *, by_name: bool = False) -> bool:
        """Return whether a source has this video's pictures at the same times.

        `by_name` means that the source's name says that it should, which makes the comparison looser.
        """
        if source.fingerprint == self.fingerprint:
            return True
        original = None if self.identity else self.at_its_path()
        if original and original.fingerprint == self.fingerprint:
            known = identify(original, self.fps)
        else:
            known = Identity.parse(self.identity or "")
        if not known:
            return False
        verdict = known.in_step(identify(source, self.fps), loosely=by_name)
        if verdict is None:
            verdict = known.in_step(identity_at(source, self.fps, known.samples["second"]), loosely=by_name)
        if verdict is None:  # A few frames of a long video can miss all the seconds that were hashed.
            return by_name and not source.has_clock and Path(self.source).suffix.lower() in VIDEO_SUFFIXES
        return verdict

    def has_surveyed(self, source: Source) -> bool:
        """Return whether `outside` was found in this very source. A copy could show what the original blacked out."""
        same_file = source.has_clock and source.fingerprint == self.fingerprint
        return self.outside is not None and (same_file or source.stamp() == self.stamp)


class Manifest(Record):
    format: str = "tercet-predictions"
    version: int = 2
    models: dict[str, Card] = {}
    """The models' cards, by id. A cross-validation's predictions have one for each fold."""
    videos: dict[str, Entry] = {}
    measured: Measured | None = None
    """How the model did on its run's test videos."""


def _read_manifest(folder: Path) -> Manifest:
    return read_record(folder / MANIFEST, Manifest) if (folder / MANIFEST).exists() else Manifest()


def _score_files(folder: Path) -> list[Path]:
    files = [path for path in children(folder) if path.suffix.lower() in SUFFIXES and path.is_file()]
    return [path for path in files if path.name != MANIFEST]


def _output_file(scores: Path, output: Output) -> Path:
    """Return the path of a further output's file, for the video of this score file."""
    return scores.parent / output.folder / f"{scores.stem}.csv"


def _overlay_file(folder: Path, video: str) -> Path:
    return folder / "overlays" / f"{video}.mp4"


def _output_files(scores: Path, card: Card) -> list[Path]:
    return [_output_file(scores, output_named(name)) for name in card.outputs]


@dataclass(frozen=True)
class Predictions:
    """The score files at a path. Each is read when it is asked for."""

    path: Path
    files: dict[str, Path]
    manifest: Manifest
    tabled: dict[str, Scores] = field(default_factory=dict)
    """The scores of the videos in any table that holds several, since such a table is read on opening."""
    in_memory: bool = False

    @classmethod
    def open(cls, predictions: PathLike) -> "Predictions":
        """Open a predictions folder, one file of it, or a run folder that holds one."""
        path = as_path(predictions, "predictions")
        if path.is_file():
            return cls._of(path, [path], _read_manifest(path.parent))
        if not path.is_dir():
            raise TercetError(f"{path}: no such file or folder.")
        if (path / "run.json").exists():
            if not (path / "predictions").is_dir():
                raise TercetError(f"{path}: this run has no test predictions. Train with --split, or use `predict`.")
            path = path / "predictions"
        if not (files := _score_files(path)):
            raise TercetError(f"{path}: holds no predictions. Expected files that end in {listing(SUFFIXES)}.")
        return cls._of(path, files, _read_manifest(path))

    @classmethod
    def _of(cls, path: Path, files: list[Path], manifest: Manifest) -> "Predictions":
        opened = cls(path, {}, manifest)
        for file in files:
            is_ours = file.stem in manifest.videos or (manifest.videos and file != path)
            tabled = {} if is_ours else read_videos(file) or {}
            opened.tabled.update(tabled)
            for video in tabled or [video_of(file)]:
                if (other := opened.files.setdefault(video, file)) != file:
                    raise TercetError(f"{path}: both {other.name} and {file.name} score {video}. Keep one.")
        return opened

    def __getitem__(self, video: str) -> Scores:
        return self.tabled.get(video) or read_scores(self.files[video])

    def scores(self, video: str, dataset: Dataset | None) -> Scores:
        """Return a video's scores, with another tool's rows and numbered columns fitted to a dataset or CholecT50."""
        scores, path = self[video], self.files[video]
        if video in self.manifest.videos:
            return scores
        labelled = dataset.named(video) if dataset else None
        scores = by_class_number(path, scores, dataset.vocabulary if dataset else CHOLEC)
        return on_labelled_frames(path, scores, labelled.frames) if labelled else scores

    def outputs(self, video: str, frames: np.ndarray, wanted: Sequence[Output] = FURTHER) -> dict[Output, Values]:
        """Return these frames' values of each further output that the video has a file of, even from another tool."""
        if self.in_memory:
            own = self.tabled[video]
            rows, given = np.searchsorted(own.frames, frames), own.outputs
            return {
                each: Values(given[each.name].classes, given[each.name].rows[rows])
                for each in wanted
                if each.name in given
            }
        files = {output: _output_file(self.files[video].with_name(f"{video}.csv"), output) for output in wanted}
        return {output: output.read(file, frames) for output, file in files.items() if file.is_file()}

    def card(self, video: str) -> Card | None:
        entry = self.manifest.videos.get(video)
        return self.manifest.models[entry.model] if entry else None

    def marks(self, name: str, labelled: Video | None) -> list[str]:
        """Return the marks by which a model's card would know one of the manifest's videos."""
        entry = self.manifest.videos[name]
        if entry.identity or labelled is None:
            return [entry.fingerprint, *filter(None, [entry.identity]), *(labelled.ids if labelled else [])]
        return [entry.fingerprint, *marks_of(labelled, entry.fps)]

    def require_made_from(self, video: str, source: Source) -> None:
        """Refuse a source that only has a predicted video's name. Other tools' files cannot be checked."""
        entry = None if isinstance(source, FeatureFile) else self.manifest.videos.get(video)
        if entry and entry.fingerprint and not entry.is_of(source, by_name=True):
            raise TercetError(
                f"{source.path}: does not show the pictures that {self.files[video]} was predicted from, at the same "
                "times. It may have been replaced or trimmed. Predict it again, or give the original."
            )

    @property
    def vocabulary(self) -> Vocabulary | None:
        return next((card.vocabulary for card in self.manifest.models.values()), None)

    @property
    def fps(self) -> float | None:
        return next((entry.fps for entry in self.manifest.videos.values()), None)


class PredictionWriter:
    """Adds one model's predictions to a folder, a video at a time. `writing` makes one."""

    def __init__(self, folder: Path, card: Card, fps: float) -> None:
        self.folder, self.card, self.fps = folder, card, fps
        self.manifest = _read_manifest(folder)
        if set(self.manifest.models) - {card.id}:
            raise TercetError(f"{folder}: holds another model's predictions. Choose another folder, or delete it.")
        if any(entry.fps != fps for entry in self.manifest.videos.values()):
            raise TercetError(f"{folder}: holds predictions at another frame rate. Choose another folder.")
        if not (folder / MANIFEST).exists():
            _require_own(folder, _score_files(folder) if folder.is_dir() else [])
            self._record({})

    def has(self, source: Source, *, features: bool = False, challenge: bool = False) -> bool:
        """Return whether this video is finished. Refuse one whose name another video, or a user's file, has taken."""
        if source.name.casefold() == Path(MANIFEST).stem and challenge:
            raise TercetError(f"{source.path}: its scores would overwrite {MANIFEST}. Rename the video.")
        needed = [self._file(source.name, challenge)] + ([self._features(source.name)] if features else [])
        needed += _output_files(needed[0], self.card)
        if source.name not in self.manifest.videos and any(path.exists() for path in needed):
            self.manifest = _read_manifest(self.folder)  # Another job may have added it since.
        entry = self.manifest.videos.get(source.name)
        if entry is None:
            _require_own(self.folder, [path for path in needed if path.exists()])
            return False
        if entry.source != str(source.location.resolve()) and not entry.is_of(source):
            raise TercetError(
                f"{self.folder}: already has a '{source.name}', from {entry.source}. Rename {source.path}."
            )
        return entry.stamp == source.stamp() and all(path.exists() for path in needed)

    def add(self, scores: Scores, source: Source, *, challenge: bool = False) -> None:
        """Write a video's predictions, in place of any earlier ones.

        The manifest lists a video before its files appear, so that any file it does not list is someone else's.
        """
        if earlier := self.manifest.videos.get(source.name):
            stale = [self._features(source.name)] if earlier.fingerprint != source.fingerprint else []
            stale += [_overlay_file(self.folder, source.name)] * (earlier.overlay is not None)
            for path in [self._file(source.name, True), self._file(source.name, False), *stale]:
                path.unlink(missing_ok=True)
        entry = Entry.of(
            scores, self.card, self.fps, str(source.location.resolve()), source.fingerprint, source.stamp()
        )
        self._record({source.name: entry})
        file = self._file(source.name, challenge)
        assert scores.times is not None
        for name, values in scores.outputs.items():
            output_named(name).write(_output_file(file, output_named(name)), scores.frames, scores.times, values)
        if challenge:
            write_challenge_json(scores, self.card.vocabulary, file)
        else:
            write_csv(scores, file)
        if scores.features is not None:
            with atomic(self._features(source.name)) as partial:
                np.savez(partial, frame=scores.frames, time_s=scores.times, features=scores.features)

    @contextmanager
    def overlay(self, video: str, hides: str) -> Iterator[Path | None]:
        """Yield where to write a predicted video's overlay, or None if it is there already."""
        entry, path = _read_manifest(self.folder).videos[video], _overlay_file(self.folder, video)
        _require_own(self.folder, [path] * (entry.overlay is None and path.exists()))
        if entry.overlay == hides and path.exists():
            yield None
            return
        self._record({video: entry.model_copy(update={"overlay": ""})})
        path.unlink(missing_ok=True)
        yield path
        self._record({video: entry.model_copy(update={"overlay": hides})})

    def _file(self, video: str, challenge: bool) -> Path:
        return self.folder / f"{video}{'.json' if challenge else '.csv'}"

    def _features(self, video: str) -> Path:
        return self.folder / "features" / f"{video}.npz"

    def note(self, measured: Measured) -> None:
        self._record({}, measured)

    def _record(self, entries: dict[str, Entry], measured: Measured | None = None) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / ".lock"):
            found = _read_manifest(self.folder)
            models, videos = found.models | {self.card.id: self.card}, found.videos | entries
            self.manifest = Manifest(models=models, videos=videos, measured=measured or found.measured)
            write_json(self.folder / MANIFEST, self.manifest.model_dump(mode="json"))


@contextmanager
def writing(folder: Path, card: Card, fps: float) -> Iterator[PredictionWriter]:
    """Lock a predictions folder and yield a writer for it. Commands with the same model and rate may share it."""
    with held(folder, [card.id, float(fps)], below=["features", "overlays", *(output.folder for output in FURTHER)]):
        yield PredictionWriter(folder, card, fps)


def _require_own(folder: Path, foreign: Sequence[Path]) -> None:
    if foreign:
        raise TercetError(
            f"{folder}: holds files that Tercet did not write ({listing(path.name for path in foreign)}). "
            "Move them, or choose an empty folder."
        )


def merge(folders: Iterable[Path], out: Path, withdrawn: Collection[str] = ()) -> None:
    """Copy several folders' predictions, which are of different videos, into one.

    Whatever else is there stays, but for the predictions of the `withdrawn` videos.
    """
    with held(out):
        found = _read_manifest(out)
        files: dict[str, Path] = {}
        copies: dict[Path, Path] = {}
        models, videos = dict(found.models), {k: v for k, v in found.videos.items() if k not in withdrawn}
        for predictions in map(Predictions.open, folders):
            own = {name: entry for name, entry in predictions.manifest.videos.items() if name in predictions.files}
            models, videos = models | predictions.manifest.models, videos | own
            files |= {name: predictions.files[name] for name in own}
            for name, entry in own.items():  # The scores come last, as they do when they are first written.
                for file in [*_output_files(files[name], models[entry.model]), files[name]]:
                    copies[file] = out / file.relative_to(predictions.path)
        present = [path for path in _score_files(out) if path.stem in files or path.stem in withdrawn]
        ours = [path for path in present if path.stem in found.videos]
        for name in found.videos.keys() & {*files, *withdrawn}:
            ours += _output_files(out / f"{name}.csv", found.models[found.videos[name].model])
        taken = {path for path in [*present, *copies.values()] if path.stem in files and path.exists()}
        _require_own(out, sorted(taken - set(ours)))
        delete_written(out, [str(path.relative_to(out)) for path in ours])
        merged = Manifest(models={entry.model: models[entry.model] for entry in videos.values()}, videos=videos)
        write_json(out / MANIFEST, merged.model_dump(mode="json"))
        for file, target in copies.items():
            with atomic(target) as partial:
                shutil.copyfile(file, partial)
