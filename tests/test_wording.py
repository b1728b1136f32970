import pytest

from tercet.vocabulary import PARTS
from tercet.wording import sentence


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("hook/dissect/cystic_duct", "The hook dissects the cystic duct"),
        ("scissors/cut/adhesion", "The scissors cut the adhesion"),
        ("grasper/null_verb/null_target", "The grasper is idle"),
        ("clipper/clip/?", "The clipper clips something"),
        ("clipper/?/?", "The clipper is in view"),
        ("probe/push/flap", "The probe pushes the flap"),
        ("probe/carry out/flap", "The probe carries out the flap"),
        ("pulling/vas_deferens", "Pulling the vas deferens"),
    ],
)
def test_an_action_in_words(name, words):
    parts = name.split("/")
    assert sentence(parts, PARTS[-len(parts) :]) == words
