"""A linear probe that starts at random, and so knows nothing of the class names."""

import torch
from torch import Tensor

from lira_pl.adapters.baselines.linear_head import LinearHead
from lira_pl.adapters.task import Task


class LinearProbe(LinearHead):
    def start(self, task: Task) -> list[Tensor]:
        noise = torch.randn(task.prototypes.shape, generator=task.generator)
        return [noise.to(task.prototypes) * (2 / noise.shape[1]) ** 0.5]
