"""`stats` and a report's first page for a large archive, and `TripletAP` for a fold.

python benchmarks/archive.py WORK [OPERATIONS]

The archive is 20 synthetic operations of an hour, each linked under many names, so its files are read from memory.
"""

import os
import sys
import time
from pathlib import Path

import inputs
import numpy as np
from run import heading, measure, row
from scipy.ndimage import gaussian_filter1d

import tercet
from tercet.files import write_json
from tercet.grids import write_numbers
from tercet.predictions.card import Card
from tercet.predictions.folder import MANIFEST, Entry, Manifest
from tercet.vocabulary import CHOLEC, CHOLEC_PHASES

DISTINCT, FRAMES = 20, np.arange(3600)


def scores(random, labels):
    """Noisy, and smooth in time, as a calibrated model's are."""
    logits = 6.0 * labels - 5.5 + 2 * gaussian_filter1d(random.normal(0, 1.3, labels.shape), 2, axis=0)
    return 1 / (1 + np.exp(-logits))


def archive(folder, count):
    for number in range(count):
        random, files = np.random.default_rng(number), [folder / each for each in ("", "phases")]
        if number < DISTINCT:
            phases = np.eye(len(CHOLEC_PHASES))[inputs.phases(len(FRAMES))]
            tables = (CHOLEC.names, inputs.timeline(random, len(FRAMES))), (CHOLEC_PHASES, phases)
            for place, (names, labels) in zip(files, tables, strict=True):
                write_numbers(place / f"op{number}.csv", FRAMES, FRAMES, names, scores(random, labels))
        else:
            for place in files:
                os.link(place / f"op{number % DISTINCT}.csv", place / f"op{number}.csv")
    card = Card(id="synthetic", vocabulary=CHOLEC, fps=1, calibrated=True, outputs={"phase": CHOLEC_PHASES})
    entry = Entry(model=card.id, source="", fingerprint="", stamp="", fps=1, outside=[])
    videos = {f"op{number}": entry for number in range(count)}
    write_json(folder / MANIFEST, Manifest(models={card.id: card}, videos=videos).model_dump(mode="json"))


def metric_seconds():
    """Nine videos of 2,000 frames, in shuffled batches of 64."""
    random = np.random.default_rng(0)
    labels = np.concatenate([inputs.timeline(random, 2000) for _ in range(9)])
    given, videos = scores(random, labels).astype(np.float32), np.arange(len(labels)) // 2000
    metric, batches = tercet.TripletAP(), random.permutation(len(labels))[: len(labels) // 64 * 64].reshape(-1, 64)
    started = time.perf_counter()
    for batch in batches:
        metric.update(labels[batch], given[batch], videos[batch])
    metric.compute()
    return time.perf_counter() - started


def main():
    work, count = Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 2000
    folder = inputs.once(work / f"archive-{count}", lambda path: archive(path, count))
    heading("Job", "Seconds", "Peak MB")
    row("TripletAP", f"{metric_seconds():.2f}", "")
    for arguments in (["stats", folder], ["report", folder, "--first-page", "--out", work / "report"]):
        measured = measure("-m", "tercet", *arguments)
        row(arguments[0], f"{measured.seconds:.1f}", f"{measured.megabytes:.0f}")


if __name__ == "__main__":
    main()
