import csv
import io
import json
from collections import defaultdict

import numpy as np
import pytest
import scipy.stats
from helpers import TINY, command, write_predictions
from pages import scores

import tercet
from tercet import TercetError


def literal(path):
    """Seconds, count, first and last of each thing in a CholecT50 label file."""
    content, seconds = json.loads(path.read_text()), defaultdict(set)
    for frame, rows in content["annotations"].items():
        for row in rows:
            if row[0] >= 0:
                name = content["categories"]["triplet"][str(row[0])].replace(",", "/")
                seconds["action", name].add(int(frame))
                seconds["instrument", name.split("/")[0]].add(int(frame))
            if row[-1] >= 0:
                seconds["phase", content["categories"]["phase"][str(row[-1])]].add(int(frame))
    found = {
        key: (len(own), sum(n - 1 not in own for n in own), min(own), max(own) + 1) for key, own in seconds.items()
    }
    idle = sum(all(row[0] < 0 for row in rows) for rows in content["annotations"].values())
    return found | {
        ("time", "observed"): (len(content["annotations"]), None, None, None),
        ("time", "idle"): (idle, None, None, None),
    }


def require_literal(root):
    found = defaultdict(dict)
    for row in tercet.stats(root).records():
        found[row["operation"]][row["kind"], row["name"]] = row["seconds"], row["count"], row["first_s"], row["last_s"]
    assert found == {path.stem: literal(path) for path in (root / "labels").iterdir()}


def test_real_labels_against_a_literal_count(real):
    require_literal(real / "cholect50-labels")


def test_labels_with_gaps_against_a_literal_count(frames_data):
    require_literal(frames_data)


def test_predictions_add_up_what_find_gives_and_not_what_is_hidden(tmp_path):
    predictions = write_predictions(tmp_path / "p", {"=v": scores()})
    (tmp_path / "not-videos/=v.mp4").unlink()
    (tmp_path / "hide.csv").write_text("video,start,end\n=v,18,26\n")
    done = command("stats", predictions, "--exclude", tmp_path / "hide.csv")
    rows = {row["name"]: row for row in csv.DictReader(io.StringIO(done.stdout))}
    assert [float(rows[name]["seconds"]) for name in ("observed", "idle", "hook", "hook/cut/duct")] == [22, 8, 8, 6]
    assert rows["hook"]["count"] == "2" and rows["hook"]["operation"] == "'=v" and "not been measured" in done.stderr


def test_order_with_links_to_the_moments(tmp_path):
    frames, table = scores()
    tables = {"a b": (frames, table), "c": (frames, table[::-1]), "d": (frames, table * (np.arange(5) == 0))}
    predictions = write_predictions(tmp_path / "p", tables)
    order = tercet.stats(predictions, order=["retract", "*/cut/duct"], report=tmp_path / "r").order
    assert [each.answer for each in order] == ["yes", "no", "only the first"]
    assert order[0].second_link == f"{tmp_path.as_uri()}/r/operations/a%20b/index.html#t=12"
    assert {each.answer for each in tercet.stats(predictions, order=["grasp", "grasp"]).order} == {"neither"}


def test_groups_against_students_and_welchs_intervals(tmp_path):
    random = np.random.default_rng(0)
    seconds = {"A": random.integers(1, 50, 6), "B": random.integers(1, 99, 9), "C": [5]}
    rows = [
        f"{who}{n}x,0,{end},cut,{who.lower() if n else who}\n"
        for who, own in seconds.items()
        for n, end in enumerate(own)
    ]
    (tmp_path / "labels.csv").write_text("video,start,end,verb,Surgeon\n" + "".join(rows))
    first, second, third = (row for row in tercet.stats(tmp_path, by="surgeon").records() if row["name"] == "cut")
    assert (first["low"], first["high"]) == pytest.approx(
        scipy.stats.ttest_1samp(seconds["A"], 0).confidence_interval()
    )
    welch = scipy.stats.ttest_ind(seconds["B"], seconds["A"], equal_var=False).confidence_interval()
    assert (second["difference_low"], second["difference_high"]) == pytest.approx(welch)
    assert third["mean_s"] == 5 and third["low"] is third["difference_low"] is None
    with pytest.raises(TercetError, match="There are: surgeon"):
        tercet.stats(tmp_path, by="ward")


def test_predictions_carry_the_error_that_their_models_run_measured(tmp_path, frames_data):
    run = tercet.train(frames_data, tmp_path / "run", split="2-fold", fold=1, set=TINY)
    (tmp_path / "operations.csv").write_text(f"operation,file,surgeon\nop,{frames_data}/videos/case0,A\n")
    tercet.predict(run.model, tmp_path / "operations.csv", tmp_path / "p")
    measured = run.evaluations[1].events.per_instrument["grasper"]
    for result in (
        tercet.stats(tmp_path / "p", by="surgeon", threshold=0.01),
        tercet.stats(run.folder, threshold=0.01),
    ):
        row = next(row for row in result.records() if row["name"] == "grasper")
        assert row["recall"] == pytest.approx(measured.recall) and "measured on 3 operations" in result.notes[0]
