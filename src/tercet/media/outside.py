"""Telling pictures from outside the body, which can show faces and names, from pictures of the operation.

Inside, nearly everything is wet, red tissue under one light at the lens. Outside there are other colours, dark lines,
upright edges and plain surfaces. Each such cue adds points, so this needs no labels and no download.
"""

import math
from collections.abc import Callable

import numpy as np

from tercet.media.filters import black_top_hat, detail, sobel, spread
from tercet.media.times import merged

SecondLook = Callable[[np.ndarray], float]
"""A function that takes a thumbnail and returns points to add to its total."""
MARGIN_S = 2.0
"""The seconds that are hidden before the first picture that is judged to be outside, and after the last."""
SURE = 0.5
"""A picture with more points than this is outside."""
DOUBTFUL = -1.5
"""A picture with more points than this is outside if it is in an unbroken run with one that surely is."""
_POINTS = {
    "pink": -4.0,
    "blood red": -2.5,
    "other colours": -4.0,
    "varies in redness": -2.5,
    "glints": -3.5,
    "inside a trocar": -12.0,
    "blue": 1.5,
    "yellow": 1.0,
    "black middle": 0.5,
    "dark lines": 1.5,
    "dark texture": 3.0,
    "upright edges": 13.0,
    "plain surfaces": 20.0,
}
_OFFSET = 15.5
_SECOND_LOOK = -4.0, 3.0
"""The fewest and the most points that a second look adds."""
_FROM_CENTRE = np.add.outer(1j * (np.arange(96) - 47.5) / 96, (np.arange(128) - 63.5) / 72)
"""Each pixel's offset from the centre, as a complex number, in heights of a 16:9 picture."""
_MIDDLE = np.abs(_FROM_CENTRE) < 0.35
_OUTWARD = np.exp(1j * np.angle(_FROM_CENTRE.real / 72 + 1j * _FROM_CENTRE.imag / 96)).astype(np.complex64)
_BLANK = 4
"""A picture is blank, and shows nobody, if next to no pixel differs from its neighbours by more than this, of 255."""


def cues(thumbnail: np.ndarray) -> dict[str, float] | None:
    """Measure the cues of a [96, 128, 3] uint8 picture, within the endoscope's circle. Return None for a blank one.

    Levels are logarithms after one exposure for all pictures, so a dark view measures as a bright one does.
    """
    channels = np.ascontiguousarray(thumbnail.transpose(2, 0, 1), np.float32)
    brightest = channels.max(axis=0)
    exposure = 200 / max(float(np.percentile(brightest[::2, ::2], 95)), 12)
    exposed = brightest * exposure
    lit, dim, inner = exposed > 40, exposed > 20, spread(exposed > 25, 2, np.minimum)
    if min(lit.sum(), inner.sum()) < 50 or (np.abs(detail(exposed))[inner] > _BLANK).mean() < 0.002:
        return None
    red, green, blue = np.log(channels * exposure + 10)
    levels = np.log(channels.mean(axis=0) * exposure + 10)
    redness, yellowness = red - green, green - blue
    gradient = sobel(levels)[inner]
    steepness = np.abs(gradient)
    weights, directions = np.minimum(steepness, 0.15), gradient / (steepness + 1e-6)
    darker = black_top_hat(red, 2)  # In red light, vessels and clots are no darker than the tissue around them.
    bright_specks, dark_specks = (np.square(black_top_hat(sign * levels, 1)[inner]).mean() + 1e-4 for sign in (-1, 1))

    def reddish(over_yellow: float, least: float = 0.04) -> np.ndarray:
        """Mark the pixels as red as blood, which absorbs green nearly as it does blue. Skin and wood are yellower."""
        return (redness > least) & (redness > over_yellow * yellowness) & (red > blue)

    def share(mask: np.ndarray, floor: float) -> float:
        return math.log(np.count_nonzero(mask) / mask.size + floor)

    return {
        "pink": share(reddish(1.5)[dim], 0.05),
        "blood red": share(reddish(5)[dim], 0.05),
        # This offsets the two above, so that a grey view of smoke or a bag is not outside for its greyness alone.
        "other colours": share(~reddish(2.5)[dim], 0.05),
        "varies in redness": math.log((redness[lit].std() + 0.02) / (yellowness[lit].std() + 0.02)),
        "glints": math.log(bright_specks / dark_specks),
        "inside a trocar": max(float(np.square(directions / _OUTWARD[inner]).real.mean()), 0) ** 2,  # Rings.
        "blue": share((red - blue)[lit] < -0.3, 0.01),
        "yellow": share(((yellowness > 0.05) & (redness < 2 * yellowness))[lit], 0.02),
        "black middle": share(~lit[_MIDDLE], 0.02),
        "dark lines": share(((darker > 0.6) & ~reddish(2, 0.1))[inner], 0.003),
        "dark texture": share(darker[inner] > 0.15, 0.003),
        "upright edges": float((weights * np.square(np.square(directions)).real).sum() / (weights.sum() + 1e-6)),
        "plain surfaces": float((steepness < 0.01).mean()),
    }


def points(thumbnail: np.ndarray, second_look: SecondLook | None = None) -> float:
    """Score how much a picture looks like a room. A blank one scores 0, and so is judged as its neighbours are."""
    if (measured := cues(thumbnail)) is None:
        return 0.0
    total = _OFFSET + sum(_POINTS[name] * value for name, value in measured.items())
    least, most = _SECOND_LOOK
    if second_look and least <= SURE - total < most:  # Only there could it change the verdict.
        total += min(max(second_look(thumbnail), least), most)
    return total


class Watch:
    """Turns the `points` of pictures, in time order, into spans to hide. `period` is the usual seconds between two."""

    def __init__(self, period: float) -> None:
        self.period = period
        self.spans: list[tuple[float, float]] = []
        self._since: float | None = None
        """When the current run of doubtful pictures began."""
        self._sure, self._last = False, -math.inf

    def see(self, time: float, score: float) -> None:
        if score <= DOUBTFUL or time - self._last > self.period + MARGIN_S:
            self._since, self._sure = None, False
        self._last = time
        if score > DOUBTFUL:
            self._since, self._sure = time if self._since is None else self._since, self._sure or score > SURE
            if self._sure:
                span = max(self._since - MARGIN_S, 0.0), time + max(MARGIN_S, self.period + 1)
                self.spans[-1:] = merged([*self.spans[-1:], span])
