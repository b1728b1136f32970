"""How a page shows each class: its words, its lane and its colour."""

from collections.abc import Iterable, Sequence
from typing import Any

from tercet.vocabulary import UNKNOWN, is_absent
from tercet.wording import sentence, spoken

GREY = 9
"""The index of the last colour, which is also used for any class that has no verb."""


def action_classes(triplets: Iterable[tuple[str, ...]], parts: Sequence[str]) -> list[dict[str, Any]]:
    """Describe each triplet for a page. Its first part (instrument) sets its lane, and its second (verb) its colour.

    A class of only one part takes both from that part.
    """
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
    """Describe a class of a further output, such as a phase, for a page."""
    own = {"lane": output, "short": [spoken(name)], "colour": GREY, "further": True}
    return {
        "name": f"{output}/{name}",
        "parts": (output, name),
        "words": f"{output.capitalize()}: {spoken(name)}",
    } | own
