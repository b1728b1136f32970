"""Device mismatches, found without a GPU.

PyTorch's `meta` device stands in for one. Its tensors have shapes and no values, so every step runs, and anything that
needs a value on the host, which would wait for a GPU, fails too.
"""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from helpers import TINY
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import tercet
from tercet.methods.temporal import TemporalObjective
from tercet.models.activation import activation_map
from tercet.models.layout import Layout
from tercet.models.network import new_temporal
from tercet.pipeline import frame_stage
from tercet.pipeline.inputs import Inputs
from tercet.pipeline.recipe import load_recipe
from tercet.runtime import Runtime
from tercet.training.batches import Sequences

META = Runtime(torch.device("meta"), "fp32")
MAY_CROSS = (torch.ops.aten.copy_.default, torch.ops.aten._to_copy.default)


class OneDevice(TorchDispatchMode):
    """Refuses what CUDA refuses: one operation on tensors of two devices, scalars aside."""

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        tensors = [each for each in tree_leaves((arguments, options)) if torch.is_tensor(each) and each.ndim]
        assert operation in MAY_CROSS or len({each.device for each in tensors}) < 2, operation
        return operation(*arguments, **options or {})


@pytest.fixture(autouse=True)
def as_on_a_gpu(monkeypatch):
    generator = torch.Generator
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # `meta` has neither of these.
    monkeypatch.setattr(torch, "Generator", lambda device: generator())
    monkeypatch.setattr(Runtime, "choose", lambda *_, **__: META)


def take_steps(objective, batches):
    META.place(objective.train())
    with OneDevice():
        for epoch in (0, 1):
            terms = objective(next(iter(batches.epoch(epoch, 0))))
            torch.stack(list(terms.values())).sum().backward()
            objective.after_step()
    assert all(term.is_meta for term in terms.values())


def test_a_mismatch_is_noticed():
    with pytest.raises(AssertionError, match="mm"), OneDevice():
        torch.ones(2, 2, device="meta") @ torch.ones(2, 2)


@pytest.mark.parametrize("recipe", ["tercet", "terl-t"])
def test_a_frame_models_steps(tmp_path, boxed_data, recipe, monkeypatch):
    dataset = tercet.load_dataset(boxed_data)
    settings = load_recipe(recipe, TINY | {"batch_size": 32, "phase": True}).frame()
    monkeypatch.setattr(frame_stage, "Trainer", lambda objective, batches, *_: (objective, batches))
    inputs = Inputs(dataset.vocabulary, 1, dataset.phases, tuple(dataset.videos))
    take_steps(*frame_stage.FrameStage("", settings, inputs).trainer(tmp_path))


@pytest.mark.parametrize("recipe", ["terl-t", "tod-base"])
def test_a_temporal_models_steps(frames_data, recipe):
    dataset, settings = tercet.load_dataset(frames_data), load_recipe(recipe, {"temporal.layers": 2}).temporal
    layout = Layout(dataset.vocabulary)
    targets = layout.joined(Inputs(dataset.vocabulary, 1, (), tuple(dataset.videos)).targets(layout))
    data = Sequences(np.zeros((len(targets), 8), np.float32), targets, [video.frames for video in dataset.videos])
    objective = TemporalObjective(new_temporal(settings.spec(), 8, dataset.vocabulary), layout, targets, 0.1, META)
    take_steps(objective, settings.batches(data, 0))


@pytest.fixture(scope="module")
def trained(models):
    return [models[kind] for kind in ("smoothed", "tcn", "decoder")]


def test_prediction_stepping_and_activation_maps(tmp_path, trained):
    model = tercet.load(tercet.ensemble(trained, tmp_path / "all"))
    with OneDevice():
        for count, states in ((5, None), (1, model.network.empty_states())):
            encoded, lit = model.encode([np.zeros((count, 32, 32, 3), np.uint8)])
            frames, network = META.put(np.arange(count)), model.network
            votes = network.votes(encoded, frames, states)
            assert network.finish(encoded, votes, frames, 1, lit, network.empty_courses())[0].is_meta
        image = META.images(np.zeros((1, 32, 32, 3), np.uint8))[0]
        assert activation_map(model.network.each()[0].frame, image, 0).is_meta
