import datetime
import shutil
from contextlib import nullcontext

import numpy as np
import openpyxl
import pytest
from helpers import EXPECTED_LABELS as EXPECTED
from helpers import LABELS as CLEAN
from helpers import TINY, labelled, problems, write_predictions, write_video

import tercet
from tercet import TercetError
from tercet.data.splits import make_folds
from tercet.media.images import read_image
from tercet.models.store import read_spec
from tercet.predictions.segments import exact_segments
from tercet.tables import csv_text
from tercet.vocabulary import Vocabulary


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.upper(),
        CLEAN.replace(",", " , "),
        "Actions; ward 3, spring\n\n" + CLEAN.replace("\n", "\n,,,,,\n\n"),
        CLEAN.replace("\na,", "\na.mp4,", 1).replace("\nb,", "\nvideos/B.MP4,"),
        CLEAN.replace("2.5,6", "0:00:02.5,00:00:06"),
        CLEAN.replace("start,end", "Start (s),End time"),
        CLEAN.replace("\n", ",,\n"),
    ],
)
def test_tables_as_people_save_them(ward, text):
    assert labelled(ward, text) == EXPECTED


def test_excel_time_cells(ward):
    book = openpyxl.Workbook()
    sheet = book.create_sheet("Actions")
    for row in (
        ["Our actions"],
        [],
        ["Video", "Start", "End", "Instrument", "Verb", "Target"],
        ["a", datetime.time(0, 0, 1), datetime.timedelta(seconds=3), "grasper", "retract", "liver"],
        ["a", datetime.time(0, 0, 2, 500_000), 6, "hook", "cut", "duct"],
        ["b", 0, "1,25", "hook", "cut", "liver"],
    ):
        sheet.append(row)
    book.save(ward / "labels.xlsx")
    assert labelled(ward) == EXPECTED


@pytest.mark.parametrize("seed", range(8))
def test_intervals_against_a_literal_reading(ward, seed):
    random = np.random.default_rng(seed)
    fps, rows = int(random.choice([1, 2, 5, 10])), [sorted(random.integers(0, 80, 2) / 10) for _ in range(8)]
    text = "video,start,end,verb\n" + "".join(f"a,{a},{b},v{n % 3}\n" for n, (a, b) in enumerate(rows))
    expected = {("a", f, f"v{n % 3}") for n, (a, b) in enumerate(rows) for f in range(8 * fps) if a <= f / fps < b}
    assert labelled(ward, text, fps) == expected


def test_check_names_each_problem_with_its_row(ward):
    shutil.copy(ward / "videos/a.mp4", ward / "videos/again.mp4")
    write_video(ward / "videos/silent.mp4", [0])
    rows = "a,5,4,hook,cut,duct\nb,2,30,hook,cut,galbladder\nagain,1,2,hook,cut,gallbladder\nb,soon,2,hook,cut,duct\n"
    found = problems(ward, CLEAN + rows + "c,1,2,hook,cut,duct\n")
    for part in (
        "row 5: is reversed",
        "row 6: runs to 30 s, past the end",
        "'galbladder' (row 6) and 'gallbladder' (row 7)",
        "a (row 2) and again (row 7) are the same video",
        "row 8: expected a time",
        "row 9: videos/ has no 'c'",
        "silent: no row in the labels, so left out",
    ):
        assert part in found
    assert "silent" not in [video.name for video in tercet.load_dataset(ward).videos]


def test_a_misnamed_column_or_an_unclear_number_is_no_guess(ward):
    assert "column 'instrumnt'" in problems(ward, CLEAN.replace("instrument", "instrumnt"))
    assert "thousands separator" in problems(ward, 'video,start,end,verb\na,1,2,cut\na,1,"1,250",cut\n')


def test_a_long_silence_stops_training_until_spans_say_what_was_labelled(ward):
    write_video(ward / "videos/a.mp4", np.arange(400), rate=1)
    assert "obstacle" in problems(ward, CLEAN) and "spans.csv" in problems(ward, CLEAN)
    with pytest.raises(TercetError, match="no row from 0:00:06 to 0:06:40"):
        tercet.train(ward, ward.parent / "run")
    (ward / "spans.csv").write_text("video,start,end\na,0,10\na,390,400\n")
    assert tercet.check(ward).ok
    assert tercet.load_dataset(ward)["a"].frames.tolist() == [*range(10), *range(390, 400)]


