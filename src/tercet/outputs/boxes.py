"""Boxes: where each instrument is, with the triplet that it is doing.

In a vocabulary without instruments, the first part stands in for them.
Boxes are fractions of the picture, from the top left.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tercet.data.dataset import Dataset, Video
from tercet.data.names import clean
from tercet.data.translation import part_targets, places_in
from tercet.errors import TercetError
from tercet.files import write_text
from tercet.metrics import detection_ap, mean_present
from tercet.outputs.base import Classes, Context, Encoded, Loss, Output, Values
from tercet.tables import Columns, csv_text, read_table
from tercet.vocabulary import Vocabulary, class_key

if TYPE_CHECKING:
    from torch import Tensor

    from tercet.training.augment import Views

MOST_BOXES = 8
"""The most boxes that a frame can have."""
WRITTEN_FROM, SHOWN_FROM = 0.05, 0.45
"""The score that a box needs to be in a file, and to be drawn or in a live result."""
_DOUBTFUL_FROM = 0.2
_MOST_READ = 100
_COLUMNS = ("frame", "time_s", "action", "score", "x", "y", "w", "h")
_SPREAD = 0.2
"""The standard deviation of the Gaussian that a heat map should show on a box, as a share of the box's side."""
_OWN_SAY = 0.5
"""The weight of a box's own verb and target, beside the frame's triplet scores, in choosing the box's triplet."""


def _unpacked(targets: Any) -> tuple[Any, Any]:
    """Split targets into a [B, instruments] mask of those whose boxes are all known, and [B, MOST_BOXES, 7] boxes.

    A box has its instrument (-1 for no box), its other two parts (-1 if unknown), and x, y, w and h.
    """
    return targets[:, : -7 * MOST_BOXES], targets[:, -7 * MOST_BOXES :].reshape(len(targets), MOST_BOXES, 7)


