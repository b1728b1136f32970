"""What a short script would do in place of each feature in `features.py`. Each takes that feature's arguments.

They check nothing, save no model and cannot resume, so they are floors to compare with rather than equals.
"""

import json
from pathlib import Path

import av
import inputs
import numpy as np
import timm
import torch
from matplotlib.figure import Figure
from PIL import Image
from sklearn.metrics import average_precision_score
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits as bce

from tercet.vocabulary import CHOLEC


def _labels(path):
    rows = json.loads(path.read_text())["annotations"].values()
    table = np.zeros((len(rows), 100), bool)
    for frame, instances in enumerate(rows):
        table[frame, [each[0] for each in instances]] = True
    return table


def _scores(path):
    return np.loadtxt(path, delimiter=",", skiprows=1)[:, 2:]


def _tensor(images):
    return torch.tensor(np.stack([each.resize((64, 64), Image.BILINEAR) for each in images])).permute(0, 3, 1, 2) / 255


def _files(data):
    return sorted(data.glob("videos/*/*.png"))


def _model():
    return timm.create_model("test_resnet", num_classes=100)


def _fit(model, batches):
    optimizer = torch.optim.Adam(model.parameters())
    for given, targets in batches:
        optimizer.zero_grad()
        bce(model(given), targets).backward()
        optimizer.step()
    return model.eval()


@torch.no_grad()
def _outputs(model, files):
    return torch.cat([model(_tensor(map(Image.open, files[n : n + 16]))) for n in range(0, len(files), 16)])


def check(data):
    return [_labels(path) for path in sorted(data.glob("labels/*.json"))]


def cache(data):
    return [np.asarray(Image.open(path).resize((224, 224), Image.BILINEAR)) for path in _files(data)]


def train(data, targets=None, **_):
    files = _files(data)
    targets = torch.tensor(np.concatenate(check(data))).float() if targets is None else targets
    order = torch.randperm(len(files)).split(16)
    return _fit(_model(), ((_tensor(Image.open(files[n]) for n in rows), targets[rows]) for rows in order))


def distil(data, **_):
    train(data, _outputs(train(data), _files(data)).sigmoid())


def _features(data):
    model, labels = train(data), [torch.tensor(each).float() for each in check(data)]
    model.reset_classifier(0)
    return _outputs(model, _files(data)).split([len(each) for each in labels]), labels, model.num_features


def tcn(data, **_):
    features, labels, width = _features(data)
    layers = [
        [nn.Conv1d(64, 64, 3, padding=2**n, dilation=2**n), nn.ReLU(), nn.Conv1d(64, 64, 1)] for n in [*range(12)] * 4
    ]
    model = nn.Sequential(nn.Conv1d(width, 64, 1), *(nn.Sequential(*each) for each in layers), nn.Conv1d(64, 100, 1))
    _fit(model, ((x.T, y.T) for x, y in zip(features, labels, strict=True)))


def decoder(data, **_):
    features, labels, width = _features(data)
    for window in (4, 6, 9):
        layers = [nn.TransformerEncoderLayer(width, 4, width, batch_first=True) for _ in range(3)]
        windows, targets = torch.cat(features).unfold(0, window, 1).mT, torch.cat(labels)[window - 1 :]
        model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(window * width, 100))
        _fit(model, zip(windows.split(64), targets.split(64), strict=True))


def predict_frames(model, data, out):
    out.parent.mkdir(exist_ok=True)
    np.savetxt(out, _outputs(_model().eval(), _files(data)).sigmoid(), delimiter=",")


@torch.no_grad()
def predict_video(model, video, out):
    """Every frame converted to RGB, as a loop over OpenCV's `read` does, and one a second scored."""
    with av.open(str(video)) as file:
        frames = (frame.to_ndarray(format="rgb24") for frame in file.decode(video=0))
        _model().eval()(_tensor(Image.fromarray(frame) for n, frame in enumerate(frames) if n % 25 == 0))


def evaluate(predictions, labels):
    """scikit-learn for each video and class that occurs, for the six APs and nothing else."""
    for path in sorted(labels.glob("labels/*.json")):
        truth, scores = _labels(path), _scores(predictions / f"{path.stem}.csv")
        for each in CHOLEC.components.values():
            for y, s in zip(each.project(truth).T, each.project(scores).T, strict=True):
                y.any() and average_precision_score(y, s)


def compare(predictions, labels):
    """Each model's APs, with no interval."""
    for each in predictions:
        evaluate(each, labels)


def report(predictions, out):
    """A heat map of the scores."""
    figure = Figure((12, 6))
    figure.subplots().imshow(_scores(next(Path(predictions).glob("*.csv"))).T, aspect="auto")
    out.parent.mkdir(exist_ok=True)
    figure.savefig(out.with_suffix(".png"))


@torch.no_grad()
def live(model, count):
    network, image = _model().eval(), inputs.picture(np.random.default_rng(0), (854, 480))
    for _ in range(count):
        network(_tensor([image])).sigmoid()
