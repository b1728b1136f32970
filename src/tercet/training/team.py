"""The processes that train one model together. The first leads: it alone runs the pipeline and writes files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np
import torch
import torch.distributed as distributed
from lightning_fabric.plugins.environments import LightningEnvironment, SLURMEnvironment
from torch import Tensor

_FIRST_PORT = 20_000
_WAIT_FOR_WORK = timedelta(days=30)
"""The others wait while the leader decodes frames or runs a stage alone."""


@dataclass(eq=False)
class Team:
    rank: int = 0
    size: int = 1
    messages: Any = None
    """A process group on the CPU."""

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share(self, rows: int) -> np.ndarray:
        """This process's rows. The shares cover each row exactly once, with no padding."""
        return np.array_split(np.arange(rows), self.size)[self.rank]

    def add_up(self, tensor: Tensor) -> Tensor:
        """Replace a tensor by its sum over the processes."""
        if self.size > 1:
            distributed.all_reduce(tensor, group=self.messages if tensor.device.type == "cpu" else None)
        return tensor

    def copy_from_leader(self, tensors: Iterator[Tensor]) -> None:
        for tensor in tensors if self.size > 1 else ():
            distributed.broadcast(tensor, 0)

    def exchange(self, message: Any) -> list[Any]:
        """Every process's message, in order of rank."""
        received = [message] * self.size
        if self.size > 1:
            distributed.all_gather_object(received, message, group=self.messages)
        return received


ALONE = Team()


class Launched(LightningEnvironment):
    """Tells Fabric that the processes exist already, each as a node with one device. Its own launcher would run the
    user's whole program again for each device."""

    def __init__(self, team: Team) -> None:
        super().__init__()
        self.team = team

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def local_rank(self) -> int:
        return 0

    def node_rank(self) -> int:
        return self.team.rank


@contextmanager
def joined() -> Iterator[Team]:
    """The team that torchrun or srun started this process in, or a team of one."""
    env = os.environ
    if int(env.get("WORLD_SIZE", 1)) > 1 and "LOCAL_RANK" in env:
        rank, size, local, address = int(env["RANK"]), int(env["WORLD_SIZE"]), int(env["LOCAL_RANK"]), "env://"
    elif (size := int(env.get("SLURM_STEP_NUM_TASKS", 1))) > 1:
        # Fabric's own reading of these refuses `--ntasks`.
        host = env.get("MASTER_ADDR") or SLURMEnvironment.resolve_root_node_address(env["SLURM_STEP_NODELIST"])
        port = env.get("MASTER_PORT") or _FIRST_PORT + int(env["SLURM_JOB_ID"]) % 10_000
        rank, local, address = int(env["SLURM_PROCID"]), int(env["SLURM_LOCALID"]), f"tcp://{host}:{port}"
        if torch.cuda.device_count() == 1 and size > int(env.get("SLURM_STEP_NUM_NODES", 1)):
            # `--gpus-per-task` hides a node's other GPUs, and NCCL fails when it opens their memory directly.
            env.setdefault("NCCL_P2P_DISABLE", "1")
            env.setdefault("NCCL_NVLS_ENABLE", "0")
    else:
        yield ALONE
        return
    if torch.cuda.is_available():
        torch.cuda.set_device(local % torch.cuda.device_count())
    if not distributed.is_initialized():
        backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
        distributed.init_process_group(backend, address, rank=rank, world_size=size)
    team = Team(rank, size, distributed.new_group(backend="gloo", timeout=_WAIT_FOR_WORK))
    yield team
    # Dropping the group joins its threads. One that still holds the last message when Python exits aborts the process.
    distributed.destroy_process_group(team.messages)
    team.messages = None
