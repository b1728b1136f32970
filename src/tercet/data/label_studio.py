"""Label Studio's JSON export of video timelines."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from tercet.data.actions import Mark, actions_of_marks
from tercet.data.dataset import Dataset
from tercet.data.library import Library
from tercet.data.problems import Problem
from tercet.data.settings import read_settings
from tercet.data.spans import Span
from tercet.data.timed import timed_dataset
from tercet.errors import TercetError
from tercet.files import child, read_json, read_yaml
from tercet.media.video import MAX_FPS, MAX_HOURS, VIDEO_SUFFIXES

EXPORT = "label-studio.json"
SETTINGS = "label-studio.yaml"


def _rate(value: Any) -> float | None:
    text = str(value).replace(",", ".") if isinstance(value, str | int | float) else ""
    return float(text) if re.fullmatch(r"\d{1,3}(\.\d+)?", text) and 0 < float(text) <= MAX_FPS else None


def _frame_rate(root: Path) -> float | str:
    """Return the configured frame rate: a number, or the key in each task's data that holds it."""
    path = child(root, SETTINGS)
    settings = read_yaml(path, as_text=True) if path else None
    given = {key.lower().replace("_", ""): each for key, each in settings.items()} if isinstance(settings, dict) else {}
    if isinstance(value := given.get("framerate"), str) and value.startswith("$"):
        return value[1:]
    if (rate := _rate(value)) is None:
        raise TercetError(
            f"{root / SETTINGS}: expected the line `frameRate: RATE`. Label Studio counts frames at the frameRate of "
            "the <Video> tag in its labelling config, which need not be the video's and is not in the export. Copy it "
            "from there as it stands, be it a number or a variable such as $fps. If the tag has none, see the manual."
        )
    return rate


def read_label_studio(root: Path, library: Library, fps: float) -> Dataset:
    path, rate, settings = child(root, EXPORT), _frame_rate(root), read_settings(root)
    assert path is not None
    problems: list[Problem] = []
    try:
        tasks = enumerate(read_json(path), 1)
        marks = [mark for number, task in tasks for mark in _marks(path, number, task, library, rate, problems)]
    except (KeyError, TypeError, AttributeError, ValueError, OverflowError):
        raise TercetError(
            f"{path}: expected a list of tasks with `data` and `annotations`. Export it as JSON, not JSON-MIN."
        ) from None
    return timed_dataset(
        root, "Label Studio", actions_of_marks(marks, settings, problems), problems, library, settings, fps
    )


def _file_in(address: str) -> str:
    """Return the file that an address refers to, keeping its folders where those are the user's own."""
    if local := re.search(r"[?&]d=([^&]+)", address):
        return unquote(local[1])
    path = unquote(address.split("?")[0])
    return path.rsplit("/", 1)[-1] if "/upload/" in path else path


def _video_name(data: dict[str, Any], library: Library) -> str | None:
    """Return a task's video name, from whichever key holds its address, without an upload's 8-hex-digit prefix."""
    files = {key: _file_in(value) for key, value in data.items() if isinstance(value, str)}
    videos = {file for file in files.values() if Path(file).suffix.lower() in VIDEO_SUFFIXES}
    name = files.get("video") or (videos.pop() if len(videos) == 1 else None)
    return name if name is None or library.find(name) else re.sub(r"^[0-9a-f]{8}-", "", name)


def _marks(
    path: Path, number: int, task: Any, library: Library, given_rate: float | str, problems: list[Problem]
) -> Iterator[Mark]:
    video, row = _video_name(task["data"], library), f"task {task.get('id', number)}"
    rate = _rate(task["data"].get(given_rate)) if isinstance(given_rate, str) else given_rate
    annotations = [each for each in task["annotations"] if not each.get("was_cancelled")]
    annotations = [each for each in annotations if each.get("ground_truth")] or annotations

    def fault(words: str) -> None:
        problems.append(Problem("error", f"{path}, {row}: {words}.", kind="faults in the tasks"))

    if not annotations:
        return
    if video is None or rate is None:
        fault(f"expected its data to hold {'one video' if rate else f'a frame rate as {given_rate!r}'}")
        return
    if len(annotations) > 1:
        fault(f"has {len(annotations)} annotations. Keep one, or mark one as the ground truth")
    for result in (each for each in annotations[0]["result"] if each["type"].lower() == "timelinelabels"):
        for each in result["value"]["ranges"]:
            # Frames count from 1, and a range includes its end.
            span = Span(video, (each["start"] - 1) / rate, each["end"] / rate, path, row)
            if 0 <= span.start < span.end <= MAX_HOURS * 3600:
                labels = result["value"].get("timelinelabels") or [""]
                yield from (Mark(span, str(result.get("from_name", "")), label.strip()) for label in labels)
            else:
                fault(f"has a range from {each['start']} to {each['end']}")