def taught_boxes(targets: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Add a teacher's [frames, MOST_BOXES, 6] boxes to the targets of frames with no box and an unknown instrument.

    A box has its instrument, its score, x, y, w and h. An instrument with a doubtful box stays unknown.
    """
    known, boxes = _unpacked(targets.copy())
    for row in np.flatnonzero(~known.all(axis=1) & (boxes[..., 0] < 0).all(axis=1) & np.isfinite(found[:, 0, 1])):
        kinds, scores = found[row, :, 0].astype(int), found[row, :, 1]
        unknown = known[row] == 0
        sure = (scores >= SHOWN_FROM) & unknown[kinds.clip(min=0)]
        unknown[kinds[sure]] = False
        doubtful = np.isin(np.arange(len(unknown)), kinds[scores >= _DOUBTFUL_FROM])
        known[row] = ~(unknown & doubtful)
        boxes[row, : sure.sum(), 0], boxes[row, : sure.sum(), 3:] = kinds[sure], found[row, sure, 2:]
    return np.hstack([known, boxes.reshape(len(known), -1)])


def _generalised_iou(one: Tensor, other: Tensor) -> Tensor:
    """Return the generalised IoU of boxes given by their corners.

    torchvision's loss indexes by a mask, which would wait for a GPU.
    """

    def area(first: Tensor, last: Tensor) -> Tensor:
        return (last - first)[..., 0].relu() * (last - first)[..., 1].relu()

    (first, last), (other_first, other_last) = one.chunk(2, -1), other.chunk(2, -1)
    shared = area(first.maximum(other_first), last.minimum(other_last))
    union = area(first, last) + area(other_first, other_last) - shared
    return shared / union + union / area(first.minimum(other_first), last.maximum(other_last)) - 1


class Boxes(Output):
    """The instrument boxes output. A row of its values is [boxes, 6]: each box's class, score, x, y, w and h."""

    name = "boxes"
    score_name = "detection"
    has_rows = False

    def classes(self, datasets: Sequence[Dataset]) -> Classes:
        ours = datasets[0].vocabulary
        boxed = [(d, v.boxes) for d in datasets for v in d.videos if v.boxes and v.source]
        usable = any((places_in(boxes.kinds, d.vocabulary, ours)[:, 0] >= 0).any() for d, boxes in boxed)
        return ours.names if usable else ()

    def targets(self, dataset: Dataset, video: Video, classes: Classes, vocabulary: Vocabulary) -> np.ndarray:
        known = part_targets(video, dataset.vocabulary, vocabulary, vocabulary.parts[0]) == 0
        boxes, counts = np.full((len(known), MOST_BOXES, 7), -1, np.float32), np.zeros(len(known), int)
        if video.boxes:
            places = places_in(video.boxes.kinds, dataset.vocabulary, vocabulary)
            rows = np.searchsorted(video.frames, video.boxes.frames)
            for row, parts, xywh in zip(rows, places, video.boxes.xywh, strict=True):
                if parts[0] >= 0:
                    known[row, parts[0]] = counts[row] < MOST_BOXES
                    if counts[row] < MOST_BOXES:
                        boxes[row, counts[row], : len(parts)], boxes[row, counts[row], 3:] = parts, xywh
                        counts[row] += 1
        return np.hstack([known, boxes.reshape(len(known), -1)])

    def augmented(self, targets: np.ndarray, views: Views) -> np.ndarray:
        """Move the boxes with their pictures. A box rotates as the ellipse within it does.

        Where a box ends up mostly out of view, its instrument becomes unknown in that frame, and is not trained on.
        """
        known, boxes = _unpacked(targets.copy())
        inverse = np.linalg.inv(views.warp[:, :, :2])  # The warp leads from the new picture to the old.
        centres = (2 * boxes[..., 3:5] + boxes[..., 5:] - 1 - views.warp[:, None, :, 2]) @ inverse.mT / 2 + 0.5
        sides = np.sqrt(np.square(boxes[..., 5:]) @ np.square(inverse).mT)
        first, last = (centres - sides / 2).clip(0, 1), (centres + sides / 2).clip(0, 1)
        lost = (boxes[..., 0] >= 0) & ((last - first).prod(axis=2) < 0.4 * sides.prod(axis=2))
        known[np.nonzero(lost)[0], boxes[lost][:, 0].astype(int)] = 0
        boxes[..., 3:5], boxes[..., 5:], boxes[lost] = first, last - first, -1
        return np.hstack([known, boxes.reshape(len(known), -1)])

    def loss(self, encoded: Encoded, targets: Tensor, classification: Loss) -> Tensor:
        """Return the detection loss, which asks each instrument's heat map for a Gaussian on each of its boxes.

        The cells under a Gaussian are trained to give the box's edges, its verb and its target.
        """
        import torch
        from torch.nn.functional import binary_cross_entropy_with_logits, one_hot

        maps, (known, boxes) = encoded["maps"], _unpacked(targets)  # Maps are [B, instruments, cells].
        parts, real = boxes[..., :3].long(), boxes[..., 0] >= 0
        corner, sides = boxes[..., 3:5], boxes[..., 5:].clamp(min=0.02)
        distances = (encoded["cells"] - (corner + sides / 2)[:, :, None]) / (_SPREAD * sides[:, :, None])
        shares = (-distances.square().sum(3) / 2).softmax(2) * real[..., None]  # [B, boxes, cells]
        bells = shares / shares.amax(2, keepdim=True).clamp(min=1e-9)
        owners = one_hot(parts[..., 0].clamp(min=0), maps.shape[1])[..., None]
        wanted = (owners * bells[:, :, None]).amax(1)
        focal = binary_cross_entropy_with_logits(maps, wanted, reduction="none") * (maps.sigmoid() - wanted).square()
        # The focal term learns slowly where an instrument is. A softmax over the cells learns that at once.
        where = -(wanted / wanted.sum(2, keepdim=True).clamp(min=1e-9) * maps.log_softmax(2)).sum(2)
        total = ((focal.sum(2) + where) * known).sum()
        misfit = 1 - _generalised_iou(encoded["corners"][:, None], torch.cat([corner, corner + sides], 2)[:, :, None])
        total = total + 5 * (misfit * shares).sum()
        for place in (place for place in (1, 2) if f"part {place}" in encoded):
            logs = (shares @ encoded[f"part {place}"]).log_softmax(2)
            chosen = logs.gather(2, parts[..., place, None].clamp(min=0))[..., 0]
            total = total - 0.5 * (chosen * (real & (parts[..., place] >= 0))).sum()
        return total / len(maps)

    def finish(self, members: Sequence[Tensor], context: Context) -> Tensor:
        """Name each of the first member's boxes after its instrument's likeliest triplet."""
        import torch

        found, vocabulary = members[0], context.vocabulary  # Instrument, score, box, and its other parts' log shares.
        owners, *others = (vocabulary.part(part) for part in vocabulary.parts)
        fits, start = (context.triplets + 1e-9).log()[:, None], 6
        for part in others:
            columns = torch.as_tensor(start + part.of_triplet, device=found.device)
            fits, start = fits + _OWN_SAY * found[..., columns], start + len(part.names)
        is_own = found[..., :1] == torch.as_tensor(owners.of_triplet, device=found.device)
        triplets = torch.where(is_own, fits, -1e9).argmax(2, keepdim=True)
        kept = (found[..., 1:2] >= WRITTEN_FROM) & context.lit[:, None, None]
        return torch.cat([triplets.float(), found[..., 1:6]], 2) * kept

    def now(self, values: Values) -> list[dict[str, Any]]:
        return [
            dict(zip(_COLUMNS[2:], [values.classes[int(index)], *(round(each, 4) for each in rest)], strict=True))
            for index, *rest in values.rows[0].tolist()
            if rest[0] >= SHOWN_FROM
        ]

    def gap(self, row: np.ndarray, other: np.ndarray) -> float:
        """Compare only the best boxes' scores, since rounding may reorder or rename boxes that tie."""
        return abs(max(float(row[0, 1]), WRITTEN_FROM) - max(float(other[0, 1]), WRITTEN_FROM))

    def runs(self, values: Values) -> None:
        return None

    def write(self, path: Path, frames: np.ndarray, times: np.ndarray, values: Values) -> None:
        rows = [
            [int(frames[row]), f"{times[row]:.10g}", values.classes[int(index)], *(round(each, 5) for each in rest)]
            for row, box in zip(*np.nonzero(values.rows[..., 1]), strict=True)
            for index, *rest in [values.rows[row, box].tolist()]
        ]
        write_text(path, csv_text([_COLUMNS, *rows]))

    def read(self, path: Path, frames: np.ndarray) -> Values:
        classes: dict[str, int] = {}
        found = defaultdict(list)
        for place, cells in read_table(path, Columns([name for name in _COLUMNS if name != "time_s"])):
            try:
                frame, *numbers = (float(cells[name].replace(",", ".")) for name in ("frame", *_COLUMNS[3:]))
            except ValueError:
                frame, numbers = 0, [np.nan]
            if not all(-0.5 <= each <= 1.5 for each in numbers):
                raise TercetError(f"{path}, {place}: expected a frame id, and a score, x, y, w and h from 0 to 1.")
            found[frame].append([classes.setdefault(clean(cells["action"]), len(classes)), *numbers])
        rows = np.zeros((len(frames), min(max(map(len, found.values()), default=0), _MOST_READ), 6))
        for row, frame in enumerate(frames.tolist()):
            if best := sorted(found.get(frame, []), key=lambda box: -box[1])[:_MOST_READ]:
                rows[row, : len(best)] = best
        return Values(tuple(classes), rows)

    def score(self, dataset: Dataset, predicted: Mapping[Video, Values]) -> dict[str, Any] | None:
        """Return AP at an IoU of 0.5, in percent: `i` with the right instrument, and `ivt` with the right triplet."""
        boxed = {video: values for video, values in predicted.items() if video.boxes}
        scores = {key: self._ap(dataset, boxed, whole=key == "ivt") for key in ("i", "ivt")}
        return None if scores["i"] is None else scores

    def summary(self, figures: dict[str, Any]) -> str:
        triplets = "" if figures["ivt"] is None else f", and {figures['ivt']:.1f}% with the right triplet"
        return f"Boxes, at IoU 0.5: AP {figures['i']:.1f}% with the right instrument{triplets}."

    def _ap(self, dataset: Dataset, predicted: Mapping[Video, Values], *, whole: bool) -> float | None:
        """Return AP in percent, found per class and video, averaged over each class's videos and then over classes."""
        vocabulary, aps = dataset.vocabulary, defaultdict(list)
        for video, values in predicted.items():
            assert video.boxes is not None
            if whole and any(name.count("/") + 1 != len(vocabulary.parts) for name in values.classes):
                return None
            parts = slice(None if whole else 1)
            keys = np.array([class_key("/".join(name.split("/")[parts])) for name in values.classes], str)
            kinds = np.array([class_key("/".join(map(str, kind[parts]))) for kind in video.boxes.kinds], str)
            # Only frames count in which every instrument is either boxed or known to be absent.
            known, _ = _unpacked(self.targets(dataset, video, (), vocabulary))
            complete = known.all(axis=1) & (video.fully_labelled if whole else True)
            rows = np.searchsorted(video.frames, video.boxes.frames)
            at, slots = np.nonzero((values.rows[..., 1] > 0) & complete[:, None])
            found = values.rows[at, slots]
            for kind in np.unique(kinds[complete[rows]]):
                true, own = (kinds == kind) & complete[rows], keys[found[:, 0].astype(int)] == kind
                aps[kind].append(
                    detection_ap(rows[true], video.boxes.xywh[true], at[own], found[own, 2:], found[own, 1])
                )
        return 100 * float(mean_present(np.array([np.mean(each) for each in aps.values()]))) if aps else None
