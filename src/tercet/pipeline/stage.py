"""Stages: units of work that are identified by their settings and inputs, locked while they run, and done once."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from filelock import FileLock

from tercet.console import clock, say
from tercet.files import digest, read_versioned, remove, remove_partial, write_json
from tercet.training.loop import CHECKPOINT

STAGE_FILE = "stage.json"
Result = dict[str, Any]


class Stage:
    kind: ClassVar[str]
    label: str

    @property
    def epochs(self) -> int:
        """Of a frame model, for the plan."""
        return 0

    def detail(self) -> str:
        """A few words for the plan."""
        return ""

    def settings(self) -> dict[str, Any]:
        """What decides the outcome, with earlier stages named by their folders."""
        raise NotImplementedError

    def content(self) -> object:
        """Hashes of the data that it reads. Finding them may mean decoding frames."""
        return None

    def run(self, folder: Path) -> Result:
        """Do the work in the folder, which may hold what a killed attempt left."""
        raise NotImplementedError

    def guess(self) -> Result:
        """A result that lets a plan go on without running anything."""
        return {}


@dataclass(frozen=True)
class Done:
    label: str
    folder: Path
    result: Result


class Stages:
    """A folder of stages. Runs that share one share whatever stages they have in common."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.used: dict[Path, Done] = {}

    def get(self, stage: Stage) -> Done:
        return self.get_all([stage])[0]

    def get_all(self, stages: Sequence[Stage]) -> list[Done]:
        """Finish stages that do not depend on each other."""
        finished = [self._finish(stage) for stage in stages]
        self.used |= {done.folder: done for done in finished}
        return finished

    def _finish(self, stage: Stage) -> Done:
        folder = self.root / f"{stage.kind}-{digest(stage.settings(), stage.content())[:12]}"
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):
            if not (folder / STAGE_FILE).exists():
                say(f"{stage.label}: {'resuming' if (folder / CHECKPOINT).exists() else 'starting'}")
                remove_partial(folder)
                started = time.monotonic()
                record = {"label": stage.label, "settings": stage.settings(), "result": stage.run(folder)}
                write_json(folder / STAGE_FILE, {"format": "tercet-stage", "version": 1, **record})
                say(f"{stage.label}: done in {clock(time.monotonic() - started)}")
            remove(folder / CHECKPOINT)
        return Done(stage.label, folder, read_stage(folder)["result"])


def read_stage(folder: Path) -> dict[str, Any]:
    return read_versioned(folder / STAGE_FILE, "tercet-stage", 1)


class Plan(Stages):
    """Stands in for the stage folder, and only lists what is asked of it."""

    def __init__(self) -> None:
        super().__init__(Path())
        self.listed: dict[Path, Stage] = {}

    def _finish(self, stage: Stage) -> Done:
        folder = Path(digest(stage.settings()))
        self.listed.setdefault(folder, stage)
        return Done(stage.label, folder, stage.guess())

    @property
    def epochs(self) -> int:
        return sum(stage.epochs for stage in self.listed.values())
