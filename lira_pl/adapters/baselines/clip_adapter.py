"""CLIP-Adapter (Gao et al., 2024), as CLAP trains it: a small network on the frozen feature."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Annotated, Any

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from lira_pl.adapters.algebra import unit
from lira_pl.adapters.base import Scorer, global_generators_from, learned
from lira_pl.adapters.task import Features, Task
from lira_pl.adapters.trainable import TrainableAdapter
from lira_pl.adapters.training import sgd, warm_cosine_scheduler


@dataclass(eq=False)
class ClipAdapter(TrainableAdapter):
    """z′ = (1 − ratio)·z + ratio·ReLU(W₂·ReLU(W₁·z)), which is then compared with the prompts."""

    epochs: PositiveInt = 300
    learning_rate: PositiveFloat = 0.1
    ratio: Annotated[float, Field(gt=0, lt=1)] = 0.2
    reduction: PositiveInt = 4  # The hidden layer is this many times narrower than the feature.

    network: nn.Module = learned()
    weights: Tensor = learned()

    @classmethod
    def seeded(cls, seed: int) -> AbstractContextManager[None]:
        return global_generators_from(seed)

    def prepare(self, task: Task) -> None:
        width = task.text.shape[2]
        hidden = max(1, width // self.reduction)
        down, up = nn.Linear(width, hidden, bias=False), nn.Linear(hidden, width, bias=False)
        self.network = nn.Sequential(down, nn.ReLU(), up, nn.ReLU())
        self.weights = task.logit_scale * unit(task.prototypes)

    def training_batches(self, task: Task) -> Iterable[Any]:
        return _PoolOfViews(task, self.batch_size)

    def logits(self, queries: Features) -> Tensor:
        z = queries["original"]
        return unit((1 - self.ratio) * z + self.ratio * self.network(z)) @ self.weights.T

    def for_new_classes(self, task: Task, text: Tensor) -> Scorer:
        """The network belongs to no class, so it serves the new prompts too."""
        other = deepcopy(self)
        other.weights = task.logit_scale * unit(replace(task, text=text).prototypes)
        return other

    def optimizer(self) -> Optimizer:
        return sgd(self.parameters(), rate=self.learning_rate)

    def scheduler(self, optimizer: Optimizer, epochs: int) -> LambdaLR:
        return warm_cosine_scheduler(optimizer, self.learning_rate, epochs)


@dataclass(frozen=True)
class _PoolOfViews:
    """An epoch is as long as the support set without its views, not a pass over the pool."""

    task: Task
    size: int

    def __iter__(self) -> Iterator[tuple[Features, Tensor]]:
        views, labels = self.task.support["original"], self.task.labels
        order = torch.randperm(len(labels) * views.shape[1]).to(labels.device)
        for rows in order.split(self.size)[: max(1, len(labels) // self.size)]:
            yield {"original": views.flatten(0, 1)[rows]}, labels[rows // views.shape[1]]
