"""Label Studio's JSON export of video timelines."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from tercet.data.dataset import Dataset, Problem
from tercet.data.names import video_key
from tercet.data.spans import Span
from tercet.data.timeline import Action, parts_of, timed_dataset
from tercet.errors import TercetError, listing
from tercet.files import child, read_json, read_yaml
from tercet.media.sources import sources_in
from tercet.media.video import MAX_HOURS
from tercet.vocabulary import PARTS

EXPORT = "label-studio.json"
SETTINGS = "label-studio.yaml"


def _frame_rate(root: Path) -> float:
    path = child(root, SETTINGS)
    settings = read_yaml(path) if path else None
    rate = settings.get("frameRate", settings.get("frame_rate")) if isinstance(settings, dict) else None
    if not isinstance(rate, int | float) or not rate > 0:
        raise TercetError(
            f"{root / SETTINGS}: expected a line such as `frameRate: 24`. Label Studio counts frames at its labelling "
            "config's frameRate (24 unless set), which need not be the video's and is not in the export."
        )
    return float(rate)


def read_label_studio(root: Path, fps: float) -> Dataset:
    path, rate = child(root, EXPORT), _frame_rate(root)
    assert path is not None
    media = child(root, "videos")
    videos = {video_key(source.name) for source in sources_in(media)} if media else set()
    problems: list[Problem] = []
    try:
        ranges = [
            each
            for number, task in enumerate(read_json(path), 1)
            for each in _ranges(path, number, task, videos, rate, problems)
        ]
    except (KeyError, TypeError, AttributeError, ValueError):
        raise TercetError(
            f"{path}: expected a list of tasks with `data.video` and `annotations`. Export it as JSON, not JSON-MIN."
        ) from None
    sizes = {len(re.split("[/,]", name)): name for _, name in ranges}
    if len(sizes) > 1 or max(sizes, default=0) > len(PARTS):
        raise TercetError(
            f"{path}: expected every label as instrument/verb/target, as verb/target, or as one word; "
            f"found {listing(sizes.values())}."
        )
    parts = {1: ("verb",), 2: PARTS[1:], 3: PARTS}[max(sizes, default=1)]
    actions = [Action(span, parts_of(dict(zip(parts, re.split("[/,]", name), strict=True)))) for span, name in ranges]
    return timed_dataset(root, "Label Studio", actions, problems, fps)


def _video_name(address: str, videos: set[str]) -> str:
    """The file's name, without the 8 hex digits that Label Studio puts before an upload's."""
    local = re.search(r"[?&]d=([^&]+)", address)
    name = unquote(local[1] if local else address.split("?")[0]).replace("\\", "/").rsplit("/", 1)[-1]
    return name if video_key(name) in videos else re.sub(r"^[0-9a-f]{8}-", "", name)


def _ranges(
    path: Path, number: int, task: Any, videos: set[str], rate: float, problems: list[Problem]
) -> Iterator[tuple[Span, str]]:
    video, row = _video_name(task["data"]["video"], videos), f"task {task.get('id', number)}"
    annotations = [each for each in task["annotations"] if not each.get("was_cancelled")]
    annotations = [each for each in annotations if each.get("ground_truth")] or annotations
    if len(annotations) > 1:
        message = f"{path}, {row}: has {len(annotations)} annotations. Keep one, or mark one as the ground truth."
        problems.append(Problem("error", message))
    for result in annotations[0]["result"] if annotations else []:
        if result["type"].lower() == "timelinelabels":
            for each in result["value"]["ranges"]:
                # Frames count from 1, and a range includes its end.
                span = Span(video, (each["start"] - 1) / rate, each["end"] / rate, path, row)
                if 0 <= span.start < span.end <= MAX_HOURS * 3600:
                    yield from ((span, name) for name in result["value"]["timelinelabels"])
                else:
                    problems.append(
                        Problem("error", f"{span.where}: has a range from {each['start']} to {each['end']}.")
                    )
