"""Recognising a dataset's layout, and reading it."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from tercet.data import boris, cholec, cholec80, cvat, elan, esad, intervals, label_studio, voc
from tercet.data.dataset import Dataset
from tercet.data.library import Library, read_library
from tercet.data.names import video_key
from tercet.data.operations import table_file
from tercet.data.problems import Problem
from tercet.errors import TercetError, listing
from tercet.files import PathLike, as_path, child, children
from tercet.media.video import require_rate
from tercet.tables import SUFFIXES

DEFAULT_FPS = 1.0
EXPECTED = (
    "labels.csv or labels.xlsx, labels/*.json (CholecT50), triplet/*.txt (CholecT45), label-studio.json, *.eaf (ELAN), "
    "boris.csv, obj.names (ESAD), phase_annotations/ (Cholec80), Annotations/ beside JPEGImages/ (Pascal VOC), or "
    "annotations/*.xml beside videos/ (CVAT)"
)
_OPTIONAL_FILES = {
    "span": "spans.csv",
    "vocab": "vocabulary.csv",
    "operation": "operations.csv",
    "dataset": "dataset.yaml",
}
_TEXT_SUFFIXES = (*SUFFIXES, ".txt", ".xls", ".ods", ".yaml", ".yml", "")
_READ = re.compile(r"(spans|vocabulary|operations)\.(csv|tsv|xlsx)|dataset\.ya?ml")


def layout(root: Path) -> str | None:
    """Return the name of a folder's dataset layout, or None if it is not a dataset."""
    if cholec.label_files(child(root, "labels"), ".json"):
        return "cholect50"
    if cholec.label_files(child(root, "triplet"), ".txt"):
        return "cholect45"
    if child(root, "labels.csv", "labels.tsv", "labels.xlsx"):
        return "intervals"
    if child(root, label_studio.EXPORT):
        return "label-studio"
    if esad.names_file(root):
        return "esad"
    if child(root, "phase_annotations", "tool_annotations"):
        return "cholec80"
    if voc.is_voc(root):
        return "voc"
    if child(root, "videos", "images") and cvat.exports(root):
        return "cvat"
    if child(root, "boris.csv", "boris.tsv", "boris.xlsx"):
        return "boris"
    if elan.files_in(root):
        return "elan"
    return None


def load_dataset(data: PathLike | Dataset, fps: float | None = None) -> Dataset:
    """Read a dataset in any supported layout. `fps` is the rate at which timed labels are sampled."""
    if isinstance(data, Dataset):
        return data
    root = as_path(data, "a dataset")
    require_rate(fps)
    if not root.is_dir():
        raise TercetError(f"{root}: {'is a file' if root.exists() else 'no such folder'}. Give the dataset's folder.")
    if (kind := layout(root)) is None:
        found = listing(path.name for path in children(root)) or "nothing"
        raise TercetError(f"{root}: not a dataset. Expected {EXPECTED}; found {found}.")
    library = Library() if kind in ("esad", "voc") else read_library(root, "data" if kind == "cholect45" else "videos")
    dataset = _read(root, kind, library, fps or DEFAULT_FPS)
    dataset.problems = [*library.problems, *_misnamed_files(root), *dataset.problems, *_name(dataset, library)]
    return dataset


def _read(root: Path, kind: str, library: Library, fps: float) -> Dataset:
    match kind:
        case "cholect50":
            return cholec.read_cholect50(root, library)
        case "cholect45":
            return cholec.read_cholect45(root, library)
        case "intervals":
            return intervals.read_intervals(root, table_file(root, "labels") or root, library, fps)
        case "boris":
            return boris.read_boris(root, table_file(root, "boris") or root, library, fps)
        case "label-studio":
            return label_studio.read_label_studio(root, library, fps)
        case "elan":
            return elan.read_elan(root, library, fps)
        case "cholec80":
            return cholec80.read_cholec80(root, library)
        case "cvat":
            return cvat.read_cvat(root, library, fps)
    return esad.read_esad(root) if kind == "esad" else voc.read_voc(root)


def _name(dataset: Dataset, library: Library) -> list[Problem]:
    """Give each video its source's name, patient and further columns, and return any problems with the patients."""
    problems = []
    for video in dataset.videos:
        if video.source and video_key(video.name) != video_key(video.source.name) and library.sources:
            video.name = video.source.name
        patient = library.patients.get(video.source.name) if video.source else None
        if patient and video.patient not in (None, patient):
            message = f"{video.name}: has one patient in operations.csv, and another in the labels. Make them agree."
            problems.append(Problem("error", message, kind="operations with two patients"))
        video.patient = patient or video.patient
        video.about |= library.about.get(video.source.name, {}) if video.source else {}
    unknown = [video.name for video in dataset.videos if not video.patient]
    if 0 < len(unknown) < len(dataset.videos):
        problems.append(Problem("warning", f"No patient is given for {listing(unknown)}; each counts as its own."))
    return problems


def _misnamed_files(root: Path) -> Iterator[Problem]:
    """Report optional files that are misnamed and so not read, such as `spans.csv.csv` where Windows hides suffixes."""
    names = [path.name for path in children(root) if path.is_file()]
    for word, expected in _OPTIONAL_FILES.items():
        alike = [name for name in names if word in name.lower() and Path(name).suffix.lower() in _TEXT_SUFFIXES]
        if alike and not any(_READ.fullmatch(name.lower()) for name in alike):
            # Without the spans, time that nobody labelled would pass for time in which nothing happens.
            is_spans = word == "span" and alike[0].lower().startswith(word)
            message = f"{root / alike[0]}: is not read. If it is meant to be, save it as {expected}."
            yield Problem("obstacle" if is_spans else "warning", message + " If not, rename it." * is_spans)


def require_outside(out: Path, inputs: Sequence[PathLike]) -> None:
    """Refuse to write into a dataset, or into a folder that is being read."""
    target = out.resolve()
    places = [place for each in inputs for place in (Path(each).resolve(), *Path(each).resolve().parents)]
    datasets = [place.parent for place in places if place.name.lower() in ("videos", "data") and layout(place.parent)]
    for folder in [Path(each).resolve() for each in inputs] + datasets:
        if folder == target or (target.is_relative_to(folder) and layout(folder)):
            raise TercetError(f"{out}: is within {folder}, and Tercet never writes into your data. Choose another.")
    if out.is_file():
        raise TercetError(f"{out}: is a file. Give a folder.")
