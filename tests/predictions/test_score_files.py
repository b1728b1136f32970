import numpy as np
import pytest

import tercet
from tercet import TercetError

TRUTH = np.eye(3, dtype=int)[np.arange(30) // 10]
SCORES = 0.1 + 0.8 * TRUTH


@pytest.fixture
def score(tmp_path):
    (tmp_path / "pred").mkdir()
    (tmp_path / "labels.csv").write_text(
        "video,start,end,verb\n" + "".join(f"{v},0,10,a\n{v},10,20,b\n{v},20,30,c\n" for v in ("v1", "v2"))
    )

    def score(rows, name="v1.csv", **options):
        if name.endswith(".npy"):
            np.save(tmp_path / "pred" / name, rows)
        else:
            (tmp_path / "pred" / name).write_text("\n".join(",".join(map(str, row)) for row in rows))
        result = tercet.evaluate(tmp_path / "pred", tmp_path, **options)
        return result.mean_ap["ivt"], result.frames

    return score


def with_ids(ids, scores=SCORES):
    return [[frame, *row] for frame, row in zip(ids, scores.tolist(), strict=True)]


@pytest.mark.parametrize(
    "rows",
    [
        SCORES.tolist(),
        TRUTH.tolist(),
        [[0, 1, 2], *SCORES.tolist()],
        [["", 0, 1, 2], *with_ids(range(30))],
        [["frame", 2, 1, 0], *with_ids(range(30), SCORES[:, ::-1])],
        [["Frame ID", "class_1", "class_2", "class_3"], *with_ids(range(30))],
        [["id", "c", "b", "a"], *with_ids(range(30), SCORES[:, ::-1])],
        [["c", "b", "a"], *SCORES[:, ::-1].tolist()],
        [["file", "frame", "a", "b", "c"], *([f'"a, {row[0]}.png"', *row] for row in with_ids(range(30)))],
        with_ids(range(0, 750, 25)),
    ],
)
def test_other_tools_tables(score, rows):
    assert score(rows) == (100, 30)


def test_arrays(score):
    assert score(SCORES, "v1_recognition_pred.npy") == (100, 30)
    with pytest.raises(TercetError, match="29 rows and no frame ids, but v2 has 30"):
        score(SCORES[:-1], "v2.npy", overlap=True)
    with pytest.raises(TercetError, match="expected a NumPy array of numbers"):
        score(np.array([{"a": 1}]), "v2.npy")


def test_one_table_for_all_videos_is_scored_by_its_scores_and_not_its_labels(score, tmp_path):
    header = ["", "frame", "video", "image_path", "tri0", "tri1", "tri2", 0, 1, 2]
    rows = [
        [0, n, v, f"{v}/{n}.png", *TRUTH[n], *SCORES[n, :: -1 if v == "v2" else 1]]
        for n in range(30)
        for v in ("v1", "v2")
    ]
    assert score([header, *rows], "all.csv") == (pytest.approx(100 * (1 + 5 / 9) / 2), 60)
    assert [each.video for each in tercet.find("*", _named(tmp_path, rows))] == ["v1"] * 3 + ["v2"] * 3


def _named(folder, rows):
    (folder / "named.csv").write_text(
        "video,frame,a,b,c\n" + "".join(f"{r[2]},{r[1]},{r[7]},{r[8]},{r[9]}\n" for r in rows)
    )
    return folder / "named.csv"


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize(
    ("ids", "cause"),
    [
        (range(1, 31), "count from 1"),
        (range(750), "25 times"),
        (range(0, 400, 25), "25 times"),
        (range(1, 750, 25), "25 times"),
    ],
)
def test_ids_on_another_scale_or_origin_are_never_scored(score, ids, cause, overlap):
    with pytest.raises(TercetError, match=cause):
        score(with_ids(ids, np.resize(SCORES, (len(ids), 3))), overlap=overlap)


def test_fewer_frames_on_the_same_scale_can_be_scored(score):
    assert score(with_ids(range(0, 30, 2), SCORES[::2]), overlap=True) == (100, 15)
    assert score(with_ids(range(1, 30), SCORES[1:]), overlap=True) == (100, 29)


def test_the_challenge_leaves_out_a_class_that_is_spelled_null(tmp_path):
    (tmp_path / "labels.csv").write_text(
        "video,start,end,instrument,verb,target\nv,0,2,probe,lift,flap\nv,2,4,probe,null,null\n"
    )
    (tmp_path / "v.txt").write_text("0,1,0\n1,1,0\n2,0,0\n3,0,0\n")
    assert tercet.evaluate(tmp_path / "v.txt", tmp_path, protocol="challenge").mean_ap["ivt"] == 100
