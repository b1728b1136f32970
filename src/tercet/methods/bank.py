"""TERL's labelled memory bank, and the two losses that read it (Gui and Wang, MICCAI 2024)."""

import torch
from torch import Tensor, nn


class Bank(nn.Module):
    """A queue of the latest key embeddings and their triplets. It starts empty, and only the filled part is read."""

    keys: Tensor
    labels: Tensor

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.register_buffer("keys", torch.zeros(size, width))
        self.register_buffer("labels", torch.zeros(size, dtype=torch.long))
        self.added = 0  # On the host, so that reading it never waits for a GPU.

    def get_extra_state(self) -> int:
        return self.added

    def set_extra_state(self, state: int) -> None:
        self.added = state

    def contents(self) -> tuple[Tensor, Tensor]:
        return self.keys[: self.added], self.labels[: self.added]

    @torch.no_grad()
    def add(self, keys: Tensor, labels: Tensor) -> None:
        size = len(self.keys)
        slots = torch.arange(self.added, self.added + len(keys), device=keys.device)[-size:] % size
        self.keys[slots], self.labels[slots] = keys[-size:], labels[-size:]
        self.added += len(keys)


def draw_positives(
    labels: Tensor, bank_labels: Tensor, k: int, generator: torch.Generator | None = None
) -> tuple[Tensor, Tensor]:
    """Draw up to `k` random bank rows of each query's class. Return [N, ≤k] rows and a mask of the valid ones."""
    same = labels[:, None] == bank_labels
    noise = torch.rand(same.shape, device=same.device, generator=generator)
    best, rows = torch.where(same, noise, -1).topk(min(k, len(bank_labels)))
    return rows, best >= 0


def contrastive_loss(
    queries: Tensor, keys: Tensor, bank: Tensor, positives: tuple[Tensor, Tensor], temperature: float
) -> Tensor:
    """Return equation (4)'s loss for [N, D] queries, their [N, D] keys and an [L, D] bank, averaged over queries.

    Where the bank has fewer than k keys of a class, the mean is over those that it has.
    """
    rows, exists = positives
    logits = torch.cat([(queries * keys).sum(1, keepdim=True), queries @ bank.T], dim=1) / temperature
    logs = logits.log_softmax(1)
    return -((logs[:, 0] + (logs.gather(1, rows + 1) * exists).sum(1)) / (1 + exists.sum(1))).mean()


def class_sums(bank: Tensor, bank_labels: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """Return the [classes, D] sum and the [classes] count of the bank's keys, by label."""
    sums = bank.new_zeros(classes, bank.shape[1]).index_add_(0, bank_labels, bank)
    return sums, bank.new_zeros(classes).index_add_(0, bank_labels, bank.new_ones(len(bank)))


def prototypes(sums: Tensor, counts: Tensor, membership: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean key of each class of a part, as in equation (5), and a mask of the classes that have one.

    `membership` is [classes, triplets].
    """
    totals = membership @ counts
    return membership @ sums / totals.clamp(min=1)[:, None], totals > 0


def prototype_loss(queries: Tensor, classes: Tensor, means: Tensor, exists: Tensor, temperature: float) -> Tensor:
    """Return one part's term of equation (6), averaged over the queries. As printed, it has a temperature of 1.

    A class with no prototype is left out of the sum, and a query of such a class adds nothing.
    """
    logs = (queries @ means.T / temperature).masked_fill(~exists, torch.finfo(queries.dtype).min).log_softmax(1)
    return -torch.where(exists[classes], logs.gather(1, classes[:, None])[:, 0], 0).mean()
