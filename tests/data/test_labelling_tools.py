import json

import pytest
from helpers import EXPECTED_LABELS as EXPECTED
from helpers import labelled, problems
from pympi.Elan import Eaf

import tercet
from tercet import TercetError

ACTIONS = [("a", 1, 3, "grasper/retract/liver"), ("a", 2.5, 6, "hook/cut/duct"), ("b", 0, 1.25, "hook/cut/liver")]
PARTS = "instrument", "verb", "target"


def task(data, *regions):
    results = [
        {
            "type": "timelinelabels",
            "from_name": track,
            "value": {"ranges": [{"start": a, "end": b}], "timelinelabels": names},
        }
        for track, a, b, *names in regions
    ]
    return {
        "data": data,
        "annotations": [{"result": [*results, {"type": "videorectangle", "value": {"sequence": []}}]}],
    }


def export(root, rate, *tasks):
    (root / "label-studio.json").write_text(json.dumps(tasks))
    (root / "label-studio.yaml").write_text(f"frameRate: {rate}\n")


def test_label_studio_counts_from_one_at_its_own_rate(ward):
    (ward / "videos/b.mp4").rename(ward / "videos/b (1).mp4")
    first = ("t", 25, 72, "Grasper/retract/liver"), ("t", 50, 144, "hook, cut, duct")
    tasks = [
        task({"video": "/data/local-files/?d=ward/a.mp4", "fps": 24}, *first),
        task({"video_url": "/data/upload/1/0a1b2c3d-b_1.mp4", "fps": 10}, ("t", 1, 13, "hook/cut/liver")),
    ]
    export(ward, "", *tasks)
    with pytest.raises(TercetError, match="frameRate") as refusal:
        labelled(ward)
    assert not any(rate in str(refusal.value).split("expected")[1] for rate in ("24", "25", "30"))
    export(ward, "$fps", *tasks)
    assert labelled(ward) == {(video.replace("b", "b (1)"), *rest) for video, *rest in EXPECTED}
    export(ward, 24, tasks[0])
    assert labelled(ward) == {each for each in EXPECTED if each[0] == "a"}


def test_separate_tracks_give_what_can_be_known(ward):
    tools = ("tool", 1, 6, "hook"), ("tool", 5, 6, "grasper")
    rest = (
        ("verb", 2, 6, "cut"),
        ("target", 2, 3, "duct"),
        ("target", 5, 6, "liver"),
        ("Phase", 1, 8, "late"),
        ("t", 8, 8),
    )
    export(ward, 1, task({"video": "a.mp4"}, *tools, *rest))
    assert labelled(ward) == {
        ("a", 0, "hook/null_verb/null_target"),
        ("a", 1, "hook/cut/duct"),
        ("a", 2, "hook/cut/duct"),
    }
    video = tercet.load_dataset(ward)["a"]
    assert video.frames[video.fully_labelled].tolist() == [0, 1, 2, 6] and not video.phases.any()
    assert video.partial["hook", "cut", None].nonzero()[0].tolist() == [3]
    assert video.partial["grasper", None, None].nonzero()[0].tolist() == [4, 5]


@pytest.mark.parametrize("dependent", [False, True])
def test_elan(ward, dependent):
    for name in "ab":
        document, origin = Eaf(), 500 * (name == "a")
        document.add_linked_file(f"file:///D:/ward/{name}.mp4", mimetype="video/mp4", time_origin=origin)
        document.add_linguistic_type("child", "Symbolic_Association", timealignable=False)
        for number, (_, start, end, action) in enumerate(each for each in ACTIONS if each[0] == name):
            times, top = (round(1000 * start) - origin, round(1000 * end) - origin), f"hand {number} instrument"
            document.add_tier(top if dependent else f"hand {number}")
            document.add_annotation(
                *((top, *times, action.split("/")[0]) if dependent else (f"hand {number}", *times, action))
            )
            for part, value in list(zip(PARTS, action.split("/"), strict=True))[1:] * dependent:
                document.add_tier(f"hand {number} {part}", "child", parent=top)
                document.add_ref_annotation(f"hand {number} {part}", top, times[0] + 1, value)
        document.to_file(str(ward / f"session-{ord(name)}.eaf"))
    assert labelled(ward) == EXPECTED
    (ward / "broken.eaf").write_text("<ANNOTATION_DOCUMENT/>")
    assert "broken.eaf: expected an ELAN file" in problems(ward)


def test_boris_aggregated_events(ward):
    header = "Observation id,Media file,Start time,Subject,Behavior,Modifiers,Behavior type,Start (s),Stop (s)\n"
    rows = [
        f"obs-{ord(name)},T:/ward/{name}.mp4,2000-01-01T00:00:00,{action.replace('/', ',')},STATE,{start},{end}\n"
        for name, start, end, action in ACTIONS
    ]
    (ward / "boris.csv").write_text(header + "".join(rows))
    assert labelled(ward) == EXPECTED and "subjects as instruments" in problems(ward)


def test_boris_events_one_by_one_over_two_files(ward):
    def write(*events):
        rows = [f"obs\tplayer #1:E:/a.mp4|E:/b.mp4\t0\tJK\thook/cut/duct\t{kind}\t{time}\n" for kind, time in events]
        header = "Observation id\tSource\tTime offset (s)\tSubject\tBehavior\tBehavior type\tTime\n"
        (ward / "boris.tsv").write_text(header + "".join(rows))

    write(("START", 7), ("STOP", 10))
    with pytest.raises(TercetError, match="List them in that order in operations"):
        labelled(ward)
    (ward / "operations.csv").write_text("operation,file\nop,a.mp4\nop,b.mp4\n")
    assert labelled(ward) == {("op", n, "hook/cut/duct") for n in (7, 8, 9)}
    write(("START", 7), ("STOP", 10), ("START", 12))
    assert "row 4: has no START or STOP" in problems(ward)
