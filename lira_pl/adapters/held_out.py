"""Scoring each support image with a copy of the method that was fitted without it."""

from collections.abc import Callable
from typing import NamedTuple, Self

import torch
from torch import Tensor

from lira_pl.adapters.base import Adapter
from lira_pl.adapters.task import Task

FOLDS = 5


class HeldOut(NamedTuple):
    """A class's only image or group is never held out, so there may be no rows at all."""

    rows: Tensor  # Of the support set.
    logits: Tensor

    @classmethod
    def of(cls, build: Callable[[], Adapter], task: Task) -> Self:
        rows, logits = [task.labels[:0]], [task.text.new_empty(0, task.classes)]
        for smaller, held_out in task.folds(FOLDS) if len(task.labels) else ():
            adapter = build()
            adapter.fit(smaller)
            with torch.no_grad():
                batches = adapter.held_out_queries(task, held_out)
                logits += [adapter.checked_logits(batch, task.classes) for batch in batches]
            rows.append(held_out)
        return cls(torch.cat(rows), torch.cat(logits))

    def one_of_each_group(self, task: Task) -> "HeldOut":
        """Related images count once in a guarantee. Chance chooses which of them does."""
        if task.groups is None:
            return self
        order = torch.randperm(len(self.rows), generator=torch.Generator().manual_seed(0)).tolist()
        groups = task.groups[self.rows].tolist()
        kept = sorted({groups[at]: at for at in order}.values())
        return HeldOut(self.rows[kept], self.logits[kept])
