"""Running independent tasks side by side: in processes on this machine's GPUs, or as Slurm jobs."""

import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from tercet.console import say
from tercet.errors import TercetError
from tercet.files import atomic, remove, write_text

A = TypeVar("A")
B = TypeVar("B")
_MOST_JOBS = 256
_SLURM_DEFAULTS = {"time": "24:00:00", "job_name": "tercet", "requeue": True}
_POLL_S = 1.0, 30.0


@dataclass(frozen=True)
class Jobs:
    """Settings for where work runs. They change no result beyond rounding, so they are not part of a recipe."""

    count: int | None = None
    """How many tasks run at once. By default: as many as the GPUs allow, or on Slurm 256."""
    devices: int = 1
    """How many devices train each frame model together."""
    slurm: Mapping[str, Any] | None = None
    """Submit each task as a job with these sbatch options, such as {"partition": "gpu", "gpus_per_node": 1}."""


class Workers:
    """A pool that runs tasks as `Jobs` specifies. `gpus` is the number of local GPUs that they may use."""

    def __init__(self, jobs: Jobs | None = None, gpus: int = 0) -> None:
        self.jobs = jobs = jobs or Jobs()
        if not 1 <= jobs.devices <= _MOST_JOBS or (jobs.count is not None and not 1 <= jobs.count <= _MOST_JOBS):
            raise TercetError(f"Expected --jobs and --devices from 1 to {_MOST_JOBS}.")
        if jobs.slurm is None and 0 < gpus < jobs.devices:
            raise TercetError(f"--devices {jobs.devices} needs that many GPUs, and this machine has {gpus}.")
        self.count = jobs.count or (max(gpus // jobs.devices, 1) if jobs.slurm is None else _MOST_JOBS)
        self.in_process = self.count == jobs.devices == 1 and jobs.slurm is None
        self._stopped = threading.Event()
        self._free: queue.Queue[dict[str, str]] = queue.Queue()
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus)))).split(",")
        threads = os.environ.get("OMP_NUM_THREADS") or str(max((os.cpu_count() or 1) // self.count // jobs.devices, 1))
        for slot in range(self.count):
            own = [visible[(slot * jobs.devices + n) % gpus] for n in range(jobs.devices if gpus else 0)]
            self._free.put({"OMP_NUM_THREADS": threads} | ({"CUDA_VISIBLE_DEVICES": ",".join(own)} if own else {}))

    def each(self, function: Callable[[A], B], items: Sequence[A]) -> list[B]:
        """Call a function, which may `run` tasks, on all items side by side. One failure stops no other item."""
        if self.count == 1 or len(items) < 2:
            return [function(item) for item in items]
        with ThreadPoolExecutor(min(len(items), self.count)) as pool:
            futures = [pool.submit(function, item) for item in items]
            try:
                errors = [future.exception() for future in futures]
            except KeyboardInterrupt:
                self._stopped.set()
                pool.shutdown(cancel_futures=True)
                raise
        if messages := dict.fromkeys(str(error) for error in errors if isinstance(error, TercetError)):
            raise TercetError("\n".join(messages))
        return [future.result() for future in futures]

    def run(self, label: str, task: Callable[[], B], folder: Path, *, distributed: bool = False) -> B:
        """Run a picklable task, with its log in the folder. With `distributed`, in one process for each device."""
        if self.in_process:
            return task()
        folder = folder.absolute()
        launcher = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={self.jobs.devices}"]
        command = [
            sys.executable,
            *(launcher if distributed and self.jobs.devices > 1 else []),
            "-m",
            "tercet.jobs",
            str(folder),
        ]
        with atomic(folder / ".task") as partial:
            partial.write_bytes(pickle.dumps(task))
        remove(folder / ".outcome")
        (self._run_here if self.jobs.slurm is None else self._run_on_slurm)(label, _Command(command, folder))
        outcome = TercetError("It stopped before it was done.")
        if (folder / ".outcome").exists():
            outcome = pickle.loads((folder / ".outcome").read_bytes())
        for name in (".task", ".outcome"):
            remove(folder / name)
        if isinstance(outcome, TercetError):
            raise TercetError(
                f"{label} failed: {outcome} Its log is {folder / 'job.log'}. Run the command again to retry."
            )
        say(f"{label}: done")
        return outcome

    def _run_here(self, label: str, command: "_Command") -> None:
        slot = self._free.get()
        try:
            self._raise_if_stopped(0)
            say(f"{label}: started; its log is {command.folder / 'job.log'}")
            command(slot)
        finally:
            self._free.put(slot)

    def _run_on_slurm(self, label: str, command: "_Command") -> None:
        slot, record = self._free.get(), command.folder / ".slurm-job"
        try:
            self._raise_if_stopped(0)
            # A job that an interrupted command left in the queue is waited for, not submitted again.
            job = record.read_text() if record.exists() else ""
            if not (job and _is_queued(job)):
                write_text(record, job := self._submit(command))
            say(f"{label}: Slurm job {job}")
            pause = _POLL_S[0]
            while not (command.folder / ".outcome").exists() and _is_queued(job):
                self._raise_if_stopped(pause)
                pause = min(1.1 * pause, _POLL_S[1])
            remove(record)
        finally:
            self._free.put(slot)

    def _submit(self, command: "_Command") -> str:
        try:
            import submitit
        except ImportError:
            raise TercetError("Slurm needs submitit. In Tercet's folder, run: pip install '.[slurm]'") from None
        try:
            executor = submitit.SlurmExecutor(command.folder / ".slurm", max_num_timeout=100)
            options = {key.replace("-", "_"): value for key, value in (self.jobs.slurm or {}).items()}
            executor.update_parameters(additional_parameters=_SLURM_DEFAULTS | options)
            return str(executor.submit(command).job_id)
        except (RuntimeError, ValueError, submitit.core.utils.FailedJobError) as error:
            raise TercetError(f"Could not submit a Slurm job: {error}") from None

    def _raise_if_stopped(self, wait: float) -> None:
        if self._stopped.wait(wait):
            raise TercetError("Interrupted.")


def _is_queued(job: str) -> bool:
    """Return whether a Slurm job is still queued or running, and assume so if the controller does not answer.

    This asks squeue, since a cluster need not keep accounting records.
    """
    answer = subprocess.run(["squeue", "--noheader", "--jobs", job, "--format=%T"], capture_output=True, text=True)
    return bool(answer.stdout.strip()) if answer.returncode == 0 else "Invalid job id" not in answer.stderr


@dataclass(frozen=True)
class _Command:
    arguments: list[str]
    folder: Path

    def __call__(self, environment: Mapping[str, str] | None = None) -> None:
        with (self.folder / "job.log").open("a") as log:
            options: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            subprocess.run(self.arguments, env={**os.environ, **(environment or {})}, **options)

    def checkpoint(self) -> object:
        """Requeue the job when submitit reports pre-emption or the time limit. The task resumes from its own files."""
        import submitit

        return submitit.helpers.DelayedSubmission(self)


def _work(folder: Path) -> None:
    try:
        outcome = pickle.loads((folder / ".task").read_bytes())()
    except TercetError as error:
        say(str(outcome := error))
    if os.environ.get("RANK", "0") == "0":
        with atomic(folder / ".outcome") as partial:
            partial.write_bytes(pickle.dumps(outcome))


if __name__ == "__main__":
    _work(Path(sys.argv[1]))
