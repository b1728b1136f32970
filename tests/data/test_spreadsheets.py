import datetime
import json
import zipfile

import numpy as np
import openpyxl
import pytest
from helpers import EXPECTED_LABELS as EXPECTED
from helpers import LABELS as CLEAN
from helpers import command, labelled, problems, write_frames_dataset, write_predictions, write_video

import tercet
from tercet import TercetError
from tercet.data.notation import parse_time, precise_clock
from tercet.pipeline.recipe import load_recipe
from tercet.predictions.segments import segments_csv

HEADER = ["video", "start", "end", "instrument", "verb", "target"]
ROWS = [line.split(",") for line in CLEAN.splitlines()[1:]]


def workbook(root, merged=(), **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        for cells in merged:
            sheet.merge_cells(cells)
    book.save(root / "labels.xlsx")


def follow_advice(root):
    """Paste the first lines that `check` prints for dataset.yaml."""
    advice = problems(root).split("add this to dataset.yaml:\n")[1].splitlines()
    lines = [
        line for number, line in enumerate(advice) if all(each.startswith("    ") for each in advice[: number + 1])
    ]
    (root / "dataset.yaml").write_text("\n".join(lines))


def test_a_merged_cell_holds_for_all_its_rows(ward):
    workbook(ward, ["A2:A3", "D3:D4", "E3:E4"], Actions=[HEADER, *ROWS])
    assert labelled(ward) == EXPECTED


@pytest.mark.parametrize("cell", ["=D2", "#REF!"])
def test_a_cell_without_a_value_is_named(ward, cell):
    workbook(ward, Actions=[[*HEADER, "length"], [*ROWS[0], "=C2-B2"], ["a", 3, 4, cell, "cut", "duct"]])
    with pytest.raises(TercetError, match="cell D3"):
        labelled(ward)


def test_a_damaged_workbook_gives_one_message(ward):
    workbook(ward, Actions=[HEADER, *ROWS])
    with zipfile.ZipFile(ward / "labels.xlsx") as old:
        parts = {name: old.read(name) for name in old.namelist()}
    with zipfile.ZipFile(ward / "labels.xlsx", "w") as new:
        for name, content in parts.items():
            new.writestr(name, content[: len(content) // 2] if "sheet2" in name else content)
    assert "is damaged" in command("check", ward, check=False).stderr


def test_sheets_add_up_whatever_their_headings(ward):
    other = ["Case", "From", "To", "Tool", "Action", "Anatomy"]
    workbook(ward, First=[HEADER, ROWS[0]], Second=[other, *ROWS[1:]], About=[["Labelled in spring"]])
    assert labelled(ward) == EXPECTED
    assert "'Tool' for the instrument" in problems(ward) and "'About'" in problems(ward)


def test_a_sheet_may_be_named_after_its_video(ward):
    workbook(ward, a=[HEADER[1:], *(row[1:] for row in ROWS[:2])], b=[HEADER[1:], ROWS[2][1:]])
    assert labelled(ward) == EXPECTED


@pytest.mark.parametrize("other", [[HEADER, *ROWS], [["Film", "Von", "Bis"], ["a", 6, 7]]])
def test_a_copied_or_unreadable_sheet_stops_until_the_sheets_are_named(ward, other):
    workbook(ward, Actions=[HEADER, *ROWS], Other=other)
    assert not tercet.check(ward).ok
    follow_advice(ward)
    assert labelled(ward) == EXPECTED


def test_headings_and_synonyms_come_from_the_settings(ward):
    text = CLEAN.replace("video,start,end", "Film,Von,Bis").replace("verb", "Tun").replace("hook", "Haken", 1)
    with pytest.raises(TercetError, match=r"columns:\n +video: ITS HEADING"):
        labelled(ward, text)
    columns = "columns: {video: Film, start: Von, end: Bis, verb: Tun}\n"
    (ward / "dataset.yaml").write_text(columns + "synonyms:\n  hook: [haken, L-hook]\n")
    assert labelled(ward) == EXPECTED
    (ward / "dataset.yaml").write_text(columns + "synonym: {}\n")
    with pytest.raises(TercetError, match="Did you mean 'synonyms'"):
        labelled(ward)


def test_a_slip_in_a_name_is_mended_by_the_lines_that_are_printed(ward):
    labelled(ward, CLEAN + "a,1,2,graspr,retract,liver\na,1,2,grasper,retract,liver\n")
    follow_advice(ward)
    assert labelled(ward) == EXPECTED


def test_what_find_writes_is_a_table_of_labels(ward):
    labelled(ward, CLEAN)
    dataset = tercet.load_dataset(ward)
    tables = {video.name: (video.frames, 0.9 * video.labels) for video in dataset.videos}
    found = tercet.find("*", write_predictions(ward / "p", tables, dataset.vocabulary))
    assert labelled(ward, segments_csv(found) + "a,phase/early,0,8,1\nb,hook/?/?,4,6,1\n") == EXPECTED
    dataset = tercet.load_dataset(ward)
    assert dataset.phases == ("early",) and dataset["b"].fully_labelled.sum() == 6
    assert "expected every action as" in problems(ward, segments_csv(found) + "a,cut,0,1,1\n")


def test_minutes_are_taken_where_hours_do_not_fit(ward):
    assert labelled(ward, "video,start,end,verb\na,0:01,00:03,cut\n") == {("a", n, "cut") for n in (1, 2)}
    assert "read as mm:ss" in problems(ward)
    write_video(ward / "videos/a.mp4", np.arange(200), rate=1)
    assert "do not tell which" in problems(ward) and not tercet.check(ward).ok
    follow_advice(ward)
    assert len(labelled(ward)) == 2
    (ward / "dataset.yaml").write_text("times: hh:mm\n")
    assert len(labelled(ward)) == 120


def test_minutes_that_excel_took_for_hours(ward):
    write_video(ward / "videos/a.mp4", np.arange(0, 1600, 10), rate=1)
    book = openpyxl.Workbook()
    book.active.append(["video", "start", "end", "verb"])
    book.active.append(["a", datetime.time(23, 58), datetime.timedelta(hours=24, minutes=2), "cut"])
    book.active["B2"].number_format, book.active["C2"].number_format = "h:mm", "[h]:mm:ss"
    book.save(ward / "labels.xlsx")
    assert {frame for _, frame, _ in labelled(ward)} == set(range(23 * 60 + 58, 24 * 60 + 2))


def test_times_that_do_not_fit_get_advice(ward):
    for start, end in (("0:01:00", "0:03:00"), ("1000", "3000")):
        (ward / "dataset.yaml").unlink(missing_ok=True)
        (ward / "labels.csv").write_text(f"video,start,end,verb\na,{start},{end},cut\n")
        follow_advice(ward)
        assert labelled(ward) == {("a", 1, "cut"), ("a", 2, "cut")}


def test_timecodes_count_the_videos_frames_unless_the_settings_say_otherwise(ward):
    assert labelled(ward, "video,start,end,verb\na,00:00:00:03,00:00:02:01,cut\n", 5) == {
        ("a", n, "cut") for n in range(3, 11)
    }
    with pytest.raises(TercetError, match="frame_rate"):
        labelled(ward, "video,start,end,verb\na,00:00:00:15,00:00:02:05,cut\n")
    (ward / "dataset.yaml").write_text("frame_rate: 25\n")
    assert labelled(ward, fps=5) == {("a", n, "cut") for n in range(3, 11)}


def test_drop_frame_timecodes_against_a_literal_count():
    kept = [
        (minute, second, frame)
        for minute in range(12)
        for second in range(60)
        for frame in range(30)
        if second or frame > 1 or not minute % 10
    ]
    for count in np.random.default_rng(0).integers(len(kept), size=200):
        assert parse_time("00:{:02}:{:02};{:02}".format(*kept[count]), rate=29.97) == pytest.approx(count * 1.001 / 30)
    assert parse_time("01:00:00:00", rate=30_000 / 1001) == pytest.approx(3603.6)


@pytest.mark.parametrize("seconds", [0, 1.25, 90, 3600, 25 * 3600])
def test_the_times_that_tercet_writes_read_back(seconds):
    assert parse_time(precise_clock(seconds)) == parse_time(precise_clock(seconds), "mm:ss") == seconds


def test_a_name_is_matched_only_where_one_video_fits(tmp_path):
    for level, name in enumerate(("001", "p1/part1", "p2/part2", "07", "007")):
        write_video(tmp_path / f"videos/{name}.mp4", np.arange(4), [40 * level] * 4, rate=1)
    assert labelled(tmp_path, "video,start,end,verb\n1,0,1,cut\np1/part1,0,1,cut\n") == {
        ("001", 0, "cut"),
        ("part1", 0, "cut"),
    }
    found = problems(tmp_path, "video,start,end,verb\n1,0,1,cut\np2/part1,0,1,cut\n7,0,1,cut\npart3,0,1,cut\n")
    assert "has no 'p2/part1'" in found and "'7' could be any of" in found and "Did you mean" not in found


def test_two_folders_do_not_become_one_video(tmp_path):
    assert "would be one video" in problems(tmp_path, "video,start,end,verb\np1/part1,0,1,cut\np2/part1,0,1,cut\n")


def test_a_column_that_may_be_the_patient_is_pointed_out(ward):
    assert "'MRN' for the patient" in problems(ward, "video,start,end,verb,MRN\na,0,1,cut,7\nb,0,1,cut,7\n")
    assert [video.patient for video in tercet.load_dataset(ward).videos] == ["7", "7"]
    assert "share their 'akte'" in problems(ward, "video,start,end,verb,Akte\na,0,1,cut,7\nb,0,1,cut,7\n")
    follow_advice(ward)
    assert [video.patient for video in tercet.load_dataset(ward).videos] == ["7", "7"]


def test_misnamed_spans_are_pointed_out(ward):
    (ward / "spans.csv.csv").write_text("video,start,end\na,0,4\n")
    assert "obstacle" in problems(ward, CLEAN) and "spans.csv.csv" in problems(ward)


def test_every_kind_of_problem_is_counted_and_none_hides_another(ward):
    (ward / "labels.csv").write_text(
        CLEAN + "a,5,4,hook,cut,duct\n" * 300 + "a,1,99,hook,cut,duct\nc,0,1,hook,cut,duct\n"
    )
    printed = command("check", ward, check=False).stdout
    assert "300 reversed rows" in printed and "past the end" in printed and "has no 'c'" in printed
    assert len(printed.splitlines()) < 30
    assert len(json.loads(command("check", ward, "--json", check=False).stdout)["problems"]) == 302


def test_a_dictionary_with_commas_and_frames_in_the_other_folder(tmp_path):
    root = write_frames_dataset(tmp_path / "t50", videos=1, length=4)
    (root / "videos").rename(root / "data")
    assert tercet.load_dataset(root).videos[0].source
    for name, text in {
        "dict/triplet.txt": "0,probe,lift,flap\n1,blade,trim,cord\n",
        "triplet/v.txt": "0,1,0\n",
    }.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    assert labelled(tmp_path) == {("v", 0, "probe/lift/flap")}


def test_a_key_that_is_there_twice_is_named(tmp_path):
    (tmp_path / "r.yaml").write_text("extends: quick\naugment: {vertical_flip: 0.0}\nepochs: 1\naugment: {rotate: 5}\n")
    with pytest.raises(TercetError, match="line 4: has 'augment' twice"):
        load_recipe(tmp_path / "r.yaml")
