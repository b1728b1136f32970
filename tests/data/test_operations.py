import csv
import io

import numpy as np
import openpyxl
import pytest
from helpers import TINY, brightness, command, labelled, problems, write_operation

import tercet
from tercet import TercetError
from tercet.data.inputs import read_inputs

JOINED = "operation,file,patient,surgeon\nop1,videos/a.mp4,P1,X\nop1,b.mp4,,\n"


def test_parts_play_on_one_clock_in_every_command(ward, models):
    (ward / "operations.csv").write_text(JOINED)
    assert labelled(ward, "video,start,end,verb\nop1,7,9,cut\n") == {("op1", 7, "cut"), ("op1", 8, "cut")}
    (video,) = tercet.load_dataset(ward).videos
    assert video.patient == "p1" and len(video.frames) == 16
    assert [round(level, -1) for _, level in video.source.read(1, np.mean, [7, 8])] == [50, 150]
    out = ward.with_name(f"{ward.name}-out")
    (ward / "hide.csv").write_text("video,start,end\nop1,6,10\n")
    options = {"overlay": True, "exclude": ward / "hide.csv", "hide_outside": False}
    assert tercet.predict(models["frame"], ward / "operations.csv", out, **options).written == ["op1"]
    assert tercet.predict(models["frame"], ward / "videos", out).skipped == ["op1"]
    assert (brightness(out / "overlays/op1.mp4", 1) < 20).nonzero()[0].tolist() == [6, 7, 8, 9]
    assert next(tercet.live(models["frame"], ward / "operations.csv")).frame == 0


def test_a_row_that_names_one_file_has_its_times_and_labels_no_other(ward):
    (ward / "operations.csv").write_text(JOINED)
    assert labelled(ward, "video,start,end,verb\nb.mp4,1,2,cut\n") == {("op1", 9, "cut")}
    assert tercet.load_dataset(ward)["op1"].frames.tolist() == list(range(8, 16))
    assert "past the end" in problems(ward, "video,start,end,verb\na,1,12,cut\n")


def test_a_missing_file_stops_only_its_own_operation(ward):
    (ward / "operations.csv").write_text("operation,file\nop1,a.mp4\nop2,gone.mp4\n")
    archive = read_inputs([ward])
    assert list(archive.sources) == ["op1"] and "no file 'gone.mp4'" in archive.failed["op2"]
    assert "b.mp4" in archive.notes[0]


@pytest.mark.parametrize("rows", ["../op,a.mp4,", "op1,a.mp4,\nop2,a.mp4,", "op1,a.mp4,P1\nop1,b.mp4,P2"])
def test_a_table_that_contradicts_itself_or_leads_elsewhere_is_refused(ward, rows):
    (ward / "operations.csv").write_text(f"operation,file,patient\n{rows}\n")
    with pytest.raises(TercetError, match=r"row \d"):
        read_inputs([ward])


def test_from_folders_named_after_patients_to_a_report_that_names_none(tmp_path):
    ward, out, names = tmp_path / "ward", tmp_path / "out", [f"Zq{letter}name_1961" for letter in "abcdefghijkl"]
    for number, name in enumerate(names):
        for part in (1, 2):
            write_operation(ward / "videos" / name / f"VID00{part}.mp4", 6, 2 * number + part, size=(96, 54))
    book = openpyxl.Workbook()
    book.active.append(["Case", "From", "To", "Tool", "Action", "Anatomy", "Phase"])
    for name in names[:4]:
        book.active.append([name, "0:01", "0:08", "Grasper", "retract", "GB", "Early"])
        book.active.append([f"{name}/VID002", "0:02", "0:05", "Hook", "dissect", "gallbladder", "Late"])
    book.save(ward / "labels.xlsx")
    (ward / "dataset.yaml").write_text("synonyms:\n  gallbladder: [GB]\n")
    first = command("check", ward, check=False)
    drafted = command("check", ward, "--draft").stdout
    assert first.returncode and drafted in first.stdout
    assert [row["operation"] for row in csv.DictReader(io.StringIO(drafted))][:3] == ["op001", "op001", "op002"]
    (ward / "operations.csv").write_text(drafted)
    dataset = tercet.check(ward).dataset
    assert dataset.vocabulary.names == ("grasper/retract/gallbladder", "hook/dissect/gallbladder")
    assert dataset["op004"].labels[:, 1].nonzero()[0].tolist() == [8, 9, 10] and dataset.phases == ("early", "late")
    run = tercet.train(ward, out / "run", set=TINY, unlabelled=[ward], split="2-fold", fold=1)
    assert len(tercet.predict(run.model, ward, out / "predictions").written) == 12
    tercet.report(out / "predictions", out / "report", labels=ward, hide_outside=False)
    tercet.report(out / "run", out / "run-report")
    assert len(list((out / "report").rglob("*.mp4"))) == 12
    for path in out.rglob("*"):
        assert b"name_1961" not in (str(path).encode() + (path.read_bytes() if path.is_file() else b"")).lower(), path
