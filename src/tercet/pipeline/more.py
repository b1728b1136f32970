"""The further datasets of `train DATA MORE...`: which labels each adds, and which videos a fold must leave out."""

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
"""The smallest image size, in pixels, at which frames are hashed. Smaller ones lack the detail that a hash needs."""
_PROBES = 8
"""An unlabelled video is sampled densely enough to take this many frames from any held-out video inside it."""


def usable(more: Sequence[PathLike | Dataset], data: Dataset, recipe: Recipe) -> list[Dataset]:
    """Load the further datasets, refusing any that is broken, repeated, or has no label that the recipe learns."""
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
    """Yield sentences that give a further dataset's size, and say which of its class names match the model's."""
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
    """Finds the main dataset's operations among the further datasets, by official id, patient or labelled frames."""

    def __init__(self, inputs: Inputs, image_size: int) -> None:
        """Compare pictures from the frame cache, at the size that training needs anyway if it is big enough to hash."""
        self.inputs, self.image_size = inputs, max(image_size, _SMALLEST_HASHED)
        self._datasets = [*inputs.more, *filter(None, [inputs.unlabelled])]
        self._rates = {video: dataset.fps for dataset in self._datasets for video in dataset.videos}
        self._identity, self._relation = cache(self._identity_of), cache(self._relation_of)

    def _identity_of(self, video: Video) -> tuple[Identity, Identity]:
        """Return two identities of a video: the brief one that a model card holds, and one of all labelled frames."""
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
        """Return the further videos that a fold must not train on, each with a sentence that says why."""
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
        """Return the inputs that a fold may read, without the further videos that overlap its held-out ones."""
        dropped, count = self.left_out(fold), len(self.inputs.more)
        kept = [replace(each, videos=[v for v in each.videos if v not in dropped]) for each in self._datasets]
        unlabelled = next((each for each in kept[count:] if each.videos), None)
        return replace(
            self.inputs, train=fold.train, validation=fold.validation, more=tuple(kept[:count]), unlabelled=unlabelled
        )
