"""Which videos train, validate and test: official splits, split files, and k folds of any dataset."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tercet.data.dataset import Dataset, Video
from tercet.data.names import video_key
from tercet.data.official import SPLITS
from tercet.errors import TercetError, listing, suggestion
from tercet.files import PathLike, digest, read_yaml

VALIDATION_SHARE = 0.15
MIN_VIDEOS_TO_SELECT = 5
_ROLES = ("train", "validation", "test")
_ROLE_SYNONYMS = {"training": "train", "val": "validation", "valid": "validation"}


@dataclass(frozen=True)
class Fold:
    train: tuple[Video, ...]
    validation: tuple[Video, ...] = ()
    test: tuple[Video, ...] = ()

    def names(self) -> dict[str, list[str]]:
        return {role: [video.name for video in getattr(self, role)] for role in _ROLES}


def by_patient(videos: Sequence[Video]) -> list[list[Video]]:
    """Group videos by patient, in an order that looks random but depends only on names."""
    groups = defaultdict(list)
    for video in videos:
        groups[f"patient {video.patient}" if video.patient else f"video {video.name}"].append(video)
    return [groups[key] for key in sorted(groups, key=digest)]


def hold_out(videos: Sequence[Video], test: Sequence[Video] = ()) -> Fold:
    """Set 15% of the videos aside for validation, or none where there are under five."""
    validation: list[Video] = []
    if len(videos) >= MIN_VIDEOS_TO_SELECT:
        # Small groups first, so that one patient with most of the videos stays in training.
        for group in sorted(by_patient(videos), key=len)[:-1]:
            if len(validation) < round(VALIDATION_SHARE * len(videos)):
                validation += group
    return Fold(tuple(video for video in videos if video not in validation), tuple(validation), tuple(test))


def k_folds(videos: Sequence[Video], count: int | None) -> list[Fold]:
    """Make folds of nearly equal size, keeping each patient's videos together. With no count, leave one out."""
    groups = by_patient(videos) if count else sorted(by_patient(videos), key=lambda group: group[0].name)
    count = len(groups) if count is None else count
    if not 2 <= count <= len(groups):
        raise TercetError(f"Cannot make {count} folds from {len(groups)} videos or patients; it takes 2 or more.")
    tests: list[list[Video]] = [[] for _ in range(count)]
    for group in sorted(groups, key=len, reverse=True) if count < len(groups) else groups:
        min(tests, key=len).extend(group)
    return [hold_out([video for video in videos if video not in test], test) for test in tests]


def make_folds(dataset: Dataset, split: PathLike) -> list[Fold]:
    """Return the folds of an official split, of `K-fold`, of `leave-one-out`, or of a split file."""
    name = str(split).lower()
    if match := re.fullmatch(r"(\d+)-fold", name):
        return k_folds(dataset.videos, int(match[1]))
    if name == "leave-one-out":
        return k_folds(dataset.videos, None)
    if name in SPLITS:
        known = {video.official_id: video for video in dataset.videos if video.official_id}
        listed = [list(roles) for roles in SPLITS[name]]
    elif Path(split).is_file():
        known = {video_key(video.name): video for video in dataset.videos}
        listed = [[[video_key(each) for each in names] for names in roles] for roles in _read_split(Path(split))]
    else:
        choices = [*SPLITS, "5-fold", "leave-one-out"]
        raise TercetError(f"'{split}' is neither a split's name nor a file. {suggestion(name, choices)}")
    if absent := sorted({key for roles in listed for keys in roles for key in keys} - set(known)):
        raise TercetError(
            f"The split {split} names {len(absent)} videos that {dataset.root} has no labels for: {listing(absent)}. "
            "Add them, or use a split file or `--split 5-fold`."
        )
    folds = [Fold(*(tuple(known[key] for key in dict.fromkeys(keys)) for keys in roles)) for roles in listed]
    for number, fold in enumerate(folds, start=1):
        _require_apart(f"{split}, fold {number}", fold)
    return folds


def _read_split(path: Path) -> list[list[list[str]]]:
    content = read_yaml(path, as_text=True)
    if isinstance(content, dict) and [key.lower() for key in content] == ["folds"]:
        content = next(iter(content.values()))
    folds = []
    for fold in content if isinstance(content, list) and content else [content]:
        if not isinstance(fold, dict):
            raise TercetError(f"{path}: expected YAML or JSON with lists named train, validation and test.")
        roles = {_ROLE_SYNONYMS.get(key.lower(), key.lower()): names or [] for key, names in fold.items()}
        for role, names in roles.items():
            if role not in _ROLES:
                raise TercetError(f"{path}: unknown key '{role}'. {suggestion(role, _ROLES)}")
            if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
                raise TercetError(f"{path}: expected a list of video names under '{role}', such as [case1, case2].")
        if not roles.get("train"):
            raise TercetError(f"{path}: every fold needs videos under 'train'.")
        folds.append([roles.get(role, []) for role in _ROLES])
    return folds


def _require_apart(where: str, fold: Fold) -> None:
    sides: dict[str, str] = {}
    for role in _ROLES:
        for video in getattr(fold, role):
            for who in [f"video {video.name}"] + ([f"patient {video.patient}"] if video.patient else []):
                if sides.setdefault(who, role) != role:
                    raise TercetError(f"{where}: {who} is in both {sides[who]} and {role}. Keep it on one side.")
