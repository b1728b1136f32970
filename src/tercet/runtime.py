"""Where and how a network runs: device, precision and compilation."""

import os
import re
import shutil
import sysconfig
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tercet.console import say
from tercet.errors import TercetError
from tercet.user_cache import private_folder

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16, "int8": torch.float32}
"""The dtype that PyTorch computes in at each precision. With int8, the backbone runs outside PyTorch."""
_COMPILE_FROM_FRAMES = {"cpu": 20_000, "cuda": 500_000}
"""The work, in frames of 224 px, that repays the minute or two of compiling."""


def has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and (torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


def _lacks_kernels(device: torch.device) -> str | None:
    """Return why the installed PyTorch cannot run on a GPU, or None. PyTorch also lists cards it was not built for."""
    if device.type != "cuda" or torch.version.hip:
        return None
    major, minor = torch.cuda.get_device_capability(device)
    built = [(kind, int(number)) for kind, number in re.findall(r"(sm|compute)_(\d+)", str(torch.cuda.get_arch_list()))]
    # Machine code (sm) runs on later cards of its own generation, and PTX (compute) on all later ones.
    if not built or any(n <= 10 * major + minor and (kind == "compute" or n // 10 == major) for kind, n in built):
        return None
    return (
        f"PyTorch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(device)} "
        f"(compute capability {major}.{minor}). To use it, install a build of PyTorch that supports it."
    )


@cache
def _automatic_device() -> torch.device:
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if accelerator and (reason := _lacks_kernels(accelerator)):
        say(f"Using the CPU. {reason}")
        return torch.device("cpu")
    return accelerator or torch.device("cpu")


def gpus_for(device: str) -> int:
    """Return the number of GPUs that work can be spread over with this `device` setting."""
    uses_gpus = device == "cuda" or (device == "auto" and _automatic_device().type == "cuda")
    return torch.cuda.device_count() if uses_gpus else 0


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    precision: str
    compile: bool | None = None
    """Whether to compile the network. With None, the amount of work decides."""

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto", compile: bool | None = None) -> "Runtime":
        if precision == "int8":
            if device not in ("auto", "cpu"):
                raise TercetError(f"Precision int8 is for the CPU; found the device '{device}'.")
            return cls(torch.device("cpu"), precision, compile=False)
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        try:
            chosen = _automatic_device() if device == "auto" else torch.device(device)
        except RuntimeError:
            raise TercetError(f"Unknown device '{device}'. Use auto, cpu, cuda, cuda:N or mps.") from None
        if chosen.type != "cpu" and (
            not accelerator
            or accelerator.type != chosen.type
            or (chosen.index or 0) >= torch.accelerator.device_count()
        ):
            raise TercetError(f"This machine has no device '{device}'. Use auto or cpu.")
        if reason := _lacks_kernels(chosen):
            raise TercetError(reason)
        if chosen.type == "cuda" and chosen.index is None and torch.cuda.is_initialized():
            chosen = torch.device("cuda", torch.cuda.current_device())
        if precision == "auto":
            precision = "bf16" if has_native_bf16(chosen) else "fp16" if chosen.type == "cuda" else "fp32"
        if precision not in _DTYPES:
            raise TercetError(f"Unknown precision '{precision}'. Use auto, fp32, bf16, fp16 or int8.")
        return cls(chosen, precision, compile)

    def __str__(self) -> str:
        return f"{self.device}, {self.precision}"

    def autocast(self) -> AbstractContextManager[Any]:
        dtype = _DTYPES[self.precision]
        return torch.autocast(self.device.type, dtype, enabled=dtype != torch.float32)

    def put(self, array: np.ndarray | Tensor) -> Tensor:
        """Copy an array to the device, without waiting for a copy to a CUDA device to finish."""
        tensor = torch.as_tensor(array)
        if self.device.type == "cuda" and tensor.device.type == "cpu":
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)

    def images(self, pixels: np.ndarray | Tensor) -> Tensor:
        """Convert [B, S, S, 3] uint8 pixels to [B, 3, S, S] floats on the device, in channels-last memory format."""
        return self.put(pixels).permute(0, 3, 1, 2).float()

    def place(self, module: nn.Module) -> None:
        module.to(self.device)
        for layer in module.modules():
            if isinstance(layer, nn.Conv2d):
                layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
            if self.device.type == "cuda" and hasattr(layer, "fused_attn"):
                layer.fused_attn = True  # type: ignore[assignment]  # timm leaves it off for Swin.

    def freeze(self, module: nn.Module) -> None:
        """Cast, once, the weights that autocast would cast at every call. Heads stay in fp32."""
        for name, layer in module.named_modules():
            if isinstance(layer, nn.Linear | nn.Conv2d) and not name.endswith("head"):
                layer.to(_DTYPES[self.precision])

    def should_compile(self, frames: float, image_size: int) -> bool:
        if self.compile is not None:
            return self.compile
        if (self.device.type, self.precision) == ("cpu", "fp32"):
            return False  # Such work is nearly all matrix products, and measures no faster compiled.
        long_enough = frames * (image_size / 224) ** 2 >= _COMPILE_FROM_FRAMES.get(self.device.type, float("inf"))
        has_headers = Path(sysconfig.get_path("include"), "Python.h").exists()
        return long_enough and has_headers and shutil.which(os.environ.get("CXX", "g++")) is not None

    @contextmanager
    def repeatable(self) -> Iterator[None]:
        """Make the block's computations bit-for-bit repeatable on the CPU, and restore the random state afterwards."""
        before = torch.are_deterministic_algorithms_enabled()
        filled = torch.utils.deterministic.fill_uninitialized_memory  # type: ignore[attr-defined]
        torch.use_deterministic_algorithms(before or self.device.type == "cpu")
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
        try:
            with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
                yield
        finally:
            torch.use_deterministic_algorithms(before)
            torch.utils.deterministic.fill_uninitialized_memory = filled  # type: ignore[attr-defined]


def keep_compiled_code() -> None:
    """Keep compiled kernels in Tercet's cache, where the next run finds them, and not in the temporary folder."""
    if "torchinductor_" in os.environ.get("TORCHINDUCTOR_CACHE_DIR", "torchinductor_"):
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(private_folder("tercet-compiled"))
