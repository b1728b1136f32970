import datetime
import json
import shutil
from contextlib import nullcontext

import numpy as np
import openpyxl
import pytest
from helpers import TINY, write_predictions, write_video

import tercet
from tercet import TercetError
from tercet.data.splits import make_folds
from tercet.media.images import read_image
from tercet.models.store import read_spec
from tercet.predictions.segments import exact_segments
from tercet.tables import csv_text
from tercet.vocabulary import Vocabulary

CLEAN = """video,start,end,instrument,verb,target
a,1,3,grasper,retract,liver
a,2.5,6,hook,cut,duct
b,0,1.25,hook,cut,liver
"""


@pytest.fixture
def root(tmp_path):
    for name, level in (("a", 50), ("b", 150)):
        write_video(tmp_path / "videos" / f"{name}.mp4", np.arange(40) / 5, [level] * 40, rate=5)
    return tmp_path


def labelled(root, text=None, fps=None):
    if text is not None:
        (root / "labels.csv").write_text(text, encoding="utf-8", newline="")
    dataset = tercet.load_dataset(root, fps)
    dataset.require_sound_labels()
    names = dataset.vocabulary.names
    return {(v.name, int(v.frames[r]), names[c]) for v in dataset.videos for r, c in np.argwhere(v.labels)}


def problems(root, text):
    (root / "labels.csv").write_text(text)
    return "\n".join(f"{problem.level}: {problem.message}" for problem in tercet.check(root).problems)


EXPECTED = {("a", n, "grasper/retract/liver") for n in (1, 2)} | {("a", n, "hook/cut/duct") for n in (3, 4, 5)}
EXPECTED |= {("b", n, "hook/cut/liver") for n in (0, 1)}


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
def test_tables_as_people_save_them(root, text):
    assert labelled(root, text) == EXPECTED


def test_excel_time_cells(root):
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
    book.save(root / "labels.xlsx")
    assert labelled(root) == EXPECTED


@pytest.mark.parametrize("seed", range(8))
def test_intervals_against_a_literal_reading(root, seed):
    random = np.random.default_rng(seed)
    fps, rows = int(random.choice([1, 2, 5, 10])), [sorted(random.integers(0, 80, 2) / 10) for _ in range(8)]
    text = "video,start,end,verb\n" + "".join(f"a,{a},{b},v{n % 3}\n" for n, (a, b) in enumerate(rows))
    expected = {("a", f, f"v{n % 3}") for n, (a, b) in enumerate(rows) for f in range(8 * fps) if a <= f / fps < b}
    assert labelled(root, text, fps) == expected


def test_check_names_each_problem_with_its_row(root):
    shutil.copy(root / "videos/a.mp4", root / "videos/again.mp4")
    write_video(root / "videos/silent.mp4", [0])
    rows = "a,5,4,hook,cut,duct\nb,2,30,hook,cut,galbladder\nagain,1,2,hook,cut,gallbladder\nb,1:30,2,hook,cut,duct\n"
    found = problems(root, CLEAN + rows + "c,1,2,hook,cut,duct\n")
    for part in (
        "row 5: is reversed",
        "row 6: runs to 30 s, past the end",
        "'galbladder' (row 6) and 'gallbladder' (row 7)",
        "a (row 2) and again (row 7) are the same video",
        "row 8: '1:30' could be minutes:seconds or hours:minutes",
        "row 9: videos/ has no 'c'",
        "silent: no row in the labels, so left out",
    ):
        assert part in found
    assert "silent" not in [video.name for video in tercet.load_dataset(root).videos]


def test_a_misnamed_column_or_an_unclear_number_is_no_guess(root):
    assert "column 'instruments'" in problems(root, CLEAN.replace("instrument", "instruments"))
    assert "thousands separator" in problems(root, 'video,start,end,verb\na,1,2,cut\na,1,"1,250",cut\n')


def test_a_long_silence_stops_training_until_spans_say_what_was_labelled(root):
    write_video(root / "videos/a.mp4", np.arange(400), rate=1)
    assert "obstacle" in problems(root, CLEAN) and "spans.csv" in problems(root, CLEAN)
    with pytest.raises(TercetError, match="no row from 0:00:06 to 0:06:40"):
        tercet.train(root, root.parent / "run")
    (root / "spans.csv").write_text("video,start,end\na,0,10\na,390,400\n")
    assert tercet.check(root).ok
    assert tercet.load_dataset(root)["a"].frames.tolist() == [*range(10), *range(390, 400)]


def test_a_vocabulary_file_sets_the_classes_and_their_order(root):
    (root / "vocabulary.csv").write_text("verb,target\nretract,liver\nclip,duct\ncut,duct\n")
    assert "cut/liver is not in the vocabulary" in problems(root, "video,start,end,verb,target\na,0,1,cut,liver\n")
    assert tercet.load_dataset(root).vocabulary.names == ("retract/liver", "clip/duct", "cut/duct")


def test_a_split_file_may_not_part_a_patient(root):
    (root / "labels.csv").write_text("video,start,end,verb,Patient ID\na,0,1,cut,P1\nb,0,1,cut,p1\n")
    (root / "split.yaml").write_text("train: [a]\ntest: [b]\n")
    with pytest.raises(TercetError, match="patient p1 is in both"):
        make_folds(tercet.load_dataset(root), root / "split.yaml")


