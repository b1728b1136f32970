"""Stages: units of work that are identified by their settings and inputs, locked while they run, and done once."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from filelock import FileLock

from tercet.console import clock, say
from tercet.errors import TercetError
from tercet.files import digest, read_versioned, remove, remove_partial, write_json
from tercet.jobs import Workers
from tercet.pipeline.versions import METHOD_VERSIONS
from tercet.training.loop import CHECKPOINT
from tercet.training.team import ALONE, Team, joined

STAGE_FILE = "stage.json"
Result = dict[str, Any]
T = TypeVar("T")


class Stage:
    kind: ClassVar[str]
    spreads: ClassVar[bool] = False
    """Whether several processes can share its work."""
    label: str

    @property
    def epochs(self) -> int:
        """Of a frame model, for the plan."""
        return 0

    def detail(self) -> str:
        """A few words for the plan."""
        return ""

    def settings(self) -> dict[str, Any]:
        """What decides the outcome, with earlier stages named by their folders.

        Settings at their defaults are left out, so that adding a setting changes no key.
        """
        raise NotImplementedError

    def methods(self) -> list[str]:
        """The names, in `METHOD_VERSIONS`, of the methods that it uses."""
        return [self.kind]

    def key(self) -> str:
        versions = {name: METHOD_VERSIONS[name] for name in self.methods()}
        return f"{self.kind}-{digest(versions, self.settings(), self.content())[:12]}"

    def content(self) -> object:
        """Hashes of the data that it reads. Finding them may mean decoding frames."""
        return None

    def run(self, folder: Path, team: Team = ALONE) -> Result:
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

    def __init__(self, root: Path, workers: Workers, team: Team = ALONE) -> None:
        self.root, self.workers, self.team = root, workers, team
        self.used: dict[Path, Done] = {}
        self.methods: set[str] = set()

    def get(self, stage: Stage) -> Done:
        return self.get_all([stage])[0]

    def get_all(self, stages: Sequence[Stage]) -> list[Done]:
        """Finish stages that do not depend on each other."""
        finished = self.workers.each(self._finish, stages)
        self.used |= {done.folder: done for done in finished}
        self.methods |= {name for stage in stages for name in stage.methods()}
        return finished

    def _finish(self, stage: Stage) -> Done:
        folder = self.root / stage.key()
        folder.mkdir(parents=True, exist_ok=True)
        # This lock keeps a stage from being handed out twice; the one in `finish` is held by whoever does the work.
        with FileLock(folder / ".claim.lock"):
            if self.workers.in_process:
                finish(stage, folder, self.team)
            elif not (folder / STAGE_FILE).exists():
                task = partial(with_team, partial(finish, stage, folder.absolute()))
                self.workers.run(stage.label, task, folder, spread=stage.spreads)
        return Done(stage.label, folder, read_stage(folder)["result"])


def finish(stage: Stage, folder: Path, team: Team) -> None:
    with FileLock(folder / ".lock"):
        if not (folder / STAGE_FILE).exists():
            say(f"{stage.label}: {'resuming' if (folder / CHECKPOINT).exists() else 'starting'}")
            for place in (folder, *folder.glob("*/")):
                remove_partial(place)
            started = time.monotonic()
            if stage.spreads:
                team.exchange((stage, folder))
            result = stage.run(folder, team if stage.spreads else ALONE)
            record = {"label": stage.label, "settings": stage.settings(), "result": result}
            write_json(folder / STAGE_FILE, {"format": "tercet-stage", "version": 1, **record})
            say(f"{stage.label}: done in {clock(time.monotonic() - started)}")
        remove(folder / CHECKPOINT)


def with_team(lead: Callable[[Team], T]) -> T | None:
    """Under torchrun or srun, the first process leads. The others help with each stage that it sends, and get None."""
    with joined() as team:
        if team.leads:
            result = lead(team)
            team.exchange(None)
            return result
        while True:
            try:
                work = team.exchange(None)[0]
            except RuntimeError:
                raise TercetError(
                    f"Process {team.rank} stops, since the first one did. Its message says why."
                ) from None
            if work is None:
                return None
            work[0].run(work[1], team)


def read_stage(folder: Path) -> dict[str, Any]:
    return read_versioned(folder / STAGE_FILE, "tercet-stage", 1)


class Plan(Stages):
    """Stands in for the stage folder, and only lists what is asked of it."""

    def __init__(self) -> None:
        super().__init__(Path(), Workers())
        self.listed: dict[Path, Stage] = {}

    def _finish(self, stage: Stage) -> Done:
        folder = Path(digest(stage.settings()))
        self.listed.setdefault(folder, stage)
        return Done(stage.label, folder, stage.guess())

    @property
    def epochs(self) -> int:
        return sum(stage.epochs for stage in self.listed.values())
