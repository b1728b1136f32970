"""Actions and times in the words that a surgeon would use."""

from collections.abc import Sequence

from tercet.vocabulary import UNKNOWN, is_absent

_PLURALS = ("scissors", "forceps", "shears", "tweezers")


def spoken(name: str) -> str:
    words = " ".join(name.replace("_", " ").replace("-", " ").split())
    return words.replace("carlot triangle", "Calot's triangle")  # CholecT50's files misspell it.


def _does(verb: str, plural: bool) -> str:
    first, space, rest = verb.partition(" ")
    if first.endswith("ing") and len(first) > 5:
        return f"{'are' if plural else 'is'} {verb}"
    if plural or not (first.isascii() and first.isalpha()) or (first.endswith("s") and not first.endswith("ss")):
        return verb
    if first.endswith("y") and first[-2:-1] not in "aeiou":
        return f"{first[:-1]}ies{space}{rest}"
    return f"{first}{'es' if first.endswith(('ss', 'sh', 'ch', 'x', 'z', 'o')) else 's'}{space}{rest}"


def sentence(triplet: Sequence[str], parts: Sequence[str]) -> str:
    """Describe a triplet in a sentence with no full stop, such as "The hook dissects the gallbladder"."""
    given = dict(zip(parts, triplet, strict=False))
    said = {part: spoken(name) for part, name in given.items() if name != UNKNOWN and not is_absent(part, name)}
    instrument, verb, target = (said.get(part) for part in ("instrument", "verb", "target"))
    thing = f" the {target}" if target else " something" * (given.get("target") == UNKNOWN)
    if instrument is None:
        words = verb + thing if verb else f"something is done to{thing}" if target else "something unnamed"
        return words[:1].upper() + words[1:]
    plural = instrument.endswith(_PLURALS)
    if verb:
        return f"The {instrument} {_does(verb, plural)}{thing}"
    idle = "verb" in given and given["verb"] != UNKNOWN
    return f"The {instrument} {'are' if plural else 'is'} " + (
        f"at{thing}" if target else "idle" if idle else "in view"
    )


def moment(seconds: float) -> str:
    """Format a time as a video player does: m:ss or h:mm:ss, rounded down."""
    minutes, rest = divmod(int(seconds + 1e-3), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"


def length(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h" + f" {minutes % 60} min" * bool(minutes % 60)
    return f"{minutes} min" + f" {rest} s" * bool(rest) if minutes else f"{rest} s"


def series(items: Sequence[str]) -> str:
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else "".join(items)