def test_a_vocabulary_file_sets_the_classes_and_their_order(ward):
    (ward / "vocabulary.csv").write_text("verb,target\nretract,liver\nclip,duct\ncut,duct\n")
    assert "cut/liver is not in the vocabulary" in problems(ward, "video,start,end,verb,target\na,0,1,cut,liver\n")
    assert tercet.load_dataset(ward).vocabulary.names == ("retract/liver", "clip/duct", "cut/duct")


def test_a_split_file_may_not_part_a_patient(ward):
    (ward / "labels.csv").write_text("video,start,end,verb,Patient ID\na,0,1,cut,P1\nb,0,1,cut,p1\n")
    (ward / "split.yaml").write_text("train: [a]\ntest: [b]\n")
    with pytest.raises(TercetError, match="patient p1 is in both"):
        make_folds(tercet.load_dataset(ward), ward / "split.yaml")


def clips_as_videos(clips, ward, timing, size=(32, 16)):
    """Write a dataset of frames out as videos, an interval table and spans, keeping its gaps."""
    actions, spans = [["video", "start", "end", "instrument", "verb", "target"]], [["video", "start", "end"]]
    for video in clips.videos:
        length = int(video.frames[-1]) + 1
        times = {
            "1 fps": np.arange(length),
            "29.97 fps": np.arange(int(length * 30_000 / 1001)) * 1001 / 30_000,
            "variable": np.unique(np.concatenate([[0, length - 1], video.frames, video.frames[::3] + 0.37])),
        }[timing]
        images = [np.asarray(read_image(video.source.path / video.source.files[n]).resize(size)) for n in video.frames]
        # Each picture comes on at the last frame that starts no later than its second.
        shown = (np.searchsorted(video.frames, times + 1001 / 30_000 * (timing == "29.97 fps"), "right") - 1).clip(0)
        rate = 30 if timing == "29.97 fps" else 1
        write_video(ward / "videos" / f"{video.name}.mp4", times, [images[n] for n in shown], size=size, rate=rate)
        for each in exact_segments(video.name, video.frames, video.labels, 1, clips.vocabulary.names):
            actions.append([video.name, each.start, each.end, *each.action.split("/")])
        spans += [[video.name, int(frame), int(frame) + 1] for frame in video.frames]
    (ward / "labels.csv").write_text(csv_text(actions))
    (ward / "spans.csv").write_text(csv_text(spans))
    (ward / "vocabulary.csv").write_text(csv_text([clips.vocabulary.parts, *clips.vocabulary.triplets]))


@pytest.mark.parametrize("timing", ["1 fps", "29.97 fps", "variable"])
def test_the_real_clips_as_videos_and_a_table(real, tmp_path, timing):
    clips = tercet.load_dataset(real / "cholect50-clips")
    clips_as_videos(clips, tmp_path, timing)
    checked = tercet.check(tmp_path)
    assert checked.problems == [] and checked.dataset.vocabulary == clips.vocabulary
    for ours, theirs in zip(checked.dataset.videos, clips.videos, strict=True):
        assert (ours.frames == theirs.frames).all() and (ours.labels == theirs.labels).all()
        small = [
            dict(v.source.read(1, lambda i: np.asarray(i.resize((4, 2)), int), v.frames.tolist()))
            for v in (ours, theirs)
        ]
        assert max(np.abs(small[0][n] - small[1][n]).mean() for n in small[0]) < 6


@pytest.mark.parametrize("spelling", ["cystic_duct", "Cystic-Duct", "cysticduct"])
def test_case_spaces_hyphens_and_underscores_make_no_other_class(ward, spelling):
    text = f"video,start,end,verb,target\na,0,2,clip,cystic duct\nb,0,2,clip,{spelling}\nb,3,4,null verb,\n"
    assert {name for *_, name in labelled(ward, text)} == {"clip/cystic duct", "null_verb/null_target"}
    theirs = Vocabulary.of([("clip", spelling.lower()), ("null_verb", "null_target")], ("verb", "target"))
    video = tercet.load_dataset(ward)["b"]
    predictions = write_predictions(ward / "p", {"b": (video.frames, 0.9 * video.labels)}, theirs, {"b": video.source})
    assert tercet.evaluate(predictions, ward).mean_ap["ivt"] == 100
    assert len(tercet.find("clip/Cystic Duct", predictions)) == 1


