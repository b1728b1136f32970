"""The record in a run folder: the settings and data that were asked for, and each finished fold's results."""

from pathlib import Path
from typing import Any

from tercet.errors import TercetError, listing
from tercet.files import children, write_json
from tercet.pipeline.recipe import recipe_of
from tercet.pipeline.teachers import Search
from tercet.pipeline.versions import METHOD_VERSIONS
from tercet.records import Record, read_record

RUN_FILE = "run.json"
_WORDING = ("name", "description", "compile", "accumulate")


class FoldRecord(Record):
    videos: dict[str, list[str]]
    stages: dict[str, str]
    """Each stage's label, by its folder's name."""
    searches: list[Search] = []
    mean_ap: dict[str, float | None] | None = None
    """The mean APs on the test videos, under the official protocol."""
    methods: dict[str, int] = {}
    """The version of each method that trained this fold. It is empty in version 1 of the run format."""
    left_out: list[str] = []
    """A sentence for each video of a further dataset that is one of this fold's test or validation operations."""

    @property
    def is_from_other_methods(self) -> bool:
        return not self.methods or any(METHOD_VERSIONS.get(name) != version for name, version in self.methods.items())


class RunRecord(Record):
    format: str = "tercet-run"
    version: int = 2
    recipe: dict[str, Any]
    data: str
    more: list[str] = []
    unlabelled: list[str] = []
    """The names of the unlabelled videos that frames were picked from."""
    teacher: str | None = None
    data_id: str
    """A digest of the videos and their labels, which identifies the datasets even after they are moved."""
    split: list[dict[str, list[str]]] | None
    stage_folder: str = "stages"
    """The path of the stage folder, relative to the run folder."""
    folds: dict[int, FoldRecord] = {}
    """The finished folds, by number."""

    def work(self) -> dict[str, Any]:
        """Return the settings that determine the run's models. A setting that the record lacks takes its default."""
        settings = recipe_of(self.recipe, self.recipe.get("name", "")).written()
        return {key: value for key, value in settings.items() if key not in _WORDING}

    def write(self, folder: Path) -> None:
        write_json(folder / RUN_FILE, self.model_dump(mode="json"))


def read_run(folder: Path) -> RunRecord:
    return read_record(folder / RUN_FILE, RunRecord)


def claim(folder: Path, wanted: RunRecord) -> RunRecord:
    """Return the run record to continue with, refusing a folder in which the run would overwrite other work."""
    if not (folder / RUN_FILE).exists():
        if folder.is_dir() and (found := children(folder)):
            raise TercetError(
                f"{folder}: is not empty ({listing(p.name for p in found)}) and not a run. Choose another."
            )
        return wanted
    earlier = read_run(folder)
    before = earlier.work()
    differences = [key for key, value in wanted.work().items() if key in earlier.recipe and before[key] != value]
    differences += ["split"] if earlier.split != wanted.split else []
    moved = (earlier.data, earlier.more) != (wanted.data, wanted.more)
    differences += ["dataset"] if moved and earlier.data_id != wanted.data_id else []
    differences += ["--unlabelled"] if earlier.unlabelled != wanted.unlabelled else []
    differences += ["--teacher"] if earlier.teacher != wanted.teacher else []
    if not differences:
        return wanted.model_copy(update={"folds": earlier.folds if earlier.data_id == wanted.data_id else {}})
    if earlier.folds:
        raise TercetError(f"{folder}: holds a finished run with another {listing(differences)}. Choose another --out.")
    return wanted
