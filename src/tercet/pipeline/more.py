"""The further datasets of `train DATA MORE...`: what each can teach, and which of its videos a fold must not see."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

from tercet.console import say
from tercet.data.check import check
from tercet.data.dataset import Dataset, Video, class_counts
from tercet.data.splits import Fold
from tercet.errors import TercetError, counted, listing
from tercet.files import PathLike
from tercet.media.identity import Identity
from tercet.media.survey import identify, probe
from tercet.models.layout import Layout
from tercet.pipeline.inputs import Inputs
from tercet.pipeline.recipe import Recipe
from tercet.pipeline.start import further_outputs
from tercet.vocabulary import class_key

_SMALLEST_HASHED = 96
"""Pixels. A smaller copy has lost the detail that a hash is made of."""
_PROBES = 8
"""An unlabelled video is probed so often that any held-out video within it gets this many."""


def usable(more: Sequence[PathLike | Dataset], data: Dataset, recipe: Recipe) -> list[Dataset]:
    """Read them, and refuse one that is broken, repeated, or has nothing for this recipe to learn."""
    datasets: list[Dataset] = []
    for each in more:
        checked = check(each, fps=recipe.fps)
        checked.require_usable()
        if checked.dataset.root.resolve() in [known.root.resolve() for known in (data, *datasets)]:
            raise TercetError(f"{checked.dataset.root}: is given twice. Give each dataset once.")
        for problem in checked.dataset.problems:
            say(f"Warning: {problem.message}")
        datasets.append(checked.dataset)
    inputs = Inputs(data.vocabulary, data.fps, data.phases, tuple(data.videos), more=tuple(datasets))
    for dataset in datasets:
        layouts = (Layout(data.vocabulary, further_outputs(member, inputs)) for member in recipe.each_member())
        if not any(_teaches(dataset, layout) for layout in layouts):
            raise TercetError(
                f"{dataset.root}: has no label that the recipe {recipe.name} learns. "
                f"{' '.join(matches(dataset, inputs))} "
                f"Spell its names as {data.root} does. Phases need `outputs: all`, and a dataset with their pictures."
            )
    return datasets


def _teaches(dataset: Dataset, layout: Layout) -> bool:
    return any(
        (layout.outputs[name].targets(dataset, video, layout.classes[name], layout.vocabulary) == 1).any()
        for video in dataset.videos
        for name in layout.heads
    )


def matches(dataset: Dataset, inputs: Inputs) -> Iterator[str]:
    """Sentences on a further dataset's size, and on which of its names the model has."""
    videos, ours, theirs = dataset.videos, inputs.vocabulary, dataset.vocabulary
    counts = [counted(len(videos), "video"), counted(sum(len(video.frames) for video in videos), "frame")]
    boxes = sum(len(video.boxes or ()) for video in videos)
    yield ", ".join(counts + [f"{boxes:,} boxes"] * bool(boxes)) + "."
    if not any(video.source for video in videos):
        yield "It has no pictures, so it only tells what is usual: which actions, in which phase, and in which order."
    phases = inputs.phases or next((each.phases for each in inputs.more if each.phases), ())
    groups = {"Phases": (dataset.phases, phases)}
    if class_counts(videos).any() or any(any(pattern) for video in videos for pattern in video.partial):
        for part in theirs.parts:
            groups[f"{part.capitalize()}s"] = (
                theirs.part(part).names,
                ours.part(part).names if part in ours.parts else (),
            )
        if len(theirs.parts) > 1 and theirs.parts == ours.parts:
            groups["Triplets"] = theirs.names, ours.names
    for group, (names, known) in groups.items():
        keys = {class_key(name) for name in known}
        found, lost = ([name for name in names if (class_key(name) in keys) == side] for side in (True, False))
        if found:
            yield f"{group} that match: {listing(found, 10)}."
        if lost:
            yield f"{group} that match none, and are not learned: {listing(lost, 20)}."


class Overlap:
    """Finds DATA's operations among the further datasets, by official id, patient, or labelled pictures."""

    def __init__(self, inputs: Inputs, image_size: int) -> None:
        """The pictures come from the frame cache, at the size that training needs them at anyway."""
        self.inputs, self.image_size = inputs, max(image_size, _SMALLEST_HASHED)
        self._datasets = [*inputs.more, *filter(None, [inputs.unlabelled])]
        self._rates = {video: dataset.fps for dataset in self._datasets for video in dataset.videos}
        self._identity, self._relation = cache(self._identity_of), cache(self._relation_of)

    def _identity_of(self, video: Video) -> tuple[Identity, Identity]:
        """The one that a model's card holds, and one of all its labelled frames."""
        assert video.source is not None
        brief = identify(video.source, self._rates.get(video, self.inputs.fps))
        return brief, self.inputs.cached([video], self.image_size)[0].identity()

    def _relation_of(self, theirs: Video, ours: Video, probed_every: int) -> str | None:
        if set(theirs.ids) & set(ours.ids):
            return "is"
        if theirs.source and ours.source:
            (brief, whole), (our_brief, our_whole) = self._identity(theirs), self._identity(ours)
            if brief.matches(our_brief) or our_brief.matches(brief) or whole.shares_pictures(our_whole):
                return "is"
            if probed_every and probe(theirs.source, self.inputs.fps, probed_every).recurs_in(our_whole):
                return "is"
        return "has the patient of" if theirs.patient and theirs.patient == ours.patient else None

    def left_out(self, fold: Fold) -> dict[Video, str]:
        """A sentence for each further video that the fold must not train on."""
        # Only a few frames of an unlabelled video are picked, and they could all miss a short held-out stretch of it.
        shortest = min((len(video.frames) for video in fold.validation + fold.test), default=0)
        every = 2 ** int(math.log2(max(shortest / max(self.inputs.fps, 1) / _PROBES, 1)))
        return {
            theirs: f"Leaving out {theirs.name} of {dataset.root}: it {relation} the {role} video {ours.name}."
            for dataset in self._datasets
            for theirs in dataset.videos
            for role, videos in (("validation", fold.validation), ("test", fold.test))
            for ours in videos
            if (relation := self._relation(theirs, ours, every * (dataset is self.inputs.unlabelled)))
        }

    def inputs_of(self, fold: Fold) -> Inputs:
        """All that the fold may read."""
        dropped, count = self.left_out(fold), len(self.inputs.more)
        kept = [replace(each, videos=[v for v in each.videos if v not in dropped]) for each in self._datasets]
        unlabelled = next((each for each in kept[count:] if each.videos), None)
        return replace(
            self.inputs, train=fold.train, validation=fold.validation, more=tuple(kept[:count]), unlabelled=unlabelled
        )
