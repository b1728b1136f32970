"""The summary that is printed before a run starts: its data, its stages, and the disk and time that it needs."""

import json

from tercet.console import say
from tercet.errors import counted
from tercet.pipeline.disk import disk_needs, gigabytes
from tercet.pipeline.estimate import roughly, training_seconds
from tercet.pipeline.frame_stage import FrameStage
from tercet.pipeline.job import Job
from tercet.pipeline.more import matches
from tercet.pipeline.stage import Plan
from tercet.user_cache import cache_root


def announce(job: Job, numbers: list[int], at_once: int, *, timed: bool) -> None:
    plan = Plan()
    for number in numbers:
        job.build(number, job.inputs_of(number), plan)
        if job.folds[number - 1].test:
            plan.get(job.predict_stage(number))
    trained = [stage for stage in plan.listed.values() if isinstance(stage, FrameStage)]
    frames = sum(len(video.frames) for video in job.dataset.videos)
    say(f"Recipe {job.recipe.name} on {counted(len(job.dataset.videos), 'video')}, {frames:,} frames:")
    for name, preset in {each.backbone: each.preset for each in job.recipe.frame_models() if each.preset}.items():
        say(f"  from {name}, which was pre-trained on {preset.datasets}. Its licence: {preset.licence}.")
    for dataset in job.more:
        say("\n    ".join([f"  with {dataset.root}:", *matches(dataset, job.inputs)]))
    for number in numbers:
        for sentence in job.overlap.left_out(job.folds[number - 1]).values():
            say(f"  {job.prefix(number)}{sentence}")
        mixed = any(job.inputs_of(number).sizes[1:])
        if values := job.recipe.chosen(count := job.frames(number), mixed=mixed):
            words = ", ".join(f"{key} {json.dumps(value)}" for key, value in values.items())
            say(f"  {job.prefix(number)}set for {count:,} frames: {words}")
    for stage in plan.listed.values():
        say(f"  {stage.label}" + (f": {stage.detail()}" if stage.detail() else ""))
    chosen = any(job.folds[number - 1].validation for number in numbers)
    selects = any(member.selects for member in job.recipe.each_member())
    rough = ", give or take what validation chooses" if chosen and selects and len(trained) > len(numbers) else ""
    say(f"In all: {counted(len(plan.listed), 'stage')} and {counted(plan.epochs, 'epoch')} of frame models{rough}.")
    if timed and trained:
        run, cache = map(gigabytes, disk_needs(trained, at_once))
        say(f"It needs {run} of disk in {job.folder}, and {cache} for frames in {cache_root()}.")
        if seconds := training_seconds(plan.listed.values(), runtime := trained[0].runtime):
            say(f"Training them from the start takes {roughly(seconds)} on one device like this ({runtime}).")
    if selects and not chosen:
        say("There are no validation videos, so nothing is selected: the recipe's fixed settings apply.")
