import itertools

import numpy as np
import pytest
from helpers import SMALL, voc_xml, write_predictions, write_video, write_voc

import tercet
from tercet.data.dataset import Video
from tercet.data.translation import part_targets, triplet_targets
from tercet.vocabulary import PARTS, Vocabulary

NAMES = ("grasper", "hook", "bag"), ("retract", "grasp", "cut"), ("liver", "duct")
EVERY = list(itertools.product(*NAMES))


@pytest.mark.parametrize("seed", range(40))
def test_no_translation_contradicts_what_happened(seed):
    """One truth, labelled with other classes, fewer parts and blanks. What is not NaN must be true."""
    random = np.random.default_rng(seed)
    ours = Vocabulary.of([EVERY[n] for n in random.permutation(18)[:8]])
    places = [[0, 1, 2], [0], [1, 2], [0, 1]][seed % 4]
    watched = sorted({tuple(EVERY[n][place] for place in places) for n in random.permutation(18)[:9]})
    theirs = Vocabulary.of(watched, [PARTS[place] for place in places])
    truth, labels, partial = random.random((60, len(ours))) < 0.15, np.zeros((60, len(theirs)), bool), {}
    for frame, column in zip(*np.nonzero(truth), strict=True):
        if (seen := tuple(ours.triplets[column][place] for place in places)) in watched:
            blanked = tuple(name if random.random() < 0.8 else None for name in seen)
            holds = (
                partial.setdefault(blanked, np.zeros(60, bool)) if None in blanked else labels[:, watched.index(seen)]
            )
            holds[frame] = True
    video = Video("", np.arange(60), labels, partial=partial)
    pairs = [(triplet_targets(video, theirs, ours), truth)]
    pairs += [(part_targets(video, theirs, ours, part), ours.part(part).project(truth)) for part in PARTS]
    assert all((np.isnan(targets) | (targets == true)).all() for targets, true in pairs)
    assert any(np.isfinite(targets).any() for targets, _ in pairs)


def table(root, rows, header="video,start,end,instrument,verb,target,phase"):
    write_video(root / "videos/a.mp4", range(8), rate=1)
    (root / "labels.csv").write_text("\n".join([header, *rows]))
    return tercet.load_dataset(root)


def test_unknown_differs_from_none(tmp_path):
    rows = [
        "a,0,1,hook,cut,duct,",
        "a,1,2,hook,,,",
        "a,2,3,hook,?,duct,",
        "a,3,4,Unknown,?,?,",
        "a,4,5,grasper,grasp,duct,",
    ]
    dataset = table(tmp_path, [*rows, "a,0,3,,,,Early", "a,3,6,,,,?", "a,6,8,,,,late"])
    (video,), nan = dataset.videos, np.nan
    assert dataset.vocabulary.names == ("grasper/grasp/duct", "hook/cut/duct", "hook/null_verb/null_target")
    expected = [[0, 1, 0], [0, 0, 1], [0, nan, 0], [nan] * 3, [1, 0, 0], *[[0] * 3] * 3]
    np.testing.assert_array_equal(triplet_targets(video, dataset.vocabulary, dataset.vocabulary), expected)
    assert part_targets(video, dataset.vocabulary, dataset.vocabulary, "instrument")[2].tolist() == [0, 1]
    assert dataset.phases == ("early", "late") and video.phases.tolist() == [0, 0, 0, -1, -1, -1, 1, 1]
    scores = np.where(np.isnan(expected), 1, 0.5 * np.array(expected))
    folder = write_predictions(tmp_path / "p", {"a": (range(8), scores)}, dataset.vocabulary, {"a": video.source})
    result = tercet.evaluate(folder, tmp_path)
    assert (result.frames, result.mean_ap["ivt"]) == (6, 100) and "2 frames are only partly" in result.notes[0]


def test_a_table_of_phases_says_nothing_of_actions(tmp_path):
    dataset = table(tmp_path, ["a,0,8,early"], "video,start,end,phase")
    assert (
        tercet.check(dataset).ok and np.isnan(part_targets(dataset["a"], dataset.vocabulary, SMALL, "instrument")).all()
    )
    with pytest.raises(tercet.TercetError, match="give it after a dataset"):
        tercet.train(tmp_path, tmp_path.parent / "never")


