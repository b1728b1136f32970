"""What a model can be trusted for, in plain sentences."""

from collections.abc import Iterator, Mapping

from tercet.errors import listing
from tercet.evaluation.events import Agreement, Events

RELIABLE_PRECISION, RELIABLE_RECALL = 0.7, 0.8
_MISSED_RECALL = 0.5
_ENOUGH_S = 20
"""The fewest labelled seconds that a class needs to get a verdict."""


def verdict(events: Events, part: str) -> Iterator[str]:
    """Yield sentences on how far to trust the timeline. `part` is the vocabulary's first, usually the instrument."""
    shown = f"It shows {events.recall:.0%} of the time of the labelled actions"
    yield shown + (f", and {events.precision:.0%} of what it shows is right." if events.recall else ".")
    errors = [
        f"{words} by {seconds:.2g} s" if seconds < 10 else f"{words} by {seconds:.0f} s"
        for words, seconds in (("start", events.onset_error_s), ("length", events.duration_error_s))
        if seconds is not None
    ]
    usually = f", and is typically out in their {' and '.join(errors)}" if errors else ""
    yield f"It finds {events.found:,} of the {events.actions:,} actions{usually}."
    instruments, classes = _judged(events.per_instrument), _judged(events.per_class)
    if not instruments:
        yield f"No {part} is labelled for {_ENOUGH_S} s or more, which is too little to say what to trust."
        return
    if reliable := _reliable(instruments):
        yield f"Trust it to find these {part}s: {listing(reliable, 8)}."
    if instruments.keys() != classes.keys():
        reliable = _reliable(classes)
        yield f"Trust it to find these actions: {listing(reliable, 3)}." if reliable else "Check every action it names."
    if missed := [name for name, each in instruments.items() if each.recall < _MISSED_RECALL]:
        yield f"It misses most of the time of these {part}s, so a gap is no proof: {listing(missed, 6)}."


def _judged(classes: Mapping[str, Agreement]) -> dict[str, Agreement]:
    """Return the classes that are labelled for long enough to judge, with the commonest first."""
    ordered = sorted(classes.items(), key=lambda item: -item[1].true_s)
    return {name: each for name, each in ordered if each.true_s >= _ENOUGH_S}


def _reliable(classes: Mapping[str, Agreement]) -> list[str]:
    return [name for name, c in classes.items() if c.precision >= RELIABLE_PRECISION and c.recall >= RELIABLE_RECALL]
