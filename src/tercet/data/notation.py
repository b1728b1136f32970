"""The ways in which people write a time."""

import re
from collections.abc import Collection

from tercet.data.settings import Notation

_NUMBER = re.compile(r"(\d{1,12}([.,]\d*)?|[.,]\d+)(e[-+]?\d{1,2})?\s?s?", re.IGNORECASE)
_THREE_FIELDS = re.compile(r"(\d{1,6}):([0-5]?\d):([0-5]?\d(?:[.,]\d+)?)")
_TWO_FIELDS = re.compile(r"(\d{1,6}):([0-5]?\d)([.,]\d+)?")
_WITH_UNITS = re.compile(
    r"(?:(\d{1,6}) ?h ?)?(?:(\d{1,6}) ?m(?:in)? ?)?(?:(\d{1,6}(?:[.,]\d+)?) ?s(?:ec)?)?", re.IGNORECASE
)
_TIMECODE = re.compile(r"(\d{1,2})[:;]([0-5]\d)[:;]([0-5]\d)([:;])(\d{1,3})")
_HOURS_IN_A_DAY = 24


def _number(text: str | None) -> float:
    return float((text or "0").lower().rstrip(" s").replace(",", "."))


def is_time(text: str) -> bool:
    return any(pattern.fullmatch(text) for pattern in (_NUMBER, _THREE_FIELDS, _TWO_FIELDS, _TIMECODE))


def counts_frames(text: str, notation: Notation | None) -> bool:
    """Return whether a time counts frames, so that parsing it needs a frame rate."""
    return bool(_TIMECODE.fullmatch(text) or (notation == "frames" and _NUMBER.fullmatch(text)))


def fits_rate(text: str, rate: float | None) -> bool:
    return rate is not None and not ((match := _TIMECODE.fullmatch(text)) and int(match[5]) >= round(rate))


def is_unclear(text: str) -> bool:
    """Return whether a time could be either mm:ss or hh:mm. Excel writes a typed 25:10 as 25:10:00."""
    if match := _THREE_FIELDS.fullmatch(text):
        return int(match[1]) >= _HOURS_IN_A_DAY and not _number(match[3])
    match = _TWO_FIELDS.fullmatch(text)
    return match is not None and not match[3] and bool(int(match[1]) + int(match[2]))


def all_lack_seconds(texts: Collection[str]) -> bool:
    """Return whether every time is h:mm:00, as when mm:ss was typed into cells that Excel shows as h:mm:ss."""
    return all((match := _THREE_FIELDS.fullmatch(text)) and not _number(match[3]) for text in texts)


def parse_time(text: str, notation: Notation | None = None, rate: float | None = None) -> float:
    """Parse a time into seconds, or raise ValueError with the reason. `rate` is for a time that `counts_frames`."""
    if counts_frames(text, notation):
        if rate is None:
            raise ValueError(f"'{text}' counts frames, at a rate that is not known")
        return _timecode(match, rate) if (match := _TIMECODE.fullmatch(text)) else _number(text) / rate
    if notation == "mm.ss" and (match := re.fullmatch(r"(\d{1,6})(?:[.,]([0-5]\d?))?", text)):
        return 60 * int(match[1]) + int((match[2] or "").ljust(2, "0"))  # A spreadsheet saves 1.30 as 1.3.
    if _NUMBER.fullmatch(text) and notation != "mm.ss":
        return _number(text) / (1000 if notation == "milliseconds" else 1)
    if match := _THREE_FIELDS.fullmatch(text):
        typed = notation == "mm:ss:00" or (notation == "mm:ss" and is_unclear(text))
        return (3600 * int(match[1]) + 60 * int(match[2]) + _number(match[3])) / (60 if typed else 1)
    if match := _TWO_FIELDS.fullmatch(text):
        if is_unclear(text) and notation not in ("mm:ss", "mm:ss:00", "hh:mm"):
            raise ValueError(f"'{text}' could be minutes:seconds or hours:minutes. Write it as h:mm:ss, or in seconds")
        # Only seconds have a fraction.
        return (60 * int(match[1]) + int(match[2]) + _number(match[3])) * (
            60 if notation == "hh:mm" and not match[3] else 1
        )
    if text and (match := _WITH_UNITS.fullmatch(text)):
        return 3600 * _number(match[1]) + 60 * _number(match[2]) + _number(match[3])
    raise ValueError(f"expected a time in seconds or as h:mm:ss; found {repr(text[:40]) if text else 'an empty cell'}")


def _timecode(match: re.Match[str], rate: float) -> float:
    """Convert an SMPTE timecode, which counts a whole number of frames a second, to seconds.

    A semicolon marks drop-frame timecode, which skips some numbers to keep up with 29.97 fps.
    """
    minutes, seconds, frames, nominal = 60 * int(match[1]) + int(match[2]), int(match[3]), int(match[5]), round(rate)
    if not fits_rate(match[0], rate):
        raise ValueError(f"'{match[0]}' counts frames at another rate than {rate:g} a second")
    count = (60 * minutes + seconds) * nominal + frames
    if match[4] == ";" and nominal in (30, 60):
        return (count - nominal // 15 * (minutes - minutes // 10)) * 1.001 / nominal
    # A recorder's rate that is merely near a whole number, as a variable one is, gives no other clock.
    return count / nominal * (1.001 if abs(rate * 1.001 / nominal - 1) < 3e-4 else 1)


def precise_clock(seconds: float) -> str:
    """Format seconds so that `parse_time` reads them in one way only: normally h:mm:ss, with any milliseconds."""
    whole, milliseconds = divmod(round(1000 * seconds), 1000)
    text = f"{whole // 3600}:{whole // 60 % 60:02}:{whole % 60:02}" + f".{milliseconds:03}".rstrip("0").rstrip(".")
    return str(whole) if is_unclear(text) else text
