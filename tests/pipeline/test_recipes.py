import numpy as np
import pytest
import timm
from helpers import PICTURE_RECIPES, TINY, write_video
from PIL import Image

import tercet
from tercet import TercetError
from tercet.data.splits import make_folds
from tercet.files import read_yaml
from tercet.pipeline.catalogue import built_in
from tercet.pipeline.recipe import load_recipe
from tercet.workflows.sweep import Study

ESAD_CLASSES = "CuttingMesocolon\nPullingVasDeferens\nBladderNeckDissection\n"


@pytest.fixture(scope="module")
def esad(tmp_path_factory):
    root, random = tmp_path_factory.mktemp("esad"), np.random.default_rng(0)
    for video, images, labels in [
        (2, "train/set1", None),
        (4, "train/set2", None),
        (1, "val/obj", None),
        (3, "test", "test_labels"),
    ]:
        for folder in (images, labels or images):
            (root / folder).mkdir(parents=True, exist_ok=True)
        for frame in (1, 2, 3, 9, 10, 11, 100, 101):
            Image.fromarray(random.integers(0, 256, (20, 30, 3), np.uint8)).save(
                root / images / f"RARP{video}_frame_{frame}.jpg"
            )
            boxes = "" if frame == 9 else f"{frame % 3} 0.5 0.5 0.1 0.1\n0 0.2 0.2 0.1 0.1\n"
            (root / (labels or images) / f"RARP{video}_frame_{frame}.txt").write_text(boxes)
    (root / "val/obj/RARP1_frame_1.jpg").unlink()
    (root / "val/obj/RARP1_frame_2.txt").unlink()
    (root / "train/obj.names").write_text(ESAD_CLASSES)
    return root


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    root = tmp_path_factory.mktemp("table")
    for number in range(2):
        write_video(root / f"videos/v{number}.mp4", range(10), np.arange(10) * 20 + 30 + number, rate=1)
    rows = "".join(f"v{n},0,4,cut\nv{n},3,7,clip\nv{n},8,9,wash\n" for n in range(2))
    (root / "labels.csv").write_text("video,start,end,verb\n" + rows)
    return root


def test_esad_reader_and_split(esad):
    checked = tercet.check(esad)
    dataset = checked.dataset
    assert checked.ok and dataset.vocabulary.names == (
        "cutting/mesocolon",
        "pulling/vas_deferens",
        "dissection/bladder_neck",
    )
    assert dataset["RARP1"].frames.tolist() == [3, 9, 10, 11, 100, 101]
    assert dataset["RARP3"].labels[:4].astype(int).tolist() == [[1, 1, 0], [1, 0, 1], [1, 0, 0], [0, 0, 0]]
    assert make_folds(dataset, "esad")[0].names() == {
        "train": ["RARP2", "RARP4"],
        "validation": ["RARP1"],
        "test": ["RARP3"],
    }


@pytest.mark.parametrize("recipe", PICTURE_RECIPES)
def test_every_recipe_runs_on_esad_and_on_a_three_class_table(tmp_path, esad, table, recipe):
    changes = TINY | ({"temporal.epochs": 1, "temporal.layers": 2} if load_recipe(recipe).temporal else {})
    result = tercet.train(esad, tmp_path / "esad", recipe=recipe, split="esad", set=changes).evaluations[1]
    assert result.videos == ["RARP3"] and result.mean_ap["i"] is None and 0 < result.mean_ap["ivt"] <= 100
    scores = tercet.load(tercet.train(table, tmp_path / "table", recipe=recipe, set=changes).model).predict(
        table / "videos/v0.mp4"
    )
    assert (
        scores.probabilities.shape == (10, 3) and (scores.probabilities > 0).all() and (scores.probabilities < 1).all()
    )


@pytest.mark.parametrize("recipe", PICTURE_RECIPES)
def test_recipes_name_weights_that_timm_knows(recipe):
    assert {member.backbone for member in load_recipe(recipe).each_member()} <= set(timm.list_pretrained())


@pytest.mark.parametrize("name", built_in("sweep"))
def test_each_point_of_a_built_in_sweep_is_another_valid_recipe(name):
    study = Study(**read_yaml(built_in("sweep")[name]))
    points = study.expand()
    assert (
        len({(load_recipe(p.recipe, study.set | p.set).model_dump_json(), p.as_teacher) for p in points})
        == len(points)
        > 1
    )