def clips_as_videos(clips, root, timing, size=(32, 16)):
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
        write_video(root / "videos" / f"{video.name}.mp4", times, [images[n] for n in shown], size=size, rate=rate)
        for each in exact_segments(video.name, video.frames, video.labels, 1, clips.vocabulary.names):
            actions.append([video.name, each.start, each.end, *each.action.split("/")])
        spans += [[video.name, int(frame), int(frame) + 1] for frame in video.frames]
    (root / "labels.csv").write_text(csv_text(actions))
    (root / "spans.csv").write_text(csv_text(spans))
    (root / "vocabulary.csv").write_text(csv_text([clips.vocabulary.parts, *clips.vocabulary.triplets]))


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


def test_label_studio_counts_from_one_at_its_own_rate(root):
    def task(video, *ranges):
        values = [{"ranges": [{"start": a, "end": b}], "timelinelabels": [name]} for a, b, name in ranges]
        return {
            "data": {"video": video},
            "annotations": [{"result": [{"type": "timelinelabels", "value": v} for v in values]}],
        }

    tasks = [
        task("/data/upload/1/0a1b2c3d-a.mp4", (25, 72, "Grasper/retract/liver"), (50, 144, "hook, cut, duct")),
        task("/data/local-files/?d=ward/b.mp4", (1, 25, "hook/cut/liver")),
    ]
    (root / "label-studio.json").write_text(json.dumps(tasks))
    with pytest.raises(TercetError, match="frameRate"):
        labelled(root)
    (root / "label-studio.yaml").write_text("frameRate: 24\n")
    assert labelled(root) == EXPECTED


@pytest.mark.parametrize("spelling", ["cystic_duct", "Cystic-Duct", "cysticduct"])
def test_case_spaces_hyphens_and_underscores_make_no_other_class(root, spelling):
    text = f"video,start,end,verb,target\na,0,2,clip,cystic duct\nb,0,2,clip,{spelling}\nb,3,4,null verb,\n"
    assert {name for *_, name in labelled(root, text)} == {"clip/cystic duct", "null_verb/null_target"}
    theirs = Vocabulary.of([("clip", spelling.lower()), ("null_verb", "null_target")], ("verb", "target"))
    video = tercet.load_dataset(root)["b"]
    predictions = write_predictions(root / "p", {"b": (video.frames, 0.9 * video.labels)}, theirs, {"b": video.source})
    assert tercet.evaluate(predictions, root).mean_ap["ivt"] == 100
    assert len(tercet.find("clip/Cystic Duct", predictions)) == 1


def test_a_model_with_one_class_under_two_spellings_is_scored_by_the_higher(tmp_path):
    (tmp_path / "labels.csv").write_text("video,start,end,target\nv,0,2,cystic duct\nv,3,4,liver\n")
    theirs = Vocabulary.of([("cystic duct",), ("cystic_duct",), ("liver",)], ("target",))
    predictions = write_predictions(tmp_path / "p", {"v": (range(4), np.eye(4, 3, dtype=float)[[0, 1, 3, 2]])}, theirs)
    assert tercet.evaluate(predictions, tmp_path).mean_ap["ivt"] == 100


def test_a_phase_column_gives_phases_and_asking_for_none_is_refused(root):
    labelled(root, "video,start,end,verb,Phase\na,0,3,cut,Early on\na,2,5,cut,late\nb,0,2,cut,early_on\n")
    dataset = tercet.load_dataset(root)
    assert dataset.phases == ("early on", "late") and dataset["a"].phases.tolist() == [0, 0, -1, 1, 1, -1, -1, -1]
    model = tercet.train(root, root.with_name(f"{root.name}-run"), set=TINY | {"phase": True}).model
    assert read_spec(model).members[0].frame.outputs == {"phase": dataset.phases}
    labelled(root, CLEAN)
    with pytest.raises(TercetError, match="needs phase labels"):
        tercet.train(root, root.with_name(f"{root.name}-other"), set=TINY | {"phase": True})


def perfect(root, folder):
    dataset = tercet.load_dataset(root)
    tables = {video.name: (video.frames, 1.0 * video.labels) for video in dataset.videos}
    return write_predictions(folder, tables, dataset.vocabulary, {v.name: v.source for v in dataset.videos if v.source})


def test_evaluate_refuses_a_misspelt_video_and_a_long_silence(root):
    labelled(root, CLEAN)
    predictions = perfect(root, root / "p")
    labelled(root, CLEAN + "bb,3,5,hook,cut,duct\n")
    with pytest.raises(TercetError, match="videos/ has no 'bb'"):
        tercet.evaluate(predictions, root)
    write_video(root / "videos/a.mp4", np.arange(400), rate=1)
    labelled(root, CLEAN)
    predictions = perfect(root, root / "q")
    with pytest.raises(TercetError, match="a has no row from"):
        tercet.evaluate(predictions, root)
    assert tercet.evaluate(predictions / "b.csv", root).videos == ["b"]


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
def test_an_unclosed_quote_loses_no_row(root, last):
    with pytest.raises(TercetError, match="row 2: opens a quote"):
        labelled(root, f'video,start,end,verb,note\na,0,1,cut,"face\nb,1,2,cut,\n{last}')
    assert len(labelled(root, 'video,start,end,verb,note\na,0,1,cut,"two\nlines, closed"\nb,1,2,cut,\n')) == 2
