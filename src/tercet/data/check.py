"""What a dataset holds, and everything that is wrong with it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from tercet.console import progress
from tercet.data.dataset import Dataset, Problem, Video, class_counts, refuse
from tercet.data.load import load_dataset
from tercet.errors import TercetError
from tercet.files import PathLike
from tercet.media.identity import Identity
from tercet.media.survey import identify


@dataclass(frozen=True)
class Checked:
    dataset: Dataset
    problems: list[Problem]

    @property
    def ok(self) -> bool:
        return all(problem.level == "warning" for problem in self.problems)

    def require_usable(self) -> None:
        """As a further dataset, which needs neither pictures nor actions."""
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
                    "source": str(video.source.path) if video.source else None,
                }
                for video in data.videos
            ],
            "classes": dict(zip(data.vocabulary.names, counts, strict=True)),
            "phases": list(data.phases),
            "problems": [asdict(problem) for problem in self.problems],
        }


def check(data: PathLike | Dataset, *, fps: float | None = None) -> Checked:
    """Read a dataset and collect all its problems at once."""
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


def _frame_problems(video: Video, fps: float) -> list[Problem]:
    source = video.source
    if source is None:
        return [Problem("obstacle", f"{video.name}: has labels but no frames. Add them, or remove its labels.")]
    faults = [Problem("obstacle", message) for message in source.faults(video.frames, fps)]
    return faults + [Problem("warning", message) for message in source.unused(video.frames)]


def copies(videos: Sequence[Video], fps: float) -> list[Problem]:
    """One operation under two names could land on both sides of a split, or count twice in a score."""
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
