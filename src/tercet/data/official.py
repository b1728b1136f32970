"""The public datasets' video ids and official splits."""

import re

_CHOLECT45_FOLDS = (
    (79, 2, 51, 6, 25, 14, 66, 23, 50),
    (80, 32, 5, 15, 40, 47, 26, 48, 70),
    (31, 57, 36, 18, 52, 68, 10, 8, 73),
    (42, 29, 60, 27, 65, 75, 22, 49, 12),
    (78, 43, 62, 35, 74, 1, 56, 4, 13),
)
_CHOLECT50_FOLDS = tuple((*fold, extra) for fold, extra in zip(_CHOLECT45_FOLDS, (111, 96, 103, 110, 92), strict=True))
_CHOLECT50 = sorted(number for fold in _CHOLECT50_FOLDS for number in fold)
CHOLEC80_IDS = tuple(f"cholec:{number}" for number in _CHOLECT50 if number <= 80)
"""The official ids of the operations that Cholec80 shares with CholecT50, which are all of CholecT45's."""
ESAD_IDS = tuple(f"esad:RARP{number}" for number in range(1, 5))

Roles = tuple[list[str], list[str], list[str]]
"""Official ids of the training, validation and test videos."""


def cholec_id(name: str) -> str | None:
    """Return the official id for a name such as `VID01`, `video01` or `Video1`, if it is a CholecT50 operation."""
    match = re.fullmatch(r"vid(?:eo)?[ _-]?(\d{1,4})", name, re.IGNORECASE)
    return f"cholec:{int(match[1])}" if match and int(match[1]) in _CHOLECT50 else None


def esad_id(name: str) -> str | None:
    return f"esad:{name.upper()}" if re.fullmatch(r"RARP[1-4]", name, re.IGNORECASE) else None


def _cholec(train: list[int], validation: list[int], test: list[int]) -> Roles:
    return [f"cholec:{n}" for n in train], [f"cholec:{n}" for n in validation], [f"cholec:{n}" for n in test]


def _cross_validation(folds: tuple[tuple[int, ...], ...]) -> list[Roles]:
    roles = []
    for test in folds:
        others = [number for fold in folds if fold is not test for number in fold]
        roles.append(_cholec(others[:-5], others[-5:], list(test)))
    return roles


def _hold_out(validation: list[int], test: list[int]) -> list[Roles]:
    return [_cholec([number for number in _CHOLECT50 if number not in validation + test], validation, test)]


SPLITS: dict[str, list[Roles]] = {
    "cholect45-cv": _cross_validation(_CHOLECT45_FOLDS),
    "cholect50-cv": _cross_validation(_CHOLECT50_FOLDS),
    "cholect50": _hold_out([8, 12, 29, 50, 78], [6, 51, 10, 73, 14, 74, 32, 80, 42, 111]),
    "cholect50-challenge": _hold_out([5, 18, 36, 65, 74], [92, 96, 103, 110, 111]),
    "esad": [(["esad:RARP2", "esad:RARP4"], ["esad:RARP1"], ["esad:RARP3"])],
}
