import csv
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import SMALL, TINY, weights_of, with_tools, write_predictions
from PIL import Image

import tercet
from tercet.data.dataset import BoxLabels, Dataset, Video
from tercet.models.backbone import frame_spec
from tercet.models.frame import FrameModel
from tercet.outputs.base import Values
from tercet.outputs.boxes import Boxes, _unpacked
from tercet.runtime import Runtime
from tercet.training.augment import Augment, augment


def labelled(name, frames, kinds, xywh, length):
    labels = np.zeros((length, len(SMALL)), bool)
    labels[frames, kinds] = True
    boxes = BoxLabels(np.array(frames), [SMALL.triplets[kind] for kind in kinds], np.array(xywh))
    return Video(name, np.arange(length), labels, boxes=boxes)


def dataset_of(*videos):
    return Dataset(Path(), "", SMALL, 1, list(videos))


def coco_ap(video, rows, category):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    truth, kinds = COCO(), [category(SMALL.triplets.index(kind)) for kind in video.boxes.kinds]
    boxes = zip(video.boxes.frames.tolist(), kinds, (1000 * video.boxes.xywh).tolist(), strict=True)
    truth.dataset = {
        "info": {},
        "images": [{"id": frame} for frame in video.frames.tolist()],
        "categories": [{"id": kind} for kind in range(len(SMALL))],
        "annotations": [
            {"id": n, "image_id": frame, "category_id": kind, "bbox": box, "area": box[2] * box[3], "iscrowd": 0}
            for n, (frame, kind, box) in enumerate(boxes, start=1)
        ],
    }
    truth.createIndex()
    found = [
        {"image_id": frame, "category_id": category(int(kind)), "score": score, "bbox": [1000 * each for each in box]}
        for frame, own in enumerate(rows.tolist())
        for kind, score, *box in own
        if score
    ]
    scorer = COCOeval(truth, truth.loadRes(found), "bbox")
    scorer.evaluate()
    scorer.accumulate()
    precision = scorer.eval["precision"][0, :, :, 0, -1]
    return 100 * precision[precision >= 0].mean()


@pytest.mark.parametrize("seed", range(6))
def test_detection_ap_agrees_with_pycocotools(seed):
    random = np.random.default_rng(seed)
    frames = np.sort(random.integers(0, 30, 50))
    kinds, xywh = random.integers(0, 4, 50), random.uniform((0, 0, 0.1, 0.1), (0.5, 0.5, 0.5, 0.5), (50, 4))
    video, rows = labelled("a", frames, kinds, xywh, 34), np.zeros((34, 30, 6))
    filled = np.zeros(34, int)
    for index in random.integers(0, 50, 110):  # Near misses, repeats, wrong names, and boxes in empty frames.
        frame = frames[index] if random.random() < 0.85 else random.integers(34)
        kind = kinds[index] if random.random() < 0.7 else random.integers(5)
        box = np.abs(xywh[index] + random.normal(0, 0.04, 4))
        rows[frame, filled[frame]] = kind, round(random.uniform(0.05, 1), 2 if seed % 2 else 9), *box
        filled[frame] += 1
    ours = Boxes().score(dataset_of(video), {video: Values(SMALL.names, rows)})
    assert ours["ivt"] == pytest.approx(coco_ap(video, rows, int))
    assert ours["i"] == pytest.approx(coco_ap(video, rows, lambda kind: int(kind >= 2)))
    assert all(5 < each < 95 for each in ours.values())


def test_an_instrument_without_its_box_is_neither_a_negative_nor_scored():
    video = labelled("a", [0], [0], [[0.1, 0.1, 0.3, 0.3]], 3)
    video.labels[1, 0] = True
    known, _ = _unpacked(Boxes().targets(dataset_of(video), video, (), SMALL))
    assert known.tolist() == [[1, 1], [0, 1], [1, 1]]
    rows = np.array([[[0, 0.5, 0.1, 0.1, 0.3, 0.3]], [[0, 0.9, 0.5, 0.5, 0.3, 0.3]], [[0] * 6]])
    assert Boxes().score(dataset_of(video), {video: Values(SMALL.names, rows)}) == {"i": 100, "ivt": 100}


def test_augmentation_moves_a_box_with_its_picture():
    settings = Augment(chance=1, vertical_flip=0.5, rotate=45, shift=0.1, scale=0.3, colour=0)
    views, (down, across) = settings.draw(40, np.random.default_rng(0)), (np.mgrid[:96, :96] + 0.5) / 96
    ellipse = ((across - 0.4) / 0.2) ** 2 + ((down - 0.3) / 0.1) ** 2 < 1
    pixels = np.broadcast_to(255 * ellipse.astype(np.uint8)[..., None], (40, 96, 96, 3)).copy()
    video = labelled("a", [0], [0], [[0.2, 0.2, 0.4, 0.2]], 1)
    _, boxes = _unpacked(Boxes().augmented(Boxes().targets(dataset_of(video), video, (), SMALL).repeat(40, 0), views))
    for image, (x, y, w, h) in zip(augment(pixels, views, Runtime.choose("cpu", "fp32")), boxes[:, 0, 3:], strict=True):
        seen = Image.fromarray((image[0] > 127).numpy()).getbbox()
        np.testing.assert_allclose(np.array(seen) / 96, [x, y, x + w, y + h], atol=0.02)


