"""CoOp (Zhou et al., 2022): the words before each class's name are learned vectors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from lira_pl.adapters.base import learned
from lira_pl.adapters.task import Task
from lira_pl.adapters.through_towers import TowerAdapter
from lira_pl.adapters.training import warm_cosine_scheduler

_STARTING_DEVIATION, _MOMENTUM = 0.02, 0.9
_EPOCHS_UP_TO_SHOTS = {1: 50, 4: 100, math.inf: 200}  # The paper's schedule.


@dataclass(eq=False)
class Coop(TowerAdapter):
    """All the classes share one context, and the name comes last."""

    drops_short_batch = True

    epochs: PositiveInt | None = None  # type: ignore[assignment]  # None follows the shots.
    learning_rate: PositiveFloat = 0.002
    weight_decay: NonNegativeFloat = 5e-4
    context_length: PositiveInt = 16

    context: Tensor = learned()

    def epochs_for(self, task: Task) -> int:
        schedule = (epochs for shots, epochs in _EPOCHS_UP_TO_SHOTS.items() if task.shots <= shots)
        return self.epochs or next(schedule)

    def prepare(self, task: Task) -> None:
        _, width = self.towers.text_shape
        self.context = nn.Parameter(_STARTING_DEVIATION * torch.randn(self.context_length, width))

    def encode_classes(self, names: Sequence[str]) -> Tensor:
        return self.towers.text([f"{name}." for name in names], self.context)

    def optimizer(self) -> Optimizer:
        rate, decay = self.learning_rate, self.weight_decay
        return torch.optim.SGD([self.context], rate, _MOMENTUM, weight_decay=decay)

    def scheduler(self, optimizer: Optimizer, epochs: int) -> LambdaLR:
        return warm_cosine_scheduler(optimizer, self.learning_rate, epochs)
