"""Other people's checkpoints. Foundation models' are written here in their own layouts, with random values."""

import argparse
import re
from dataclasses import replace

import huggingface_hub
import pytest
import timm
import torch
from helpers import TINY
from torchvision.models import ConvNeXt, SwinTransformer, VisionTransformer, resnet18
from torchvision.models.convnext import CNBlockConfig

import tercet
from tercet import TercetError
from tercet.models.backbone import create, frame_spec, new_backbone
from tercet.models.checkpoints import load_whole
from tercet.models.presets import PRESETS
from tercet.models.store import read_spec


def shaken(model):
    """With no two layers alike, as norms and biases are at first."""
    for parameter in model.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    return model.eval()


def under(prefix, weights):
    return {prefix + name: each for name, each in weights.items()}


def small_convnext():
    model = ConvNeXt([CNBlockConfig(*each) for each in ((8, 16, 1), (16, 24, 2), (24, 32, 1), (32, None, 1))])
    model.classifier[2] = torch.nn.Identity()
    return model, create("convnext_large", depths=(1, 2, 1, 1), dims=(8, 16, 24, 32))


def small_swin():
    model = SwinTransformer([4, 4], 12, [2, 2], [2, 3], [7, 7])
    model.head = torch.nn.Identity()
    return model, create("swin_tiny_patch4_window7_224", embed_dim=12, depths=(2, 2), num_heads=(2, 3), img_size=112)


def small_vit():
    model = VisionTransformer(112, 16, 2, 2, 16, 64)
    model.heads = torch.nn.Identity()
    return model, timm.create_model(
        "vit_base_patch16_224", num_classes=0, img_size=112, embed_dim=16, depth=2, num_heads=2
    )


def whole_resnet():
    model = resnet18()
    model.fc = torch.nn.Identity()
    return model, create("resnet18")


@pytest.mark.parametrize("pair", [small_convnext, small_swin, small_vit, whole_resnet])
def test_torchvisions_networks_give_the_same_features_from_a_dino_checkpoint(pair):
    (theirs, ours), images = pair(), torch.randn(2, 3, 112, 112)
    student = under("module.backbone.", pair()[0].state_dict())
    teacher = under("backbone.", shaken(theirs).state_dict()) | {"head.mlp.0.weight": torch.zeros(4, 4)}
    load_whole(
        ours, {"student": student, "teacher": teacher, "optimizer": {"state": {0: {}}}, "epoch": 3}, "file", "it"
    )
    torch.testing.assert_close(ours.eval()(images), theirs(images), atol=2e-4, rtol=1e-3)


def test_two_networks_in_one_file_are_refused_unless_they_are_the_same():
    one, other = (create("test_resnet").state_dict() for _ in range(2))
    load_whole(create("test_resnet"), {"left": one, "right": one}, "file", "test_resnet")
    with pytest.raises(TercetError, match="more than one test_resnet, under left, right"):
        load_whole(create("test_resnet"), {"left": one, "right": other}, "file", "test_resnet")


def lemonfm():
    theirs = shaken(small_convnext()[0])
    content = {"teacher": under("backbone.", theirs.state_dict()), "args": argparse.Namespace(arch="convnext_large")}
    return content, {"depths": (1, 2, 1, 1), "dims": (8, 16, 24, 32)}, theirs


def surgenet_dino():
    small = {"embed_dim": 16, "depth": 2, "num_heads": 2}
    theirs = shaken(create("vit_base_patch14_dinov2", img_size=336, **small))
    content = theirs.state_dict() | {"mask_token": torch.zeros(1, 16)}
    theirs.set_input_size(112)
    return content, small, theirs


def endovit():
    small = {"embed_dim": 16, "depth": 2, "num_heads": 2}
    theirs = shaken(create("vit_base_patch16_224", **small))
    decoder = {"mask_token": torch.zeros(1, 1, 8), "decoder_blocks.0.norm1.weight": torch.ones(8)}
    content = {"model": theirs.state_dict() | decoder}
    theirs.set_input_size(112)
    return content, small, theirs


