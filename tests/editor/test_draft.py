from contextlib import suppress

import numpy as np
import pytest
from helpers import SMALL, write_video

import tercet
from tercet import TercetError
from tercet.data.translation import triplet_targets
from tercet.editor import store as store_module
from tercet.editor.draft import Draft, Edit, Piece
from tercet.editor.store import Store
from tercet.editor.suggestions import most_useful
from tercet.vocabulary import PARTS

KINDS = "add", "accept", "delete", "relabel", "split", "move", "confirm", "confirm", "unconfirm", "outside", "inside"


def some_pieces(random, name=""):
    starts = random.integers(0, 30, 6).tolist()
    return [Piece(f"{name}{n}", SMALL.triplets[n % 5], start, start + 8) for n, start in enumerate(starts)]


def edits(random, draft, count):
    for _ in range(count):
        start, end = sorted(random.integers(0, 80, 2) / 2)
        target, parts = (
            str(random.choice([each.id for each in draft.pieces] or [""])),
            SMALL.triplets[random.integers(5)],
        )
        with suppress(TercetError):
            draft = draft.edited(
                Edit(kind=random.choice(KINDS), revision=draft.revision, id=target, start=start, end=end, parts=parts)
            )
            yield draft


@pytest.fixture
def first(tmp_path):
    video = write_video(tmp_path / "v.mp4", range(40), rate=1)
    return Draft(
        name="v",
        files=[str(video)],
        fingerprint="",
        duration=40,
        confirmed=[(0, 2)],
        pieces=[Piece("x", SMALL.triplets[0], 0, 2)],
    )


def literal(draft):
    """[seconds, classes] 1, 0, or NaN for not labelled."""
    table = np.full((40, len(SMALL)), np.nan)
    for second in range(40):
        if not any(start <= second < end for start, end in draft.outside):
            confirmed = any(start <= second < end for start, end in draft.confirmed)
            table[second] = 0 if confirmed else np.nan
            for piece in draft.pieces:
                if piece.start <= second < piece.end and (confirmed or piece.accepted):
                    table[second, SMALL.triplets.index(piece.parts)] = 1
    return table


def on_disk(folder):
    table = np.full((40, len(SMALL)), np.nan)
    with suppress(TercetError):  # It has no labels.
        for video in (dataset := tercet.load_dataset(folder)).videos:
            dataset.require_sound_labels()
            table[video.frames] = triplet_targets(video, dataset.vocabulary, SMALL)
    return table


def new_store(folder):
    store = Store(folder, PARTS, PARTS)
    store.ledger.classes = list(SMALL.triplets)
    return store


@pytest.mark.parametrize("seed", range(5))
def test_the_labels_are_what_was_confirmed_and_every_edit_can_be_undone(tmp_path, first, seed):
    random, store = np.random.default_rng(seed), new_store(tmp_path / "data")
    first.pieces += some_pieces(random)
    drafts = [first, *edits(random, first, 30)]
    for draft in drafts[::4]:
        store.save(draft)
        if any(piece for piece in draft.labels):
            np.testing.assert_array_equal(on_disk(store.folder), literal(draft))
    draft = drafts[-1]
    np.testing.assert_array_equal(
        literal(draft.redrafted(some_pieces(random, "new"), [(0, 40)], "later")), literal(draft)
    )
    for earlier in drafts[-2::-1]:
        draft = draft.edited(Edit(kind="undo", revision=draft.revision))
        assert (set(draft.pieces), draft.confirmed, draft.outside) == (
            set(earlier.pieces),
            earlier.confirmed,
            earlier.outside,
        )


@pytest.mark.parametrize("writes", range(1, 5))
def test_a_kill_between_two_files_makes_no_false_label_and_is_mended(tmp_path, first, monkeypatch, writes):
    first.pieces += [Piece("a", SMALL.triplets[1], 5, 15), Piece("b", SMALL.triplets[2], 20, 30)]
    (store := new_store(tmp_path / "data")).save(before := first.model_copy(update={"confirmed": [(0, 18)]}))
    left, write = iter(range(writes)), store_module.write_text
    with monkeypatch.context() as patch, suppress(StopIteration):
        patch.setattr(store_module, "write_text", lambda *given: (next(left), write(*given)))
        store.save(after := first.model_copy(update={"confirmed": [(0, 2), (19, 40)]}))
    found = on_disk(store.folder)
    assert (np.isnan(found) | (found == literal(before)) | (found == literal(after))).all()
    np.testing.assert_array_equal(on_disk(new_store(store.folder).folder), literal(after))


def test_it_writes_over_no_one_elses_files(tmp_path, first):
    (store := new_store(tmp_path / "data")).save(first)
    (store.folder / "labels.csv").write_text("my own")
    for attempt in (lambda: store.save(first), lambda: new_store(store.folder)):
        with pytest.raises(TercetError, match="changed outside the review"):
            attempt()
    assert (store.folder / "labels.csv").read_text() == "my own"
    with pytest.raises(TercetError, match="not empty"):
        new_store(tmp_path)


@pytest.mark.parametrize("seed", range(3))
def test_suggestions_against_a_literal_search(seed):
    random = np.random.default_rng(seed)
    scores, examples = random.uniform(0.01, 0.99, (40, 5)), random.integers(0, 50, 5)
    places = scores**0.5
    done, taken = np.arange(40) < 4, list(range(4))
    for _ in range(6):

        def worth(row):
            doubt = sum(p * (1 - p) / (1 + n) ** 0.5 for p, n in zip(scores[row], examples, strict=True))
            return doubt * min(np.sum((places[row] - places[other]) ** 2) for other in taken)

        taken.append(max(range(40), key=worth))
    assert most_useful(scores, done, examples, 6) == taken[4:]
