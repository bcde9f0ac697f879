"""How much each support image counts. Near-copies in one class together count as one image."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from lira_pl.adapters.task import Task


@dataclass(frozen=True)
class Census:
    labels: Tensor  # N
    weights: Tensor  # N
    counts: Tensor  # C: the distinct images of each class, as floats. Some may be zero.

    @classmethod
    def of(cls, task: Task) -> "Census":
        weights = task.text.new_ones(len(task.labels))
        if task.groups is not None:
            pairs = task.groups * task.classes + task.labels
            _, pair, copies = torch.unique(pairs, return_inverse=True, return_counts=True)
            weights = weights / copies[pair]
        counts = weights.new_zeros(task.classes).index_add_(0, task.labels, weights).round()
        return cls(task.labels, weights, counts)

    @property
    def images(self) -> int:
        return int(self.counts.sum())

    @property
    def seen(self) -> Tensor:
        """Which classes have an image."""
        return self.counts > 0

    @property
    def seen_classes(self) -> int:
        return int(self.seen.sum())

    def shares(self, half: float) -> Tensor:
        """Each class's weight in a mean: n / (n + half) for n images, scaled to sum to 1."""
        weights = self.counts / (self.counts + half)
        return weights / weights.sum().clamp(min=1e-6)

    def class_means(self, values: Tensor) -> Tensor:
        """The mean over each class, of one row an image. It is zero for an empty class."""
        labels, rows = self.labels.sort(stable=True)
        starts = torch.searchsorted(labels, torch.arange(len(self.counts), device=labels.device))
        shares = self.weights[rows] / self.counts[labels]
        # Unlike `index_add_`, this needs no weighted copy of the values.
        return F.embedding_bag(rows, values, starts, mode="sum", per_sample_weights=shares)
