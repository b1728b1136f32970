import math

import numpy as np
import pytest
import torch
from helpers import SMALL
from torch.nn.functional import conv2d, normalize
from torch.testing import assert_close

from tercet.methods import bank
from tercet.methods.losses import asymmetric, summed_bce
from tercet.methods.plain import FrameObjective
from tercet.methods.terl import Terl, TerlSettings
from tercet.models.activation import activation_map
from tercet.models.backbone import frame_spec
from tercet.models.frame import FrameModel
from tercet.runtime import Runtime
from tercet.training.augment import Augment, augment
from tercet.training.batches import FrameBatch
from tercet.vocabulary import Vocabulary

CPU = Runtime.choose("cpu", "fp32")


def same_value_and_gradient(fast, slow, *inputs, **tolerance):
    assert_close(fast, slow, **tolerance)
    gradients = [torch.autograd.grad(each, inputs, retain_graph=True, materialize_grads=True) for each in (fast, slow)]
    assert_close(*gradients, **tolerance)


@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_equation_2_and_summed_bce(seed, soft):
    torch.manual_seed(seed)
    logits, targets = (3 * torch.randn(4, 6)).double().requires_grad_(), torch.rand(4, 6).double()
    targets = targets if soft else targets.round()
    pairs = list(zip(logits.sigmoid().flatten(), targets.flatten(), strict=True))
    literal = -sum(y * torch.log(p) + (1 - y) * p.item() ** 2 * torch.log(1 - p) for p, y in pairs) / 6 / 4
    same_value_and_gradient(asymmetric(logits, targets), literal, logits)
    literal = -sum(y * torch.log(p) + (1 - y) * torch.log(1 - p) for p, y in pairs) / 4
    same_value_and_gradient(summed_bce(logits, targets), literal, logits)


@pytest.mark.parametrize("loss", [asymmetric, summed_bce])
def test_an_unknown_target_teaches_nothing(loss):
    logits = torch.zeros(1, 2, requires_grad=True)
    loss(logits, torch.tensor([[1, math.nan]])).backward()
    assert logits.grad[0, 0] < 0 and logits.grad[0, 1] == 0


def objective(vocabulary=SMALL, backbone="test_resnet", **settings):
    torch.manual_seed(0)
    model = FrameModel(frame_spec(backbone, 64), vocabulary)
    shares = np.array([0.5] + [0.05] * (len(vocabulary) - 1))
    return Terl(model, asymmetric, CPU, TerlSettings(**{"warmup_epochs": 0} | settings), shares, 5).train()


def batch(terl, labels, seed=0, epoch=0):
    random, labels = np.random.default_rng(seed), np.array(labels, bool)
    views = tuple(Augment(chance=1).draw(len(labels), random) for _ in range(2))
    pixels = (random.integers(0, 256, (len(labels), 64, 64, 3)) * random.random((len(labels), 1, 1, 3))).astype(
        np.uint8
    )
    targets = {name: np.zeros((len(labels), len(own)), np.float32) for name, own in terl.model.layout.classes.items()}
    return FrameBatch(pixels, views, targets, labels, epoch)


def test_equation_3_pooled_equals_the_per_pixel_convolution():
    terl = objective().double()
    head, mix = terl.model.head, terl.tail.mix
    maps = torch.randn(3, terl.model.width, 4, 5).double().requires_grad_()
    frames, triplets = torch.tensor([2, 0, 2]), torch.tensor([1, 3, 4])
    cams = conv2d(maps, head.weight[..., None, None], head.bias)
    joined = torch.stack([torch.cat([cams[f, k, None], maps[f]]) for f, k in zip(frames, triplets, strict=True)])
    disentangled = conv2d(joined, mix.weight[..., None, None], mix.bias)
    slow = disentangled.mean((2, 3)), conv2d(disentangled, head.weight[..., None, None], head.bias).mean((2, 3))
    embeddings = terl.tail(maps.mean((2, 3)), terl.model.classify(maps.mean((2, 3))), frames, triplets)
    for ours, theirs in zip((embeddings, terl.model.classify(embeddings)), slow, strict=True):
        same_value_and_gradient(ours.sin().sum(), theirs.sin().sum(), maps, *head.parameters(), *mix.parameters())


