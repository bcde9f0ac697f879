"""CLIP-LoRA (Zanella and Ben Ayed, 2024): low-rank updates to the attention of both towers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import CosineAnnealingLR

from lira_pl.adapters.base import learned
from lira_pl.adapters.task import Task
from lira_pl.adapters.through_towers import TowerAdapter
from lira_pl.errors import LiraError
from lira_pl.low_rank import LowRankUpdate

_STEPS_PER_SHOT, _LAST_RATE = 500, 1e-6


@dataclass(eq=False)
class ClipLora(TowerAdapter):
    epochs: PositiveInt | None = None  # type: ignore[assignment]  # None is 500·K steps.
    learning_rate: PositiveFloat = 2e-4
    weight_decay: NonNegativeFloat = 0.01
    rank: PositiveInt = 2
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.25
    frozen_blocks: NonNegativeInt = 0  # The lowest of each tower, which get no update.

    image_updates: nn.ModuleList = learned()
    text_updates: nn.ModuleList = learned()

    def epochs_for(self, task: Task) -> int:
        return self.epochs or math.ceil(_STEPS_PER_SHOT * task.shots / self.steps_per_epoch(task))

    def prepare(self, task: Task) -> None:
        self.image_updates = self._updates(*self.towers.image_shape)
        self.text_updates = self._updates(*self.towers.text_shape)

    def _updates(self, blocks: int, width: int) -> nn.ModuleList:
        if self.frozen_blocks >= blocks:
            raise LiraError(f"A tower has only {blocks} blocks, so give fewer frozen_blocks.")
        design = width, self.rank, self.rank**-0.5, self.dropout
        return nn.ModuleList(LowRankUpdate(*design) for _ in range(self.frozen_blocks, blocks))

    def encode_classes(self, names: Sequence[str]) -> Tensor:
        prompts = [self.template.replace("{}", name) for name in names]
        return self.towers.text(prompts, inserts=self.text_updates)

    def encode_images(self, pixels: Tensor) -> Tensor:
        return self.towers.image(pixels, self.image_updates)

    def optimizer(self) -> Optimizer:
        rate, decay = self.learning_rate, self.weight_decay
        return torch.optim.AdamW(self.parameters(), rate, weight_decay=decay)

    def scheduler(self, optimizer: Optimizer, epochs: int) -> CosineAnnealingLR:
        return CosineAnnealingLR(optimizer, epochs, min(_LAST_RATE, self.learning_rate))
