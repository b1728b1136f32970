import numpy as np
import pytest
from helpers import SMALL, write_labels

import tercet
from tercet import TercetError


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Actions of 20 s, whose features are too noisy to tell from one frame."""
    root, random = tmp_path_factory.mktemp("features") / "data", np.random.default_rng(0)
    directions = random.normal(size=(len(SMALL), 16))
    (root / "features").mkdir(parents=True)
    for number in range(8):
        labels = np.eye(len(SMALL), dtype=bool)[random.integers(len(SMALL), size=20).repeat(20)]
        features = 50 + 9 * (labels @ directions + random.normal(0, 3, (400, 16)))
        write_labels(root, f"v{number}", np.arange(400), labels)
        if number:
            np.save(root / f"features/v{number}.npy", features)
        else:
            np.savez(root / "features/v0.npz", frame=np.arange(400), features=features)
    return root


def test_a_temporal_model_learns_from_features_what_single_frames_cannot_tell(tmp_path, data):
    options = {"split": "4-fold", "fold": 1}
    run = tercet.train(data, tmp_path / "run", **options)
    alone = tercet.train(data, tmp_path / "alone", set={"temporal": None}, **options).evaluations[1]
    assert run.evaluations[1].mean_ap["ivt"] > alone.mean_ap["ivt"] + 10 > alone.chance + 20
    model, file = tercet.load(run.model), data / "features/v1.npy"
    np.testing.assert_array_equal(model.predict(np.load(file)).probabilities, model.predict(file).probabilities)
    assert len(tercet.predict(model, data, tmp_path / "p").written) == 8
    with pytest.raises(TercetError, match="was trained on"):
        tercet.evaluate(tmp_path / "p", data)
    assert tercet.report(run.folder, tmp_path / "report").exists()
    for attempt in (lambda: tercet.Session(model), lambda: model.predict(np.zeros((9, 4)))):
        with pytest.raises(TercetError, match="features"):
            attempt()


def test_pictures_and_features_are_not_mixed_up(tmp_path, data, frames_data, models):
    for dataset, recipe in ((data, "quick"), (frames_data, "features")):
        with pytest.raises(TercetError, match=f"the recipe {recipe} reads"):
            tercet.train(dataset, tmp_path / "run", recipe=recipe)
    with pytest.raises(TercetError, match="reads pictures"):
        tercet.load(models["frame"]).predict(data / "features/v1.npy")
