"""The cosine head and the schedule of the CLAP family (Silva-Rodríguez et al., 2024)."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from lira_pl.adapters.algebra import unit
from lira_pl.adapters.base import Adapter, learned
from lira_pl.adapters.task import Features, Task
from lira_pl.adapters.training import logit_gradient, sgd, train, warm_cosine
from lira_pl.matrices import dots


@dataclass(eq=False)
class LinearHead(Adapter):
    """logit_c = 100·f·w_c/‖w_c‖. As it stands, this is ZS-LP: w starts at the text prototypes."""

    epochs: PositiveInt = 300
    batch_size: PositiveInt = 256
    learning_rate: PositiveFloat = 0.1

    weights: Tensor = learned()
    logit_scale: float = learned()

    def start(self, task: Task) -> list[Tensor]:
        """The parameters before training."""
        return [task.prototypes.clone()]

    def pool(self, task: Task) -> tuple[Tensor, Tensor]:
        return task.rows()

    def draw(self, pool_size: int, generator: torch.Generator) -> Tensor:
        """The order of the pool's rows in one epoch."""
        return torch.randperm(pool_size, generator=generator)

    def gradients(
        self, parameters: list[Tensor], batch: tuple[Tensor, Tensor], task: Task, epoch: int
    ) -> Sequence[Tensor]:
        return [self.head_gradient(parameters[0], *batch)]

    def finish(self, parameters: list[Tensor], task: Task) -> None:
        self.weights = unit(parameters[0])

    def fit(self, task: Task) -> None:
        self.logit_scale = task.logit_scale
        rows, labels = self.pool(task)
        parameters = self.start(task)
        # An epoch is as long as the support set without its views, not a pass over the pool.
        length = max(1, len(task.labels) // self.batch_size) * self.batch_size

        def batches() -> Sequence[Tensor]:
            order = self.draw(len(rows), task.generator)[:length]
            return order.to(rows.device).split(self.batch_size)

        def gradients(at: Tensor, epoch: int) -> Sequence[Tensor]:
            return self.gradients(parameters, (rows.index_select(0, at), labels[at]), task, epoch)

        schedule = warm_cosine(self.learning_rate, self.epochs)
        train(sgd(parameters), gradients, batches, self.epochs, schedule)
        self.finish(parameters, task)

    def head_gradient(self, w: Tensor, rows: Tensor, labels: Tensor) -> Tensor:
        """The gradient of the mean cross-entropy with respect to the unnormalised weights."""
        norm = torch.linalg.vector_norm(w, dim=1)
        gain = self.logit_scale / norm
        logits = dots(rows, w).mul_(gain)
        error = logit_gradient(logits, labels)
        along_w = (error * logits).sum(0) / norm.square()
        return dots(error.mul_(gain).T, rows.T).addcmul_(w, along_w[:, None], value=-1)

    def logits(self, queries: Features) -> Tensor:
        return self.logit_scale * dots(unit(queries["original"]), self.weights)
