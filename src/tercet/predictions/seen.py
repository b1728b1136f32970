"""Whether a model has seen an operation or its patient. A model's card names neither: it holds marks of them."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache

from tercet.data.dataset import Video
from tercet.files import digest
from tercet.media.identity import PREFIX, Identity
from tercet.media.survey import identify
from tercet.predictions.card import Card

_PATIENT = "patient:"


def marks_of(video: Video, fps: float) -> list[str]:
    """Return a labelled video's official id, fingerprint and identity, as far as it has them."""
    identity = identify(video.source, fps) if video.source else None
    return video.ids + ([str(identity)] if identity else [])


@cache
def _patient_mark(patient: str, salt: str) -> str:
    """Hash a patient's id, slowly and with a salt, since patients' numbers are few enough to try one by one."""
    return f"{_PATIENT}{salt}:{hashlib.scrypt(patient.encode(), salt=salt.encode(), n=2**14, r=8, p=1, dklen=8).hex()}"


def card_marks(videos: Sequence[Video], fps: float, inherited: Iterable[str]) -> list[str]:
    """Return a card's marks for these videos and their patients, with those of the models that it started from."""
    marks = {mark for video in videos for mark in marks_of(video, fps)}
    salt = digest(sorted(marks))[:12]
    return sorted({*marks, *(_patient_mark(video.patient, salt) for video in videos if video.patient), *inherited})


def operations_in(marks: Iterable[str]) -> int:
    """Count the operations in these marks by the commonest kind of mark, since each has at most one of each kind."""
    return max(Counter(mark.split(":")[0] if ":" in mark else "" for mark in marks).values(), default=0)


def _identities(marks: Iterable[str]) -> list[Identity]:
    return [Identity.parse(mark) for mark in marks if mark.startswith(PREFIX)]


def how_seen(card: Card, marks: Sequence[str], patient: str | None = None) -> str | None:
    """Say how a model has seen a video, or return None if it has not.

    The words, such as "was trained on", go between "The model" and the video's name.
    """
    lists = {
        "was trained on": card.trained_on,
        "was validated on": card.selected_on,
        "was pre-trained on": card.pretrained_on,
    }
    ours = _identities(marks)
    for words, known in lists.items():
        if set(marks) & set(known) or any(one.matches(other) for other in _identities(known) for one in ours):
            return words
    for words, known in lists.items():
        salts = {mark.split(":")[1] for mark in known if mark.startswith(_PATIENT)}
        if patient and any(_patient_mark(patient, salt) in known for salt in salts):
            return f"{words} the patient of"
    return None