def test_a_model_with_one_class_under_two_spellings_is_scored_by_the_higher(tmp_path):
    (tmp_path / "labels.csv").write_text("video,start,end,target\nv,0,2,cystic duct\nv,3,4,liver\n")
    theirs = Vocabulary.of([("cystic duct",), ("cystic_duct",), ("liver",)], ("target",))
    predictions = write_predictions(tmp_path / "p", {"v": (range(4), np.eye(4, 3, dtype=float)[[0, 1, 3, 2]])}, theirs)
    assert tercet.evaluate(predictions, tmp_path).mean_ap["ivt"] == 100


def test_a_phase_column_gives_phases_and_asking_for_none_is_refused(ward):
    labelled(ward, "video,start,end,verb,Phase\na,0,3,cut,Early on\na,2,5,cut,late\nb,0,2,cut,early_on\n")
    dataset = tercet.load_dataset(ward)
    assert dataset.phases == ("early on", "late") and dataset["a"].phases.tolist() == [0, 0, -1, 1, 1, -1, -1, -1]
    model = tercet.train(ward, ward.with_name(f"{ward.name}-run"), set=TINY | {"phase": True}).model
    assert read_spec(model).members[0].frame.outputs == {"phase": dataset.phases}
    labelled(ward, CLEAN)
    with pytest.raises(TercetError, match="needs phase labels"):
        tercet.train(ward, ward.with_name(f"{ward.name}-other"), set=TINY | {"phase": True})


def perfect(ward, folder):
    dataset = tercet.load_dataset(ward)
    tables = {video.name: (video.frames, 1.0 * video.labels) for video in dataset.videos}
    return write_predictions(folder, tables, dataset.vocabulary, {v.name: v.source for v in dataset.videos if v.source})


def test_evaluate_refuses_a_misspelt_video_and_a_long_silence(ward):
    labelled(ward, CLEAN)
    predictions = perfect(ward, ward / "p")
    labelled(ward, CLEAN + "bb,3,5,hook,cut,duct\n")
    with pytest.raises(TercetError, match="videos/ has no 'bb'"):
        tercet.evaluate(predictions, ward)
    write_video(ward / "videos/a.mp4", np.arange(400), rate=1)
    labelled(ward, CLEAN)
    predictions = perfect(ward, ward / "q")
    with pytest.raises(TercetError, match="a has no row from"):
        tercet.evaluate(predictions, ward)
    assert tercet.evaluate(predictions / "b.csv", ward).videos == ["b"]


@pytest.mark.parametrize(
    ("name", "is_slip"),
    [("cse01", True), ("case1", True), ("Case 01", True), ("case03", False), ("case01b", False), ("ward01", False)],
)
def test_without_videos_a_slip_in_a_name_is_told_from_another_video(tmp_path, name, is_slip):
    rows = "video,start,end,verb\ncase01,0,2,cut\ncase01,3,5,clip\ncase02,0,2,cut\n"
    labelled(tmp_path, rows)
    predictions = perfect(tmp_path, tmp_path / "p")
    labelled(tmp_path, rows + f"{name},1,2,clip\n")
    with pytest.raises(TercetError, match="slip for 'case01'") if is_slip else nullcontext():
        assert tercet.evaluate(predictions, tmp_path).not_scored == [name]


@pytest.mark.parametrize("last", ["", 'b,3,4,cut,"again\n'])
def test_an_unclosed_quote_loses_no_row(ward, last):
    with pytest.raises(TercetError, match="row 2: opens a quote"):
        labelled(ward, f'video,start,end,verb,note\na,0,1,cut,"face\nb,1,2,cut,\n{last}')
    assert len(labelled(ward, 'video,start,end,verb,note\na,0,1,cut,"two\nlines, closed"\nb,1,2,cut,\n')) == 2