def surgenet_xl():
    theirs, content = shaken(create("caformer_s18", plain_relu=True)), {"head.mlp.0.weight": torch.zeros(4, 4)}
    for name, each in theirs.state_dict().items():
        for pattern, original in (
            (r"^stem\.norm", "downsample_layers.0.post_norm"),
            (r"^stem", "downsample_layers.0"),
            (r"^stages\.(\d)\.downsample\.norm", r"downsample_layers.\1.pre_norm"),
            (r"^stages\.(\d)\.downsample", r"downsample_layers.\1"),
            (r"\.blocks|^head\.", ""),
        ):
            name = re.sub(pattern, original, name)
        content[name] = each.squeeze() if re.search("pwconv|fc", name) else each
    assert not any(".act" in name for name in content)
    return content, {}, theirs


@pytest.mark.parametrize("layout", [lemonfm, surgenet_dino, endovit, surgenet_xl])
def test_each_preset_loads_its_own_layout_from_the_hub(tmp_path, monkeypatch, layout):
    name, (content, small, theirs), asked = layout.__name__.replace("_", "-"), layout(), []
    torch.save(content, tmp_path / "file.pth")
    monkeypatch.setitem(PRESETS, name, replace(PRESETS[name], arguments=PRESETS[name].arguments | small))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *at: asked.append(at) or str(tmp_path / "file.pth"))
    spec, images = frame_spec(name, 112), torch.randn(2, 3, 112, 112)
    ours = new_backbone(name, spec, "pretrained", 0).eval()
    torch.testing.assert_close(ours(images), theirs(images), atol=2e-4, rtol=1e-3)
    assert ["/".join(each) for each in asked] == [PRESETS[name].file] and spec.mean == PRESETS[name].mean
    create(spec.backbone, **spec.backbone_args).load_state_dict(ours.state_dict())


def test_a_presets_operations_count_as_seen_and_its_licence_travels(tmp_path, monkeypatch, frames_data, capsys):
    content, small, _ = endovit()
    torch.save(content, tmp_path / "copy.pth")
    monkeypatch.setitem(PRESETS, "endovit", replace(PRESETS["endovit"], arguments=small))
    data = tercet.load_dataset(frames_data)
    data["case0"].official_id = "cholec:68"
    changes = TINY | {"backbone": "endovit", "weights": str(tmp_path / "copy.pth"), "epochs": 1}
    with pytest.raises(TercetError, match="backbone has seen the test videos case0"):
        tercet.train(data, tmp_path / "run", split="leave-one-out", fold=1, set=changes)
    run = tercet.train(data, tmp_path / "run", split="leave-one-out", fold=1, set=changes, allow_seen=True)
    assert "was pre-trained on case0, so the score is too high" in " ".join(run.evaluations[1].notes)
    assert "Cholec80, ESAD" in capsys.readouterr().err
    with pytest.raises(TercetError, match="was pre-trained on case0"):
        tercet.evaluate(run.folder, data)
    tuned = read_spec(tercet.train(data, tmp_path / "tuned", set={"init": str(run.model), "epochs": 1}).model)
    assert "cholec:68" in tuned.card.pretrained_on and tuned.card.licences[0].startswith("endovit")
    assert tuned.members[0].frame.std == PRESETS["endovit"].std


def test_any_file_on_the_hub_serves_with_its_own_normalisation(tmp_path, monkeypatch, frames_data):
    torch.save({"model": under("encoder.", create("test_resnet").state_dict())}, tmp_path / "file.pth")
    files = {("someone/weights", "runs/last.pth"): str(tmp_path / "file.pth")}
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *at: files[at])
    changes = TINY | {"weights": "hf-hub:someone/weights/runs/last.pth", "mean": [0.3, 0.2, 0.1], "std": [0.2] * 3}
    frame = tercet.load(tercet.train(frames_data, tmp_path / "run", set=changes).model).network.each()[0].frame
    assert frame.mean.flatten().tolist() == pytest.approx([76.5, 51, 25.5]) and frame.spec.std == (0.2, 0.2, 0.2)
