"""Stages: units of work that are identified by their settings and inputs, locked while they run, and done once."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeVar

from filelock import FileLock

from tercet.console import clock, say
from tercet.errors import TercetError
from tercet.files import digest, read_versioned, remove, remove_partial, write_json
from tercet.jobs import Workers
from tercet.models.spec import FrameSpec
from tercet.pipeline.versions import METHOD_VERSIONS
from tercet.training.distributed import SINGLE_PROCESS, World, init_world
from tercet.training.loop import CHECKPOINT

STAGE_FILE = "stage.json"
Result = dict[str, Any]
T = TypeVar("T")


class Pass(NamedTuple):
    """A frame model's share of a stage's work, in frames of the model's own size."""

    spec: FrameSpec
    scored: int
    learned: int = 0
    freeze: float = 0.0


class Stage:
    kind: ClassVar[str]
    distributed: ClassVar[bool] = False
    """Whether several processes can share its work."""
    label: str

    @property
    def epochs(self) -> int:
        """The number of frame model epochs that this stage adds to the plan."""
        return 0

    def detail(self) -> str:
        """Return a few words that describe this stage in the printed plan."""
        return ""

    def passes(self) -> list[Pass]:
        """Return the frames that the stage puts through frame models, for the plan's estimate of its time."""
        return []

    def settings(self) -> dict[str, Any]:
        """Return the settings that determine the stage's result, with earlier stages named by their folders.

        Settings at their defaults are left out, so that adding a setting changes no key.
        """
        raise NotImplementedError

    def methods(self) -> list[str]:
        """Return the names, from `METHOD_VERSIONS`, of the methods that the stage uses."""
        return [self.kind]

    def key(self) -> str:
        versions = {name: METHOD_VERSIONS[name] for name in self.methods()}
        return f"{self.kind}-{digest(versions, self.settings(), self.content())[:12]}"

    def content(self) -> object:
        """Return hashes of the data that the stage reads. Computing them may mean decoding frames."""
        return None

    def run(self, folder: Path, world: World = SINGLE_PROCESS) -> Result:
        """Do the work in the folder, which may hold what a killed attempt left."""
        raise NotImplementedError

    def guess(self) -> Result:
        """Return a placeholder result, so that planning can continue without running the stage."""
        return {}


@dataclass(frozen=True)
class StageResult:
    label: str
    folder: Path
    result: Result


class Stages:
    """A folder of stages. Runs that share one share whatever stages they have in common."""

    def __init__(self, root: Path, workers: Workers, world: World = SINGLE_PROCESS) -> None:
        self.root, self.workers, self.world = root, workers, world
        self.used: dict[Path, StageResult] = {}
        self.methods: set[str] = set()

    def get(self, stage: Stage) -> StageResult:
        return self.get_all([stage])[0]

    def get_all(self, stages: Sequence[Stage]) -> list[StageResult]:
        """Finish stages that do not depend on each other."""
        finished = self.workers.each(self._finish, stages)
        self.used |= {done.folder: done for done in finished}
        self.methods |= {name for stage in stages for name in stage.methods()}
        return finished

    def _finish(self, stage: Stage) -> StageResult:
        folder = self.root / stage.key()
        folder.mkdir(parents=True, exist_ok=True)
        # This lock keeps a stage from being handed out twice; the one in `finish` is held by whoever does the work.
        with FileLock(folder / ".claim.lock"):
            if self.workers.in_process:
                finish(stage, folder, self.world)
            elif not (folder / STAGE_FILE).exists():
                task = partial(on_main_process, partial(finish, stage, folder.absolute()))
                self.workers.run(stage.label, task, folder, distributed=stage.distributed)
        return StageResult(stage.label, folder, read_stage(folder)["result"])


def finish(stage: Stage, folder: Path, world: World) -> None:
    with FileLock(folder / ".lock"):
        if not (folder / STAGE_FILE).exists():
            say(f"{stage.label}: {'resuming' if (folder / CHECKPOINT).exists() else 'starting'}")
            for place in (folder, *folder.glob("*/")):
                remove_partial(place)
            started = time.monotonic()
            if stage.distributed:
                world.all_gather((stage, folder))
            result = stage.run(folder, world if stage.distributed else SINGLE_PROCESS)
            record = {"label": stage.label, "settings": stage.settings(), "result": result}
            write_json(folder / STAGE_FILE, {"format": "tercet-stage", "version": 1, **record})
            say(f"{stage.label}: done in {clock(time.monotonic() - started)}")
        remove(folder / CHECKPOINT)


def on_main_process(lead: Callable[[World], T]) -> T | None:
    """Run `lead` on the main process. Any others help with each stage that it sends them, and get None."""
    with init_world() as world:
        if world.is_main:
            result = lead(world)
            world.all_gather(None)
            return result
        while True:
            try:
                work = world.all_gather(None)[0]
            except RuntimeError:
                raise TercetError(
                    f"Process {world.rank} stops, since the first one did. Its message says why."
                ) from None
            if work is None:
                return None
            work[0].run(work[1], world)


def read_stage(folder: Path) -> dict[str, Any]:
    return read_versioned(folder / STAGE_FILE, "tercet-stage", 1)


class Plan(Stages):
    """A dry-run replacement for `Stages`, which lists the stages that are asked for and runs none of them."""

    def __init__(self) -> None:
        super().__init__(Path(), Workers())
        self.listed: dict[Path, Stage] = {}

    def _finish(self, stage: Stage) -> StageResult:
        folder = Path(digest(stage.settings()))
        self.listed.setdefault(folder, stage)
        return StageResult(stage.label, folder, stage.guess())

    @property
    def epochs(self) -> int:
        return sum(stage.epochs for stage in self.listed.values())
