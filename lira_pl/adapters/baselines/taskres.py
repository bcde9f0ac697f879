"""TaskRes (Yu et al., 2023): w = τ + scale·r, where only the residual r is trained."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from lira_pl.adapters.baselines.linear_head import LinearHead
from lira_pl.adapters.task import Task


@dataclass(eq=False)
class TaskRes(LinearHead):
    scale: float = 0.5

    def start(self, task: Task) -> list[Tensor]:
        return [torch.zeros_like(task.prototypes)]

    def gradients(
        self, parameters: list[Tensor], batch: tuple[Tensor, Tensor], task: Task, epoch: int
    ) -> Sequence[Tensor]:
        w = task.prototypes + self.scale * parameters[0]
        return [self.scale * self.head_gradient(w, *batch)]

    def finish(self, parameters: list[Tensor], task: Task) -> None:
        super().finish([task.prototypes + self.scale * parameters[0]], task)
