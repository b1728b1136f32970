"""Stretches of video, and tables of them as people write them."""

import re
from dataclasses import dataclass
from pathlib import Path

from tercet.data.dataset import Problem
from tercet.media.video import MAX_HOURS
from tercet.tables import read_table

_ROUNDING_S = 1e-4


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
        """The first frame in it, and the first after it."""
        return -int((_ROUNDING_S - self.start) * fps // 1), -int((_ROUNDING_S - self.end) * fps // 1)


def parse_time(text: str) -> float:
    """Seconds, or h:mm:ss.f. Raises ValueError with the reason."""
    if re.fullmatch(r"(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?\s?s?", text, re.IGNORECASE):
        return float(text.lower().rstrip(" s").replace(",", "."))
    if match := re.fullmatch(r"(\d+):([0-5]?\d):([0-5]?\d(?:[.,]\d+)?)", text):
        return 3600 * int(match[1]) + 60 * int(match[2]) + float(match[3].replace(",", "."))
    if re.fullmatch(r"\d+:\d+[.,]\d+", text):  # Only seconds have a fraction, so this is mm:ss.f.
        minutes, seconds = text.split(":")
        return 60 * int(minutes) + float(seconds.replace(",", "."))
    if re.fullmatch(r"\d+:\d+", text):
        raise ValueError(f"'{text}' could be minutes:seconds or hours:minutes. Write it as h:mm:ss, or in seconds")
    raise ValueError(f"expected a time in seconds or as h:mm:ss; found {repr(text) if text else 'an empty cell'}")


def precise_clock(seconds: float) -> str:
    """h:mm:ss, and any milliseconds, which `parse_time` reads in one way only."""
    whole, milliseconds = divmod(round(1000 * seconds), 1000)
    return f"{whole // 3600}:{whole // 60 % 60:02}:{whole % 60:02}" + f".{milliseconds:03}".rstrip("0").rstrip(".")


def read_spans(path: Path, problems: list[Problem], *, strict: bool = False) -> list[tuple[Span, dict[str, str]]]:
    """Each sound row of a table of video, start and end, with its cells. Unsound rows go to `problems`."""
    rows = read_table(path, ("video", "start", "end"), strict=strict)
    cells = [row[key] for _, row in rows for key in ("start", "end")]
    grouped = {cell for cell in cells if re.fullmatch(r"[1-9]\d?,\d{3}", cell)}
    # "1,250" has a decimal comma only if some other cell shows that the table uses them.
    decimal_commas = any(re.search(r"(^0|\d{3}|:\d+),\d+$|,(\d{1,2}|\d{4,})$", cell) for cell in cells)
    spans = []
    for number, row in rows:
        try:
            if not row["video"]:
                raise ValueError("names no video")
            if not decimal_commas and (unclear := {row["start"], row["end"]} & grouped):
                raise ValueError(f"'{min(unclear)}' could have a decimal comma or a thousands separator. Use a point")
            span = Span(row["video"], parse_time(row["start"]), parse_time(row["end"]), path, f"row {number}")
            if span.end < span.start:
                raise ValueError(f"is reversed: it ends at {row['end']}, before its start at {row['start']}")
            if span.end > MAX_HOURS * 3600:
                raise ValueError(f"ends at {row['end']}, past the limit of {MAX_HOURS} hours. Is that in seconds?")
            spans.append((span, row))
        except ValueError as error:
            problems.append(Problem("error", f"{path}, row {number}: {error}."))
    return spans
