"""What temporal models share: they find neighbours by frame id, and can be stepped a frame at a time."""

from typing import NamedTuple

import torch
from torch import Tensor, nn


def neighbours(frames: Tensor, offsets: Tensor, rows: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Return the row of the frame at each offset from each of `rows`, and whether it exists. Frame ids must rise."""
    wanted = (frames if rows is None else frames[rows])[:, None] + offsets
    found = torch.searchsorted(frames, wanted).clamp(max=len(frames) - 1)
    return found, frames[found] == wanted


class State(NamedTuple):
    """A causal model's memory of earlier frames. It is all zeros at the start of a video."""

    memory: Tensor
    """[slots, width] The vector stored in each slot."""
    stamps: Tensor
    """[slots] The id, plus one, of the frame in each slot."""

    @classmethod
    def empty(cls, shape: tuple[int, int], device: torch.device) -> "State":
        return cls(torch.zeros(shape, device=device), torch.zeros(shape[0], dtype=torch.long, device=device))


class History(nn.Module):
    """Ring buffers, laid end to end. Each keeps one vector a frame, and gives back those at fixed lags."""

    lags: Tensor
    sizes: Tensor
    starts: Tensor

    def __init__(self, lags: list[list[int]], width: int) -> None:
        super().__init__()
        sizes = torch.tensor([max(each) for each in lags])
        self.shape = int(sizes.sum()), width
        self.register_buffer("lags", torch.tensor(lags), persistent=False)
        self.register_buffer("sizes", sizes, persistent=False)
        self.register_buffer("starts", sizes.cumsum(0) - sizes, persistent=False)

    def empty(self) -> State:
        return State.empty(self.shape, self.lags.device)

    def read(self, state: State, frame: Tensor) -> tuple[Tensor, Tensor]:
        """Return [rings, lags, width] past vectors, zero for missing frames, and a [rings, lags] mask of the rest."""
        past = frame - self.lags
        slots = self.starts[:, None] + past.clamp(min=0) % self.sizes[:, None]
        present = (past >= 0) & (state.stamps[slots] == past + 1)
        return state.memory[slots] * present[..., None], present

    def write(self, state: State, frame: Tensor, vectors: Tensor) -> None:
        slots = self.starts + frame % self.sizes
        state.memory[slots] = vectors.float()
        state.stamps[slots] = (frame + 1).expand(slots.shape)


class Temporal(nn.Module):
    """The base class of temporal models, which turn a video's frame features into several sets of logits a frame."""

    history: History

    def forward(self, features: Tensor, frames: Tensor, rows: Tensor | None = None) -> Tensor:
        """Return [sets, rows, outputs] logits for [T, D] features and their [T] rising frame ids."""
        raise NotImplementedError

    def step(self, features: Tensor, frame: Tensor, state: State) -> Tensor:
        """Return [sets, 1, outputs] logits for the next frame's [1, D] features, and update `state` in place."""
        raise NotImplementedError

    def probabilities(self, logits: Tensor, from_frame: Tensor) -> Tensor:
        """Return the final [T, triplets] probabilities from these logits and the frame model's, of the same shape."""
        raise NotImplementedError