def test_set_reaches_every_frame_model_unless_it_names_one():
    assert [(m.image_size, m.epochs) for m in load_recipe("terl-ens").each_member()] == [(224, 20), (384, 20)]
    members = load_recipe("terl-ens", ["members.1.epochs=3", "image_size=64", "epochs=2"]).each_member()
    assert [(m.image_size, m.epochs, m.temporal.epochs) for m in members] == [(64, 2, 1000), (64, 3, 1000)]
    assert load_recipe("sd-it", ["epochs=5"]).teacher().epochs == 5
    recipe = load_recipe("sd-it", ["distill.teacher.epochs=10", "epochs=5", "optimizer.lr=1e-3"])
    assert (recipe.epochs, recipe.teacher().epochs, recipe.teacher().optimizer.lr) == (5, 10, 1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("epocs=3", "Did you mean 'epochs'"),
        ("optimizer.lrr=3", "optimizer: unknown setting 'lrr'. Did you mean 'lr'"),
        ("distill.teacher.sead=1", "Did you mean 'seed'"),
        ("temporal.window=[3]", "Did you mean 'windows'"),
        ("epochs=0", "epochs: .* found 0"),
        ("distill.from_epochs=[21]", "past the teacher's 20 epochs"),
        ("epochs", "KEY=VALUE"),
    ],
)
def test_a_mistake_in_a_setting_is_named(change, message):
    with pytest.raises(TercetError, match=message):
        load_recipe("tod-base", [change])


def test_a_sweep_shares_stages_and_writes_a_table_and_plots(tmp_path, frames_data):
    (split := tmp_path / "split.yaml").write_text("{train: [case0], validation: [case1], test: [case2]}")
    changes = TINY | {"distill.teacher.epochs": 3, "epochs": 1, "temporal.epochs": 1, "distill.radius": 1}
    result = tercet.sweep("sd-strategies", frames_data, tmp_path / "out", split=split, set=changes)
    assert [row[0] for row in result.table()[1:]] == ["Teacher", "FCT", "IT", "IEE", "IESE", "TOD"]
    # The 3 teachers and the grid's 3 students are trained once for all points, and keep no weights.
    kept = [(stage / "weights.safetensors").exists() for stage in tmp_path.glob("out/stages/frame-*")]
    assert kept.count(False) == 6
    # The teacher as a model, and the students of FCT, IT, IEE and IESE. FCT and IT share one if they choose one epoch.
    assert kept.count(True) in (4, 5)
    assert len((tmp_path / "out/results.csv").read_text().splitlines()) == 7
    for pattern in ("results.png", "runs/it-*/*/teacher-search-*.png", "runs/it-*/*/soft-labels-*.png"):
        assert Image.open(next((tmp_path / "out").glob(pattern))).width > 500


def test_a_grid_that_keeps_its_students_does_not_train_the_chosen_one_again(tmp_path, frames_data):
    (split := tmp_path / "split.yaml").write_text("{train: [case0], validation: [case1], test: [case2]}")
    changes = {"distill.teacher.epochs": 2, "epochs": 1, "distill.search": "grid", "distill.keep_students": True}
    tercet.train(frames_data, tmp_path / "run", recipe="sd-it", split=split, set=TINY | changes)
    kept = [(stage / "weights.safetensors").exists() for stage in tmp_path.glob("run/stages/frame-*")]
    assert sorted(kept) == [False, True, True]  # The teacher, and a student for each of its epochs.


def test_a_sweep_over_a_grid_and_seeds_with_similarity(tmp_path, frames_data):
    study = "recipe: sd-it\nsimilarity: true\nsplit: 2-fold\nfold: 2\nseeds: [0, 1]\n"
    study += "grid: {distill.from_epochs: [[1], [2]]}"
    (tmp_path / "study.yaml").write_text(study)
    result = tercet.sweep(tmp_path / "study.yaml", frames_data, tmp_path / "out", set=TINY | {"optimizer.lr": 0.01})
    same, other = result.samples("similarity").values()
    assert same == pytest.approx([1, 1]) and all(0 < value < 0.9999 for value in other)
    assert {(each.seed, each.fold) for each in result.outcomes} == {(0, 2), (1, 2)} and "±" in result.table()[1][-2]
