"""Recognising a dataset's layout, and finding the videos in whatever a user gives as input."""

from collections.abc import Sequence
from pathlib import Path

from tercet.data import cholec, cholec80, cvat, esad, intervals, label_studio, voc
from tercet.data.dataset import Dataset
from tercet.errors import TercetError, listing
from tercet.files import PathLike, child, children
from tercet.media.sources import Source, VideoFile, by_name, sources_in
from tercet.media.video import require_rate

DEFAULT_FPS = 1.0


def layout(root: Path) -> str | None:
    """Which kind of dataset a folder is, if any."""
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
    return None


def load_dataset(data: PathLike | Dataset, fps: float | None = None) -> Dataset:
    """Read a dataset in any supported layout. `fps` is the rate at which timed labels are sampled."""
    if isinstance(data, Dataset):
        return data
    root = Path(data)
    require_rate(fps)
    if not root.is_dir():
        raise TercetError(f"{root}: {'is a file' if root.exists() else 'no such folder'}. Give the dataset's folder.")
    match layout(root):
        case "cholect50":
            return cholec.read_cholect50(root)
        case "cholect45":
            return cholec.read_cholect45(root)
        case "intervals":
            return intervals.read_intervals(root, fps or DEFAULT_FPS)
        case "label-studio":
            return label_studio.read_label_studio(root, fps or DEFAULT_FPS)
        case "esad":
            return esad.read_esad(root)
        case "cholec80":
            return cholec80.read_cholec80(root)
        case "voc":
            return voc.read_voc(root)
        case "cvat":
            return cvat.read_cvat(root, fps or DEFAULT_FPS)
    found = listing(path.name for path in children(root)) or "nothing"
    raise TercetError(
        f"{root}: not a dataset. Expected labels.csv or labels.xlsx, labels/*.json (CholecT50), triplet/*.txt "
        f"(CholecT45), label-studio.json, obj.names (ESAD), phase_annotations/ (Cholec80), Annotations/ beside "
        f"JPEGImages/ (Pascal VOC), or annotations/*.xml beside videos/ (CVAT); found {found}."
    )


def find_sources(inputs: Sequence[PathLike]) -> dict[str, Source]:
    """The videos in these inputs, by name. Each is a video file, a frame folder, a folder of either, or a dataset."""
    paths = {path.absolute(): path for path in map(Path, inputs)}
    return by_name([source for path in paths.values() for source in _sources_at(path)])


def _sources_at(path: Path) -> list[Source]:
    if path.is_file():
        return [VideoFile(path)]
    if not path.is_dir():
        raise TercetError(f"{path}: no such file or folder.")
    if layout(path) in ("esad", "voc"):  # Their videos' frames share folders.
        return [video.source for video in load_dataset(path).videos if video.source]
    folder = child(path, "videos", "data", "images") if layout(path) else path
    found = sources_in(folder) if folder else []
    if not found:
        raise TercetError(f"{path}: holds no video file and no numbered images, such as 000017.png.")
    return found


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
