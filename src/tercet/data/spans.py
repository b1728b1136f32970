"""Stretches of video, and tables of them as people write them."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tercet.data.library import Library
from tercet.data.notation import all_lack_seconds, counts_frames, fits_rate, is_unclear, parse_time
from tercet.data.problems import Problem
from tercet.data.settings import DatasetSettings, Notation, lines_to_add
from tercet.errors import TercetError
from tercet.media.video import MAX_HOURS
from tercet.tables import Columns, Row

PAST_THE_END_S = 1.0
"""How far a span may run past its video's end, since people round the end up to the next second."""
_ROUNDING_S = 1e-4
SPAN_COLUMNS = Columns(
    ("video", "start", "end"),
    {
        "video": (
            *("video_name", "video_id", "video_file", "videoid", "operation", "operation_id", "case", "case_id"),
            *("file", "filename", "file_name", "recording", "clip"),
        ),
        "start": (
            *("start_time", "starttime", "start_time_s", "start_sec", "t_start", "time_start"),
            *("begin", "begin_time", "from", "onset", "in", "time_in"),
        ),
        "end": (
            *("end_time", "endtime", "end_time_s", "end_sec", "t_end", "time_end"),
            *("stop", "stop_time", "to", "offset", "out", "time_out", "finish", "until"),
        ),
    },
)


@dataclass(frozen=True)
class Span:
    """A stretch of one video that includes its start and not its end."""

    video: str
    start: float
    end: float
    file: Path
    row: str

    @property
    def where(self) -> str:
        return f"{self.file}, {self.row}"

    def frames(self, fps: float) -> tuple[int, int]:
        """Return the ids of the first frame in the span and the first frame after it."""
        return -int((_ROUNDING_S - self.start) * fps // 1), -int((_ROUNDING_S - self.end) * fps // 1)

    def runs_past(self, length: float) -> bool:
        return self.end > length + PAST_THE_END_S or (self.start >= length and self.end > self.start)


Spanned = list[tuple[Span, dict[str, str]]]


def spans_of_rows(
    path: Path,
    rows: Sequence[Row],
    problems: list[Problem],
    notation: Notation | None = None,
    rates: dict[str, float | None] | None = None,
) -> Spanned:
    """Return each valid row of a table of video, start and end as a span with its cells. Others go to `problems`."""
    cells = [row[key] for _, row in rows for key in ("start", "end")]
    grouped = {cell for cell in cells if re.fullmatch(r"[1-9]\d?,\d{3}", cell)}
    # "1,250" has a decimal comma only if some other cell shows that the table uses them.
    decimal_commas = any(re.search(r"(^0|\d{3}|:\d+),\d+$|,(\d{1,2}|\d{4,})$", cell[:40]) for cell in cells)
    spans = []
    for place, row in rows:
        kind = "rows with no video"
        try:
            if not row["video"]:
                raise ValueError("names no video")
            kind, rate = "times that cannot be read", (rates or {}).get(row["video"])
            if not decimal_commas and (unclear := {row["start"], row["end"]} & grouped):
                raise ValueError(f"'{min(unclear)}' could have a decimal comma or a thousands separator. Use a point")
            start, end = (parse_time(row[key], notation, rate) for key in ("start", "end"))
            if end > MAX_HOURS * 3600:
                raise ValueError(f"ends at {row['end']}, past the limit of {MAX_HOURS} hours. Is that in seconds?")
            kind = "reversed rows"
            if end < start:
                raise ValueError(f"is reversed: it ends at {row['end']}, before its start at {row['start']}")
            spans.append((Span(row["video"], start, end, path, place), row))
        except ValueError as error:
            problems.append(Problem("error", f"{path}, {place}: {error}.", kind=kind))
    return spans


def fitted_spans(
    path: Path, rows: Sequence[Row], problems: list[Problem], library: Library, settings: DatasetSettings
) -> Spanned:
    """Parse a dataset's rows into spans, using its videos' lengths and frame rates to settle ambiguous times."""

    @cache
    def length(video: str) -> float:
        with suppress(TercetError):  # What is wrong with the video is said elsewhere.
            if (meant := library.find(video)) and meant.source.has_clock:
                start, end = meant.extent(1)
                return end - start
        return math.inf

    def misfits(notation: Notation | None) -> int:
        spans = spans_of_rows(path, rows, [], notation, rates)
        return len(rows) - sum(not span.runs_past(length(span.video)) for span, _ in spans)

    cells, notation = {row[key] for _, row in rows for key in ("start", "end")}, settings.times
    rates = _rates(path, rows, problems, library, settings)
    if notation is None and (unclear := sorted(filter(is_unclear, cells))):
        minutes, hours = misfits("mm:ss"), misfits("hh:mm")
        notation = "mm:ss" if minutes <= hours else "hh:mm"
        if hours == minutes < len(rows):
            message = (
                f"{path}: '{unclear[0]}' could be minutes:seconds or hours:minutes, and the videos do not tell which. "
                f"For the first (or else write hh:mm), {lines_to_add(times='mm:ss')}"
            )
            problems.append(Problem("error", message))
        elif hours != minutes:
            message = f"{path}: times such as '{unclear[0]}' are read as {notation}, since no other reading fits."
            problems.append(Problem("warning", message))
    elif notation is None and (wrong := misfits(None)):
        numbers = all(cell.isdecimal() for cell in cells)
        others: list[Notation] = ["mm:ss:00"] if all_lack_seconds(cells) else ["milliseconds"] * numbers
        for other in (other for other in others if wrong > len(rows) / 2 and not misfits(other)):
            message = f"{path}: most of its times do not fit. If they are in {other}, {lines_to_add(times=other)}"
            problems.append(Problem("error", message + "\n  If they count frames, write `times: frames`." * numbers))
    return spans_of_rows(path, rows, problems, notation, rates)


def _rates(
    path: Path, rows: Sequence[Row], problems: list[Problem], library: Library, settings: DatasetSettings
) -> dict[str, float | None]:
    """Return the frame rate for each video whose times count frames, or None where it is not known."""
    counting = [row for _, row in rows if any(counts_frames(row[key], settings.times) for key in ("start", "end"))]
    rates: dict[str, float | None] = dict.fromkeys((row["video"] for row in counting), settings.frame_rate)
    if settings.frame_rate or not counting:
        return rates
    for video in rates:
        with suppress(TercetError):
            rates[video] = (
                meant.source.own_rate(1) if (meant := library.find(video)) and meant.source.has_clock else None
            )
    if all(fits_rate(row[key], rates[row["video"]]) for row in counting for key in ("start", "end")):
        problems.append(Problem("warning", f"{path}: its times count frames, and are read at each video's own rate."))
    else:
        message = f"{path}: its times count frames. To say how many make a second, {lines_to_add(frame_rate='RATE')}"
        problems.append(Problem("error", message))
    return rates