def test_the_loss_against_a_cell_by_cell_version():
    from torchvision.ops import generalized_box_iou

    torch.manual_seed(0)
    video = labelled("a", [0, 0, 0], [0, 1, 2], [[0.1, 0.1, 0.3, 0.3], [0.5, 0.6, 0.4, 0.3], [0.4, 0.1, 0.5, 0.5]], 2)
    video.labels[1, 2] = True  # A hook with no box.
    targets = torch.tensor(Boxes().targets(dataset_of(video), video, (), SMALL)).float()
    cells = torch.cartesian_prod(*[(torch.arange(4) + 0.5) / 4] * 2)
    corners = torch.cat([cells - torch.rand(2, 16, 2), cells + torch.rand(2, 16, 2)], 2)
    encoded = {"cells": cells, "maps": torch.randn(2, 2, 16), "corners": corners, "part 1": torch.randn(2, 16, 4)}
    wanted, total = torch.zeros(2, 2, 16), 0
    for (instrument, verb, _), (x, y, w, h) in zip(video.boxes.kinds, video.boxes.xywh.tolist(), strict=True):
        far = [((a - x - w / 2) / (0.2 * w)) ** 2 + ((b - y - h / 2) / (0.2 * h)) ** 2 for a, b in cells]
        bell, kind = (-torch.tensor(far) / 2).exp(), SMALL.part("instrument").names.index(instrument)
        wanted[0, kind], share = wanted[0, kind].maximum(bell / bell.max()), bell / bell.sum()
        total += 5 * share @ (1 - generalized_box_iou(corners[0], torch.tensor([[x, y, x + w, y + h]]))[:, 0])
        total -= 0.5 * (share @ encoded["part 1"][0]).log_softmax(0)[SMALL.part("verb").names.index(verb)]
    for frame, kind in ((0, 0), (0, 1), (1, 0)):
        p, y = encoded["maps"][frame, kind].sigmoid(), wanted[frame, kind]
        total -= ((p - y) ** 2 * (y * p.log() + (1 - y) * (1 - p).log())).sum()
        total -= (y / y.sum()) @ encoded["maps"][frame, kind].log_softmax(0) if y.any() else 0
    torch.testing.assert_close(Boxes().loss(encoded, targets, None), total / 2, atol=1e-3, rtol=1e-4)


def test_a_trained_model_finds_two_graspers_as_two(boxed_run):
    assert boxed_run.evaluations[1].to_json()["detection"]["ivt"] > 60
    session, right = tercet.Session(boxed_run.model, hide_outside=False), []
    for image, boxes in (with_tools([99, seed]) for seed in range(60)):
        if [name for name, *_ in boxes] == ["grasper"] * 2:
            found = sorted(session.step(image).outputs["boxes"], key=lambda box: box["x"])
            sides = [(box["action"], box["x"] + box["w"] / 2 > 0.5) for box in found]
            right.append(sides == [("grasper/retract/liver", False), ("grasper/retract/liver", True)])
    assert len(right) > 5 and np.mean(right) > 0.6


def test_the_challenges_json_has_the_boxes_of_the_table(tmp_path, boxed_run, boxed_data):
    tercet.predict(boxed_run.model, boxed_data / "videos/case0", tmp_path, challenge=True)
    rows = list(csv.DictReader((tmp_path / "boxes/case0.csv").read_text().splitlines()))
    assert list(rows[0]) == ["frame", "time_s", "action", "score", "x", "y", "w", "h"]
    content = json.loads((tmp_path / "case0.json").read_text())
    found = [(frame, each) for frame, entry in content.items() for each in entry["detection"]]
    for row, (frame, each) in zip(rows, found, strict=True):
        assert (row["frame"], row["action"]) == (frame, SMALL.names[each["triplet"]])
        assert each["instrument"] == [row["action"].startswith("hook"), *(float(row[key]) for key in list(row)[3:])]


def test_another_tools_boxes_are_scored_and_pixels_refused(tmp_path, boxed_data):
    video = tercet.load_dataset(boxed_data)["case1"]
    folder = write_predictions(
        tmp_path / "p", {"case1": (video.frames, video.labels * 1.0)}, sources={"case1": video.source}
    )
    boxes = zip(video.boxes.frames, video.boxes.kinds, video.boxes.xywh, strict=True)
    lines = [";".join(map(str, [frame, "/".join(kind).upper(), 0.9, *xywh])) for frame, kind, xywh in boxes]
    (folder / "boxes").mkdir()
    (folder / "boxes/case1.csv").write_text("\n".join(["Frame;Action;Score;X;Y;W;H", *lines]))
    assert tercet.evaluate(folder, boxed_data).to_json()["detection"] == {"i": 100, "ivt": 100}
    (folder / "boxes/case1.csv").write_text("frame,action,score,x,y,w,h\n0,hook/cut/duct,0.9,10,10,20,20")
    with pytest.raises(tercet.TercetError, match="row 2"):
        tercet.evaluate(folder, boxed_data)


@pytest.mark.parametrize("backbone", ["resnet18", "test_vit", "test_convnext", "swin_tiny_patch4_window7_224"])
def test_the_instrument_head_leaves_the_pooled_features_as_they_are(backbone):
    spec = frame_spec(backbone, 64).model_copy(update={"outputs": {"boxes": SMALL.names}})
    model, images = FrameModel(spec, SMALL).eval(), 255 * torch.rand(2, 3, 64, 64)
    encoded = model(images)
    torch.testing.assert_close(encoded["features"], model.backbone(model.normalised(images)))
    assert encoded["boxes"].shape[:2] == (2, 8) and encoded["boxes"].isfinite().all()


def test_without_boxes_the_model_is_the_one_that_learns_none(tmp_path, video_data):
    models = [
        tercet.train(video_data, tmp_path / str(each), set=TINY | {"outputs": each}).model for each in ("all", None)
    ]
    assert weights_of(models[0]) == weights_of(models[1])
