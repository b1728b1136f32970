import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import SMALL

import tercet
from tercet import TercetError

REFERENCE = {"i": 66.0991, "v": 42.8169, "t": 28.0116, "iv": 22.6923, "it": 21.6045, "ivt": 17.2528}


@pytest.mark.parametrize(
    ("size", "protocol", "ivt"), [(1, "official", 17.2528), (37, "challenge", 18.7196), (9999, "pooled", 17.0121)]
)
def test_shuffled_batches_give_the_reference_values(real, size, protocol, ivt):
    dataset, rows = tercet.load_dataset(real / "cholect50-labels"), []
    for path in (real / "cholect50-predictions").iterdir():
        table, video = np.loadtxt(path, delimiter=","), dataset[path.stem]
        rows.append((video.only(table[:, 0]).labels, table[:, 1:], [path.stem] * len(table)))
    labels, scores, videos = map(np.concatenate, zip(*rows, strict=True))
    metric, order = tercet.TripletAP("cholect50", protocol), np.random.default_rng(size).permutation(len(labels))
    for batch in np.split(order, range(size, len(order), size)):
        metric.update(labels[batch], scores[batch], videos[batch])
    found = metric.compute().mean_ap
    assert round(found["ivt"], 4) == ivt and (protocol != "official" or found == pytest.approx(REFERENCE, abs=5e-5))


def test_tensors_from_padded_processes_merge_to_what_evaluate_gives(frames_data):
    dataset, random = tercet.load_dataset(frames_data), np.random.default_rng(0)
    scores = {
        video.name: torch.tensor(random.random((24, 5)) + video.labels).div(2).bfloat16() for video in dataset.videos
    }
    metrics = [tercet.TripletAP(SMALL.names) for _ in range(2)]
    for number, video in enumerate(dataset.videos):
        for metric, rows in zip(metrics, (slice(0, 14), slice(11, 24)), strict=True):
            own = torch.tensor(video.labels[rows]), scores[video.name][rows].requires_grad_()
            metric.update(*own, torch.full([len(own[0])], number), torch.tensor(video.frames[rows]))
    ours, theirs = metrics[0].merge(pickle.loads(pickle.dumps(metrics[1]))).compute(), tercet.evaluate(scores, dataset)
    assert (ours.mean_ap, ours.intervals, ours.top_k, ours.frames) == (
        theirs.mean_ap,
        theirs.intervals,
        theirs.top_k,
        144,
    )


def test_it_needs_no_pytorch():
    code = "import sys, tercet; m = tercet.TripletAP(['a', 'b']); m.update([[1, 0]], [[.9, .2]], 1); print(m.compute())"
    done = subprocess.run(
        [sys.executable, "-c", f"{code}; assert 'torch' not in sys.modules"], capture_output=True, text=True
    )
    assert not done.returncode and "IVT 100.0" in done.stdout


@pytest.mark.parametrize(
    "given",
    [
        ([[1, 0]], [[1, 0, 0]], "v"),
        ([[0.9, 0.2]], [[1, 0]], "v"),
        ([[1, 0]], [[np.nan, 0]], "v"),
        ("a", "b", "v"),
        ([[1, 0]], [[1, 0]], [1, 2]),
    ],
)
def test_wrong_arguments_get_tercets_own_error(given):
    with pytest.raises(TercetError, match="Expected"):
        tercet.TripletAP(["a", "b"]).update(*given)
