"""How a page shows each class: its words, its lane and its colour."""

from collections.abc import Iterable, Sequence
from typing import Any

from tercet.vocabulary import UNKNOWN, is_absent
from tercet.wording import sentence, spoken

GREY = 9
"""The last colour, which is also that of whatever has no verb."""


def action_classes(triplets: Iterable[tuple[str, ...]], parts: Sequence[str]) -> list[dict[str, Any]]:
    """A lane is the first part (the instrument) and a colour the second (the verb), where there are so many."""
    colours: dict[str, int] = {}
    classes = []
    for triplet in triplets:
        said = [
            None if name == UNKNOWN or is_absent(part, name) else spoken(name)
            for part, name in zip(parts, triplet, strict=True)
        ]
        rest = said[1:] or said
        colour = GREY if rest[0] is None else colours.setdefault(rest[0], min(len(colours), GREY))
        short = [name for name in rest if name] or ["in view" if UNKNOWN in triplet else "idle"]
        own = {"lane": said[0] or "other", "short": short, "colour": colour, "verb": rest[0] or "idle, or not known"}
        classes.append({"name": "/".join(triplet), "parts": triplet, "words": sentence(triplet, parts)} | own)
    return classes


def further_class(output: str, name: str) -> dict[str, Any]:
    """Such as a phase."""
    own = {"lane": output, "short": [spoken(name)], "colour": GREY, "further": True}
    return {
        "name": f"{output}/{name}",
        "parts": (output, name),
        "words": f"{output.capitalize()}: {spoken(name)}",
    } | own
