import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import conv1d, pad
from torch.testing import assert_close

from tercet.models import decoder, tcn
from tercet.models.smoother import Smoother
from tercet.models.spec import DecoderSpec, SmoothingSpec, TcnSpec
from tercet.training.batches import Sequences, VideoBatches, WindowBatches


def make(kind):
    torch.manual_seed(0)
    if kind == "smoother":
        return Smoother(SmoothingSpec(seconds=3, limit=1), 1, 8)
    if kind == "decoder":
        return decoder.Decoder.published(DecoderSpec(), 8, 3).eval()
    return tcn.Tcn(TcnSpec(causal=kind == "causal", stages=2, layers=4, width=6), 8, 3).eval()


def video(seed, length=70):
    generator = torch.Generator().manual_seed(seed)
    steps = torch.tensor([1, 1, 1, 1, 1, 2, 5, 40])[torch.randint(8, (length,), generator=generator)]
    return torch.randn(length, 8, generator=generator), steps.cumsum(0) - steps[0]


@pytest.mark.parametrize("kind", ["causal", "offline"])
def test_the_tcn_equals_masked_dilated_convolutions_on_the_full_timeline(kind):
    model, (features, frames) = make(kind), video(0)
    mask = torch.zeros(frames[-1] + 1).index_fill(0, frames, 1)
    x, levels = torch.zeros(6, len(mask)).index_copy(1, frames, model.project(features).T), []
    for stage in model.stages:
        for number, layer in enumerate(stage):
            d, kernel = 2**number, layer.dilated.weight.view(6, 3, 6).transpose(1, 2)
            hidden = conv1d(pad(x, (2 * d, 0) if kind == "causal" else (d, d)), kernel, layer.dilated.bias, dilation=d)
            x = (x + layer.pointwise(hidden.relu().T).T) * mask
        levels.append(x.T[frames])
    assert_close(model(features, frames), torch.stack([model.head(levels[0] + levels[1]), model.head(levels[1])]))


def test_a_decoder_layer_equals_pytorchs_encoder_layer():
    ours = make("decoder").windows[0].layers[0]
    theirs = nn.TransformerEncoderLayer(8, 4, 8, 0.0, "gelu", batch_first=True, norm_first=True)
    theirs.self_attn.in_proj_weight.data = torch.cat([ours.query.weight, ours.key_value.weight])
    theirs.self_attn.in_proj_bias.data = torch.cat([ours.query.bias, ours.key_value.bias])
    theirs.self_attn.out_proj, theirs.linear1, theirs.linear2 = ours.out, ours.feed_forward[1], ours.feed_forward[3]
    x, present = torch.randn(2, 4, 8), torch.tensor([[True] * 4, [False, True, False, True]])
    assert_close(ours(x, present, 4), theirs(x, src_key_padding_mask=~present))
    assert_close(ours(x, present, 1), ours(x, present, 4)[:, -1:])


@pytest.mark.parametrize("kind", ["causal", "decoder", "smoother"])
@pytest.mark.parametrize("seed", range(4))
def test_no_later_frame_matters_and_stepping_equals_the_whole_pass(kind, seed):
    model, (features, frames) = make(kind), video(seed)
    whole, cut = model(features, frames), 10 + 15 * seed
    changed = torch.cat([features[:cut], features[cut:] + 5 * torch.randn(70 - cut, 8)])
    assert torch.equal(model(changed, frames)[:, :cut], whole[:, :cut])
    state = model.history.empty()
    with torch.no_grad():
        assert_close(
            torch.cat([model.step(f[None], n, state) for f, n in zip(features, frames, strict=True)], 1), whole
        )


@pytest.mark.parametrize(("fps", "lags"), [(1, range(1, 33)), (0.2, range(1, 8)), (5, range(5, 161, 5))])
def test_smoothing_against_its_definition(fps, lags):
    logits, frames = video(1, 1100)
    logits, frames = 3 * logits[:, :2], frames.tolist()
    by_frame, expected = dict(zip(frames, logits.numpy(), strict=True)), []
    for frame, own in by_frame.items():
        past = [(np.exp(-lag / fps / 8), by_frame[frame - lag]) for lag in lags if frame - lag in by_frame]
        expected.append(own + sum(w * np.clip(z - own, -3, 3) for w, z in past) / (1 + sum(w for w, _ in past)))
    np.testing.assert_allclose(Smoother(SmoothingSpec(), fps, 2)(logits, torch.tensor(frames))[0], expected, atol=1e-5)


def test_smoothing_removes_a_flicker_and_does_not_delay_a_sure_action():
    logits = torch.full((60, 1), -4.0)
    logits[20], logits[40:43] = 1.0, 4.0
    smoothed = Smoother(SmoothingSpec(), 1, 1)(logits, torch.arange(60))[0, :, 0]
    assert (smoothed > 0).nonzero().ravel().tolist() == [40, 41, 42]


def test_the_offline_tcn_does_look_ahead():
    model, features = make("offline"), torch.randn(9, 8)
    assert not torch.allclose(model(features, torch.arange(9))[:, :5], model(features[:5], torch.arange(5)))


@pytest.mark.parametrize("kind", ["causal", "offline", "decoder", "smoother"])
def test_frames_a_minute_apart_are_not_neighbours(kind):
    model, features = make(kind), torch.randn(2, 8)
    alone = model(features[1:], torch.tensor([60]))
    assert_close(model(features, torch.tensor([0, 60]))[:, 1:], alone)
    assert not torch.allclose(model(features, torch.tensor([59, 60]))[:, 1:], alone)


def test_recomputing_activations_changes_no_gradient(monkeypatch):
    gradients = []
    for limit in (1000, 0):
        monkeypatch.setattr(tcn, "_RECOMPUTE_ABOVE_FRAMES", limit)
        model = make("offline").train()
        gradients.append(torch.autograd.grad(model(*video(0)).square().sum(), list(model.parameters())))
    assert_close(*gradients)


def test_training_windows_never_cross_videos():
    model, videos = make("decoder"), [video(seed, 12) for seed in range(3)]
    alone = torch.cat([model(*each) for each in videos], dim=1)
    data = Sequences(torch.cat([f for f, _ in videos]).numpy(), np.arange(36)[:, None], [n.numpy() for _, n in videos])
    batches = list(WindowBatches(data, 8, 6, 0).epoch(0, 0))
    assert sorted(row for batch in batches for row in batch.targets[:, 0]) == list(range(36))
    for batch in batches:
        assert_close(model(*map(torch.as_tensor, batch[:3])), alone[:, batch.targets[:, 0].astype(int)])


def test_video_batches_are_whole_or_clips_and_keep_rows_together():
    rows = np.arange(3000)[:, None]
    batches = VideoBatches(Sequences(rows, rows, [np.arange(1500), np.arange(1500) + 1500]), 0.7, 0)
    drawn = [batch for epoch in range(200) for batch in batches.epoch(epoch, 0)]
    assert all((b.features[:, 0] == b.frames).all() and (b.targets[:, 0] == b.frames).all() for b in drawn)
    clips = [len(batch.frames) for batch in drawn if len(batch.frames) < 1500]
    assert 90 < len(clips) < 150 and min(clips) >= 10 and max(clips) <= 999


def test_tod_is_the_mean_of_the_frame_model_and_three_decoders():
    logits, from_frame = torch.randn(3, 5, 4), torch.rand(5, 2)
    expected = torch.stack([from_frame, *logits[..., :2].sigmoid()]).mean(0)
    assert_close(make("decoder").probabilities(logits, from_frame), expected)
