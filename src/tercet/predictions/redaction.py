"""What must not be shown: the spans that a user excludes, and footage from outside the body."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from tercet.console import clock, say
from tercet.data.names import video_key
from tercet.data.problems import Problem
from tercet.data.spans import SPAN_COLUMNS, Span, spans_of_rows
from tercet.errors import TercetError, counted, listing
from tercet.files import PathLike
from tercet.media.times import Spans, merged, overlaps, without
from tercet.tables import read_table

_SHORTEST_S = 1.0


@dataclass(frozen=True)
class Hidden:
    """The spans of one video in which neither pictures nor actions are shown."""

    excluded: Spans = ()
    outside: Spans = ()

    @property
    def spans(self) -> Spans:
        return merged([*self.excluded, *self.outside])

    def rows(self) -> list[tuple[float, float, str]]:
        """Return each span's start, end and reason, in order."""
        reasons = {"excluded": self.excluded, "outside the body": self.outside}
        return sorted((start, end, reason) for reason, spans in reasons.items() for start, end in spans)

    def announce(self, video: str) -> None:
        for spans, reason, most in ((self.excluded, "as excluded", None), (self.outside, "as outside the body", 8)):
            if spans:
                times = listing((f"{clock(start)} to {clock(end)}" for start, end in spans), most or len(spans))
                say(f"{video}: hidden {reason}: {times}.")


class Redaction:
    """A user's decisions on what to hide. `exclude` and `show` are tables of video, start and end."""

    def __init__(self, exclude: PathLike | None = None, show: PathLike | None = None, hide_outside: bool = True):
        self.hide_outside = hide_outside
        self._exclude, self._show = _read(exclude), _read(show)

    @property
    def videos(self) -> list[str]:
        """The videos that the two tables name."""
        return [span.video for span, _ in self._exclude + self._show]

    def require_effect(
        self, pictured: Callable[[str], Spans | None], videos: Collection[str], others: Iterable[str] = ()
    ) -> None:
        """Refuse any row that is probably a slip, since it would leave in view what was meant to be hidden.

        `pictured` gives the time that the video of a name has pictures for, or None if it is not among `videos`. A
        table may also have rows for `others`, which are known and not at hand.
        """
        elsewhere, faults = {video_key(name) for name in others}, []
        for table in (self._exclude, self._show):
            unused = []
            for span, cells in table:
                if (time := pictured(span.video)) is not None:
                    faults += [f"{span.where}: {fault}" for fault in _faults(span, cells, time)][:1]
                elif video_key(span.video) in elsewhere:
                    unused.append(span)
                else:
                    faults.append(f"{span.where}: no video '{span.video}'. There are: {listing(videos)}.")
            if unused and len(unused) == len(table):
                faults.append(f"{unused[0].file}: has no row for {listing(videos)}, so it would change nothing.")
            elif unused:
                names = listing(dict.fromkeys(span.video for span in unused))
                say(f"{unused[0].file}: {counted(len(unused), 'row')} not used, for videos that are not here: {names}.")
        if faults:
            raise TercetError("\n".join(faults))

    def spans(self, names: Iterable[str]) -> tuple[Spans, Spans]:
        """Return the spans to exclude, and those to show even if judged outside, for a video of any of these names."""
        keys = {video_key(name) for name in names}
        excluded, shown = (
            [(span.start, span.end) for span, _ in table if video_key(span.video) in keys]
            for table in (self._exclude, self._show)
        )
        return excluded, shown if self.hide_outside else [(0.0, math.inf)]

    def hidden(self, names: Iterable[str], outside: Spans, length: float) -> Hidden:
        """Return what to hide of a video of this length, given the spans that were found to be `outside` the body."""
        (excluded, shown), past_the_end = self.spans(names), [(length, math.inf)]
        return Hidden(without(excluded, past_the_end), without(outside, [*shown, *past_the_end]))


def _read(table: PathLike | None) -> list[tuple[Span, dict[str, str]]]:
    problems: list[Problem] = []
    rows = spans_of_rows(Path(table), read_table(Path(table), SPAN_COLUMNS, strict=True), problems) if table else []
    if problems:
        raise TercetError("\n".join(problem.message for problem in problems))
    if table and not rows:
        raise TercetError(f"{table}: has no rows under its header. Add a video, a start and an end.")
    return rows


def _faults(span: Span, cells: dict[str, str], pictured: Spans) -> Iterator[str]:
    written, length = f"{cells['start']} to {cells['end']}", pictured[-1][1]
    if not overlaps(span.start, span.end, pictured) and span.start < span.end:
        where = f"ends at {clock(length)}" if span.start >= length else "has no frames there"
        yield f"runs from {clock(span.start)} to {clock(span.end)}, but {span.video} {where}. Write times as h:mm:ss."
    if _could_be_minutes(cells["start"], cells["end"], length):
        yield f"{written} could be seconds, or minutes and seconds. Write it as h:mm:ss, such as 0:00:30."
    if span.end - span.start < _SHORTEST_S - 1e-6:
        yield f"{written} is under {_SHORTEST_S:g} s long. Give a longer span, as h:mm:ss or in seconds."


def _could_be_minutes(start: str, end: str, length: float) -> bool:
    """Return whether times such as 1.30, which a spreadsheet saves as 1.3, fit the video as minutes and seconds too."""
    first, last = (re.fullmatch(r"(\d*)(?:[.,]([0-5]\d?))?", cell) for cell in (start, end))
    if not first or not last or not int(first[2] or 0) + int(last[2] or 0):
        return False
    return 60 * int(first[1] or 0) + int((first[2] or "").ljust(2, "0")) < length
