"""The exception for a user's mistake, and helpers that word its messages."""

import difflib
from collections.abc import Iterable


class TercetError(Exception):
    """Something the user can put right. The message says what was found, what was expected and what to do."""


def listing(items: Iterable[object], most: int = 8) -> str:
    """Join items for a message, cutting a long list short."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the nearest known word or, failing that, lists the choices."""
    choices = list(known)
    nearest = difflib.get_close_matches(word, choices, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {listing(choices, 20)}."
