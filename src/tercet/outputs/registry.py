"""The outputs that a model can have beside its triplets. A new one is a file in this folder, and an entry here."""

from tercet.errors import TercetError
from tercet.outputs.actions import Part, Triplets
from tercet.outputs.base import Output
from tercet.outputs.boxes import Boxes
from tercet.outputs.phase import Phase
from tercet.vocabulary import PARTS

FURTHER: list[Output] = [Phase(), Boxes()]


def output_named(name: str) -> Output:
    for output in (Triplets(), *map(Part, PARTS), *FURTHER):
        if output.name == name:
            return output
    raise TercetError(f"The model has the output '{name}', which this version does not know. Upgrade Tercet.")
