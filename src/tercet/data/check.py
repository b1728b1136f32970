"""What a dataset holds, and everything that is wrong with it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tercet.console import progress
from tercet.data.dataset import Dataset, Video, class_counts
from tercet.data.inputs import read_inputs
from tercet.data.library import DRAFT_ADVICE
from tercet.data.load import DEFAULT_FPS, EXPECTED, layout, load_dataset
from tercet.data.operations import draft, operations_file
from tercet.data.problems import Problem, refuse
from tercet.errors import TercetError, counted
from tercet.files import PathLike, as_path, child
from tercet.media.features import FeatureFile
from tercet.media.identity import Identity
from tercet.media.search import search
from tercet.media.sources import Source
from tercet.media.survey import identify
from tercet.results import Tabular
from tercet.vocabulary import NO_ACTIONS

_NO_LABELS = "no labels"


@dataclass(frozen=True, repr=False)
class Checked(Tabular):
    dataset: Dataset
    problems: list[Problem]

    def __repr__(self) -> str:
        return f"<Checked {self.dataset!r}: {counted(len(self.problems), 'problem')}, {'ok' if self.ok else 'not ok'}>"

    def records(self) -> dict[str, list[str]]:
        return {key: [getattr(each, key) for each in self.problems] for key in ("level", "message")}

    @property
    def draft(self) -> str | None:
        """Return a draft `operations.csv` to confirm, if the folder has videos that Tercet cannot use without one."""
        root, unpictured = self.dataset.root, not any(video.source for video in self.dataset.videos)
        if (unpictured or any(DRAFT_ADVICE in each.message for each in self.problems)) and not operations_file(root):
            with suppress(TercetError):
                return draft_operations(root)
        return None

    @property
    def ok(self) -> bool:
        return all(problem.level == "warning" for problem in self.problems)

    def require_usable(self) -> None:
        """Refuse a dataset that cannot serve even as an additional one, which needs neither pictures nor actions."""
        refuse(self.dataset.root, [problem for problem in self.problems if problem.level != "warning"])

    def require_trainable(self) -> None:
        self.require_usable()
        if not class_counts(self.dataset.videos).any():
            raise TercetError(f"{self.dataset.root}: has no actions, so give it after a dataset that has.")
        if not any(video.source for video in self.dataset.videos):
            raise TercetError(
                f"{self.dataset.root}: has labels but no frames or videos, so there is nothing to train on."
            )

    def to_json(self) -> dict[str, Any]:
        data = self.dataset
        counts = class_counts(data.videos).tolist() if data.videos else [0] * len(data.vocabulary)
        return {
            "ok": self.ok,
            "format": data.format,
            "fps": data.fps,
            "frames": sum(len(video.frames) for video in data.videos),
            "videos": [
                {
                    "name": video.name,
                    "frames": len(video.frames),
                    "frames_with_action": int(video.labels.any(axis=1).sum()),
                    "frames_partly_labelled": int((~video.fully_labelled).sum()),
                    "boxes": len(video.boxes or ()),
                    "source": str(video.source.location) if video.source else None,
                }
                for video in data.videos
            ],
            "classes": dict(zip(data.vocabulary.names, counts, strict=True)),
            "phases": list(data.phases),
            "problems": [asdict(problem) for problem in self.problems],
            "draft": self.draft,
        }


def check(data: PathLike | Dataset, *, fps: float | None = None) -> Checked:
    """Read a dataset and collect all its problems at once."""
    root = None if isinstance(data, Dataset) else as_path(data, "a dataset")
    if root and root.is_dir() and not layout(root) and (operations_file(root) or _videos_in(root)):
        return _without_labels(root, fps)
    dataset = load_dataset(data, fps)
    problems = list(dataset.problems)
    if any(video.source for video in dataset.videos):
        for video in dataset.videos:
            problems += _frame_problems(video, dataset.fps)
        problems += copies(dataset.videos, dataset.fps)
    elif dataset.videos:
        problems.append(Problem("warning", "Labels only: these can score predictions, but cannot train a model."))
    if dataset.videos and not class_counts(dataset.videos).any():
        if dataset.phases:
            problems.append(Problem("warning", "Phases only: give this after a dataset with actions, to `train`."))
        else:
            problems.append(Problem("obstacle", "No labelled frame has an action."))
    return Checked(dataset, problems)


def _videos_in(folder: Path) -> list[Source]:
    return [source for source in search(folder).sources if not isinstance(source, FeatureFile)]


def _without_labels(root: Path, fps: float | None) -> Checked:
    archive = read_inputs([root])
    problems = [Problem("error", message, kind="videos that cannot be used") for message in archive.failed.values()]
    problems += [Problem("warning", note) for note in archive.notes]
    for source in archive.sources.values():
        try:
            problems += [Problem("warning", note, kind="notes on the videos") for note in source.notes()]
        except TercetError as error:
            problems.append(Problem("error", str(error), kind="videos that cannot be used"))
    message = f"{root}: has no labels, so it can be predicted but is not a dataset. Expected {EXPECTED}."
    return Checked(
        Dataset(root, _NO_LABELS, NO_ACTIONS, fps or DEFAULT_FPS, []), [Problem("error", message), *problems]
    )


def draft_operations(folder: PathLike) -> str:
    """Return the text of an `operations.csv` for a folder's videos, with neutral names."""
    root = as_path(folder)
    if not root.is_dir() or not (sources := _videos_in(child(root, "videos") or root)):
        raise TercetError(f"{root}: expected a folder that holds videos.")
    return draft(sources, root)


def _frame_problems(video: Video, fps: float) -> list[Problem]:
    source = video.source
    if source is None:
        return [
            Problem(
                "obstacle",
                f"{video.name}: has labels but no frames. Add them, or remove its labels.",
                kind="labelled videos with no frames",
            )
        ]
    if faults := source.faults(video.frames, fps):
        return [Problem("obstacle", message, kind="faults in the videos") for message in faults]
    return [Problem("warning", message, kind="notes on the videos") for message in source.notes(video.frames)]


def copies(videos: Sequence[Video], fps: float) -> list[Problem]:
    """Report duplicate videos, which could land on both sides of a split or count twice in a score."""
    pictured = [(video, video.source) for video in videos if video.source]
    groups: list[tuple[str, Identity, list[Video]]] = []
    with progress("Recognising videos", len(pictured)) as advance:
        for video, source in pictured if len(pictured) > 1 else []:
            try:
                identity = identify(source, fps)
            except TercetError:  # Reading its frames will say what is wrong with it.
                identity = Identity.of({})
            same = (names for known, other, names in groups if known == source.fingerprint or identity.matches(other))
            if (alike := next(same, None)) is None:
                groups.append((source.fingerprint, identity, alike := []))
            alike.append(video)
            advance(1)
    named = [[f"{v.name} ({v.origin})" if v.origin else v.name for v in alike] for *_, alike in groups]
    return [
        Problem("obstacle", f"{' and '.join(names)} are the same video. Keep one of them.")
        for names in named
        if len(names) > 1
    ]
