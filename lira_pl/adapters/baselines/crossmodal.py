"""CrossModal (Lin et al., 2023): the prompts are training samples too."""

import torch
from torch import Tensor

from lira_pl.adapters.algebra import unit
from lira_pl.adapters.baselines.linear_head import LinearHead
from lira_pl.adapters.task import Task


class CrossModal(LinearHead):
    def pool(self, task: Task) -> tuple[Tensor, Tensor]:
        images, labels = task.rows()
        prompts, templates = unit(task.text).flatten(0, 1), task.text.shape[1]
        drawn = torch.randint(len(prompts), labels.shape, generator=task.generator).to(labels)
        return torch.cat([images, prompts[drawn]]), torch.cat([labels, drawn // templates])

    def draw(self, pool_size: int, generator: torch.Generator) -> Tensor:
        return torch.randint(pool_size, (pool_size // 2,), generator=generator)