def test_the_activation_map_is_the_heads_convolution():
    model, image = objective().model.eval(), 255 * torch.rand(3, 64, 64)
    grid = model.backbone.forward_features((image[None] - model.mean) / model.std)
    cam = conv2d(grid, model.head.weight[..., None, None])[0, 3]
    assert_close(activation_map(model, image, 3) * cam.numel(), cam)


@pytest.mark.parametrize("stored", [0, 3, 60])
@pytest.mark.parametrize("seed", range(3))
def test_equation_4(seed, stored):
    """With an empty bank, with fewer than k positives, and with more."""
    torch.manual_seed(seed)
    queries, keys, memory = (normalize(torch.randn(n, 8).double()) for n in (5, 5, stored))
    labels, bank_labels = torch.randint(3, (5,)), torch.randint(3, (stored,))
    rows, exists = bank.draw_positives(labels, bank_labels, 7)
    literal = 0
    for e, own, label, row, present in zip(queries.requires_grad_(), keys, labels, rows, exists, strict=True):
        drawn = row[present]
        assert (bank_labels[drawn] == label).all() and len(drawn.unique()) == min(7, (bank_labels == label).sum())
        below = torch.exp(e @ own / 0.07) + sum(torch.exp(e @ each / 0.07) for each in memory)
        literal -= sum(torch.log(torch.exp(e @ p / 0.07) / below) for p in [*memory[drawn], own]) / (len(drawn) + 1)
    same_value_and_gradient(bank.contrastive_loss(queries, keys, memory, (rows, exists), 0.07), literal / 5, queries)


def test_positives_are_drawn_evenly():
    torch.manual_seed(0)
    rows, _ = bank.draw_positives(torch.zeros(4000), torch.tensor([0, 1] * 10), 2)
    assert_close(rows.flatten().bincount()[::2] / 8000, torch.full((10,), 0.1), atol=0.015, rtol=0)


@pytest.mark.parametrize("bank_labels", [[], [1, 1], [0, 1, 2, 2, 3, 4, 4]], ids=["empty", "some", "all"])
@pytest.mark.parametrize("temperature", [1, 0.1])
def test_equations_5_and_6(bank_labels, temperature):
    terl = objective(prototype_temperature=temperature)
    keys, queries = (normalize(torch.randn(n, terl.model.width)) for n in (len(bank_labels), 3))
    terl.bank.add(keys, torch.tensor(bank_labels, dtype=torch.long))
    triplets, literal = [1, 2, 4], 0 * queries.requires_grad_().sum()
    for part in range(3):
        members = {}
        for key, label in zip(keys, bank_labels, strict=True):
            members.setdefault(SMALL.triplets[label][part], []).append(key)
        prototypes = {name: sum(each) / len(each) for name, each in members.items()}
        for e, triplet in zip(queries, triplets, strict=True):
            if (name := SMALL.triplets[triplet][part]) in prototypes:
                below = sum(torch.exp(e @ p / temperature) for p in prototypes.values())
                literal = literal - torch.log(torch.exp(e @ prototypes[name] / temperature) / below)
    same_value_and_gradient(terl._prototypes(queries, torch.tensor(triplets)), literal / 3, queries)


@pytest.mark.parametrize("sizes", [[3, 3], [2, 2, 2, 2, 2], [12], [0, 5, 0, 1]])
def test_the_bank_wraps_around_and_keeps_the_latest(sizes):
    memory = bank.Bank(5, 1)
    for labels in torch.arange(sum(sizes)).split(sizes):
        memory.add(labels[:, None].float(), labels)
    keys, labels = memory.contents()
    assert sorted(labels.tolist()) == list(range(sum(sizes)))[-5:] and (keys[:, 0] == labels).all()


def test_each_key_belongs_to_its_own_frame_and_label():
    terl = objective()
    given = batch(terl, [[1, 0, 0, 0, 0], [1, 0, 1, 0, 1], [0, 0, 0, 0, 0], [0, 1, 0, 0, 0]])
    terl(given)
    expected = []
    for frame, triplet in ((1, 2), (1, 4), (3, 1)):
        encoded = terl.key_model(augment(given.pixels[[frame]], given.views[1].of([frame]), CPU))
        features, logits = encoded["features"], encoded["logits"]
        expected.append(normalize(terl.key_tail.mix(torch.cat([logits[:, [triplet]], features], 1))))
    terl.after_step()
    keys, labels = terl.bank.contents()
    assert labels.tolist() == [2, 4, 1]
    assert_close(keys, torch.cat(expected))


