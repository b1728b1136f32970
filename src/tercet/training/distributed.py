"""The processes that train one model together. The main one, of rank 0, alone runs the pipeline and writes files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from lightning_fabric.plugins.environments import LightningEnvironment, SLURMEnvironment
from torch import Tensor

_FIRST_PORT = 20_000
_WAIT_FOR_WORK = timedelta(days=30)
"""How long the other processes may wait while the main one decodes frames or runs a stage alone."""


@dataclass(eq=False)
class World:
    rank: int = 0
    size: int = 1
    messages: Any = None
    """The CPU process group that carries messages between the processes."""

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def shard(self, rows: int) -> np.ndarray:
        """Return this process's row indices. The shards cover each row exactly once, with no padding."""
        return np.array_split(np.arange(rows), self.size)[self.rank]

    def all_reduce(self, tensor: Tensor) -> Tensor:
        """Replace a tensor by its sum over the processes."""
        if self.size > 1:
            dist.all_reduce(tensor, group=self.messages if tensor.device.type == "cpu" else None)
        return tensor

    def broadcast(self, tensors: Iterator[Tensor]) -> None:
        """Overwrite these tensors on every process with the main process's values."""
        for tensor in tensors if self.size > 1 else ():
            dist.broadcast(tensor, 0)

    def all_gather(self, message: Any) -> list[Any]:
        """Return every process's message, in order of rank."""
        received = [message] * self.size
        if self.size > 1:
            dist.all_gather_object(received, message, group=self.messages)
        return received


SINGLE_PROCESS = World()


class Launched(LightningEnvironment):
    """Tells Fabric that the processes exist already, each as a node with one device. Its own launcher would run the
    user's whole program again for each device."""

    def __init__(self, world: World) -> None:
        super().__init__()
        self.world = world

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def local_rank(self) -> int:
        return 0

    def node_rank(self) -> int:
        return self.world.rank


@contextmanager
def init_world() -> Iterator[World]:
    """Join the processes that torchrun or srun started, if any."""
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
        yield SINGLE_PROCESS
        return
    if torch.cuda.is_available():
        torch.cuda.set_device(local % torch.cuda.device_count())
    if not dist.is_initialized():
        backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
        dist.init_process_group(backend, address, rank=rank, world_size=size)
    world = World(rank, size, dist.new_group(backend="gloo", timeout=_WAIT_FOR_WORK))
    yield world
    # Dropping the group joins its threads. One that still holds the last message when Python exits aborts the process.
    dist.destroy_process_group(world.messages)
    world.messages = None