def test_voc(tmp_path):
    root = write_voc(tmp_path, {"v01": 0}, 3)
    boxes = [("Grasper", 0.25, 0.5, 0.5, 0.25), ("grasper", 0, 0, 0.25, 0.25)]
    for frame, own in enumerate((boxes, [], [("Hook", 0.5, 0.5, 0.75, 0.25)])):
        (root / f"Annotations/v01_{25_000 + 25 * frame:06}.xml").write_text(voc_xml(own))
    dataset = tercet.load_dataset(root)
    video = dataset["v01"]
    assert video.frames.tolist() == [1000, 1001, 1002] and video.labels.tolist() == [[1, 0], [0, 0], [0, 1]]
    assert video.boxes.xywh.tolist() == [[0.25, 0.5, 0.5, 0.25], [0, 0, 0.25, 0.25], [0.5, 0.5, 0.5, 0.25]]
    assert np.isnan(triplet_targets(video, dataset.vocabulary, SMALL)).all()
    for text in (
        "<annotation><object>",
        '<!DOCTYPE a [<!ENTITY e "x">]><annotation>&e;</annotation>',
        voc_xml([("hook", 0, 0, 0, 1)]),
    ):
        (root / "Annotations/v01_025025.xml").write_text(text)
        assert any(each.level == "error" and "v01_025025" in each.message for each in tercet.check(root).problems)


def test_cholec80(tmp_path):
    write_video(tmp_path / "videos/video01.mp4", np.arange(100) / 25)
    for kind in ("phase", "tool"):
        (tmp_path / f"{kind}_annotations").mkdir()
    phases = [f"{n}\t{'Preparation' if n < 40 else 'CalotTriangleDissection'}" for n in range(101)]
    (tmp_path / "phase_annotations/video01-phase.txt").write_text("\n".join(["Frame\tPhase", *phases]))
    tools = "Frame Grasper Bipolar Hook Scissors Clipper Irrigator SpecimenBag\n"
    tools += "0 1 0 0 0 0 0 1\n25 0 0 1 0 0 0 0\n50 0 0 0 0 0 0 0"
    (tmp_path / "tool_annotations/video01-tool.txt").write_text(tools.replace(" ", "\t"))
    checked = tercet.check(tmp_path)
    (video,) = checked.dataset.videos
    assert checked.ok and video.official_id == "cholec:1" and video.phases.tolist() == [0, 0, 1, 1]
    targets = part_targets(video, checked.dataset.vocabulary, SMALL, "instrument")
    np.testing.assert_array_equal(targets, [[1, 0], [0, 1], [0, 0], [np.nan] * 2])


def test_cvat(tmp_path):
    write_video(tmp_path / "videos/op.mp4", np.arange(100) / 25)

    def track(label, frames, attributes=""):
        corners = 'xtl="16" ytl="12" xbr="48" ybr="24"'
        boxes = (f'<box frame="{n}" outside="{int(n == frames[-1])}" {corners}>{attributes}</box>' for n in frames)
        return f'<track label="{label}">{"".join(boxes)}</track>'

    meta = "<meta><task><original_size><width>64</width><height>48</height></original_size></task></meta>"
    named = '<attribute name="Verb">cut</attribute><attribute name="target">duct</attribute>'
    tracks = track("Hook", range(51), named) + track("grasper", range(20, 60))
    (tmp_path / "annotations.xml").write_text(f"<annotations>{meta}{tracks}</annotations>")
    dataset = tercet.load_dataset(tmp_path)
    video = dataset["op"]
    assert video.frames.tolist() == [0, 1, 2] and video.boxes.frames.tolist() == [0, 1, 1, 2]
    assert video.boxes.kinds[1:3] == [("hook", "cut", "duct"), ("grasper", None, None)]
    assert video.boxes.xywh[0].tolist() == [0.25, 0.25, 0.5, 0.25] and video.fully_labelled.tolist() == [1, 0, 0]


def test_the_real_boxes(real):
    tools, clips = tercet.load_dataset(real / "tool-boxes"), tercet.load_dataset(real / "cholect50-clips")
    assert [len(video.frames) for video in tools.videos] == [148, 472, 181, 438, 349]
    for video in tools.videos + clips.videos:
        assert len(video.boxes) >= video.labels.any(axis=1).sum() * 0.9
        assert (video.boxes.xywh[:, :2] + video.boxes.xywh[:, 2:] < 1.02).all()
