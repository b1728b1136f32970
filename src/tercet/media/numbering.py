"""Noticing that two sets of frame ids count one video at different rates."""

import numpy as np

_USUAL_RATES = 24, 25, 30, 50, 60
"""Recorders' usual frame rates, as multiples of the one frame a second that labels usually have."""
_ENOUGH_FRAMES = 3


def other_scale(ids: np.ndarray, labelled: np.ndarray) -> int | None:
    """Return the factor by which rising `ids` seem to count faster than `labelled`, if they end that much later.

    Ids that run on past labels for some other length are those of a video whose end nobody labelled.
    """
    if len(labelled) < _ENOUGH_FRAMES or not len(ids):
        return None
    if (step := int(np.gcd.reduce(np.diff(ids)))) > 1 and len(ids) > 2 and np.gcd.reduce(np.diff(labelled)) % step:
        return step if ids[-1] > labelled[-1] + step else None
    fitting = [scale for scale in _USUAL_RATES if scale * labelled[-1] <= ids[-1] < scale * (labelled[-1] + 2)]
    return min(fitting, key=lambda scale: abs(ids[-1] + 1 - scale * (labelled[-1] + 1)), default=None)
