"""The outputs that a model can have beside its triplets. A new one is a file in this folder, and an entry here."""

from tercet.outputs.actions import Part, Triplets
from tercet.outputs.base import Output
from tercet.outputs.boxes import Boxes
from tercet.outputs.phase import Phase
from tercet.vocabulary import PARTS

FURTHER: list[Output] = [Phase(), Boxes()]


def output_named(name: str) -> Output:
    return next(each for each in (Triplets(), *map(Part, PARTS), *FURTHER) if each.name == name)
