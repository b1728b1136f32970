"""A short account of one operation, in plain sentences."""

from tercet.tallies.tally import IDLE, OBSERVED, Tally
from tercet.vocabulary import UNKNOWN, is_absent
from tercet.wording import length, moment, sentence, series, spoken

_MOST_NAMED = 3
_LANDMARKS = "clip", "cut", "staple", "divide", "ligate", "suture", "pack"
"""The verbs of brief actions that surgeons look for first."""


def account(tally: Tally) -> list[str]:
    observed, sentences = tally.figures[OBSERVED].seconds, []
    doing = {
        subject: figure
        for subject, figure in tally.of("action").items()
        if not any(
            name == UNKNOWN or is_absent(part, name) for part, name in zip(tally.parts, subject.parts, strict=True)
        )
    }
    if instruments := list(tally.of("instrument").items())[:_MOST_NAMED]:
        shares = [f"the {spoken(each.name)} ({figure.seconds / observed:.0%})" for each, figure in instruments]
        sentences.append(f"In the {length(observed)} that it saw, these are most in view: {series(shares)}.")
    for subject, figure in list(doing.items())[:2]:
        sentences.append(f"{sentence(subject.parts, tally.parts)} for {length(figure.seconds)}.")
    firsts: dict[str, str] = {}
    for subject, figure in sorted(tally.of("action").items(), key=lambda item: item[1].first or 0):
        if (verb := dict(zip(tally.parts, subject.parts, strict=True)).get("verb")) in _LANDMARKS:
            firsts.setdefault(
                str(verb), f"{sentence(subject.parts, tally.parts)}, first at {moment(figure.first or 0)}."
            )
    sentences += list(firsts.values())[:_MOST_NAMED]
    if not tally.of("action"):
        return [f"No action was found in its {length(observed)}."]
    idle = tally.figures[IDLE].seconds
    return sentences + [f"Nothing is found for {length(idle)}."] * (idle >= 0.05 * observed)