def test_the_whole_key_encoder_follows_by_momentum():
    terl = objective(momentum=0.9)
    pairs = [(terl.key_tail.mix.weight, terl.tail.mix.weight), (terl.key_model.head.bias, terl.model.head.bias)]
    before = [key.clone() for key, _ in pairs]
    for _, query in pairs:
        query.data += 1
    terl.after_step()
    assert_close([key for key, _ in pairs], [each + 0.1 for each in before])


def test_a_batch_with_no_tail_instance_still_trains():
    terl = objective()
    terms = terl(batch(terl, [[1, 0, 0, 0, 0], [0, 0, 0, 0, 0]]))
    sum(terms.values()).backward()
    terl.after_step()
    assert set(terms) == {"triplet", "instrument", "verb", "target"} and terl.bank.added == 0
    assert terl.model.head.weight.grad.abs().sum() > 0


def test_the_first_epoch_trains_only_parts_and_contrast():
    terl = objective(warmup_epochs=1)
    assert set(terl(batch(terl, np.eye(5)))) == {"instrument", "verb", "target", "contrast"}
    assert set(terl(batch(terl, np.eye(5), epoch=1))) > {"triplet", "tail", "contrast", "prototype"}


@pytest.mark.parametrize("backbone", ["test_vit", "test_convnext", "test_efficientnet"])
def test_any_backbone_and_a_vocabulary_with_no_instrument(backbone):
    terl = objective(Vocabulary.of([("cut", "duct"), ("pull", "duct"), ("cut", "vein")], ("verb", "target")), backbone)
    for seed in range(2):
        terms = terl(batch(terl, np.eye(3), seed))
        terl.after_step()
    assert set(terms) == {"triplet", "verb", "target", "tail", "contrast", "prototype"}
    assert all(0 < value < math.inf for value in terms.values())
    assert activation_map(terl.model.eval(), torch.rand(3, 64, 64), 0).ndim == 2


def test_with_its_weights_at_zero_terl_is_the_baseline_with_the_same_warm_up():
    terl = objective(warmup_epochs=1, tail_weight=0, alpha=0, beta=0)
    assert set(terl(batch(terl, np.eye(5)))) == {"instrument", "verb", "target"}
    later = batch(terl, np.eye(5), epoch=1)
    assert_close(terl(later), FrameObjective(terl.model, asymmetric, CPU)(later))


@pytest.mark.parametrize("parts", [1, 3])
def test_gradient_shares_are_those_of_each_terms_own_backward_pass(parts):
    terl = objective(backbone="test_vit", contrast_weight=0.1)
    terl.bank.add(normalize(torch.randn(8, terl.model.width)), torch.arange(8) % 5)
    given = batch(terl, np.eye(5))
    encoded = terl.model(augment(given.pixels, given.views[0], CPU))
    norms = {
        name: torch.autograd.grad(term, encoded["features"], retain_graph=True)[0].norm().item()
        for name, term in terl.terms(given._replace(seed=0), encoded).items()
    }
    terl.epoch_metrics()
    for part in given.parts(parts):
        terl(part)
    assert terl.epoch_metrics() == pytest.approx(
        {f"gradient_{name}": norm / sum(norms.values()) for name, norm in norms.items()}, rel=1e-3
    )
    assert len(norms) == 7 and terl.epoch_metrics() == {}
    assert all(each.grad is None for each in terl.parameters())


def test_a_short_run_gets_a_short_memory_and_the_papers_runs_keep_theirs():
    shares, settings = np.array([0.6, 0.3] + [0.05] * 10), TerlSettings()
    short = settings.for_run(200, 16, shares)
    assert (short.momentum, short.bank_size) == (0.95, pytest.approx(20 * 16 * 0.5, abs=1))
    assert settings.for_run(1, 16, np.array([0.5])).model_dump(include={"momentum", "bank_size"}) == {
        "momentum": 0,
        "bank_size": 1,
    }
    # TERL-B: 20 epochs of a quarter of 31 operations' frames, with 0.6 tail instances in a frame.
    assert settings.for_run(20 * 62_000 // 4 // 16, 16, np.full(12, 0.05)) == settings
    assert TerlSettings(memory=None).for_run(200, 16, shares).momentum == 0.999
