"""Tip-Adapter-F (Zhang et al., 2022): the cache's keys are trained."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from lira_pl.adapters.algebra import unit
from lira_pl.adapters.baselines.tip import Tip
from lira_pl.adapters.task import Task, take
from lira_pl.adapters.training import cosine, logit_gradient, train
from lira_pl.matrices import dots

_ADAM_EPSILON = 1e-4  # The authors' value.


@dataclass(eq=False)
class TipF(Tip):
    epochs: PositiveInt = 20
    batch_size: PositiveInt = 256
    learning_rate: PositiveFloat = 1e-3

    def prepare(self, task: Task) -> None:
        super().prepare(task)
        images, views = task.support["original"].shape[:2]
        pool = {name: values.flatten(0, 1) for name, values in task.support.items()}
        steps = math.ceil(images / self.batch_size)
        _, alpha = self.weights(self.settings)

        def batches() -> Sequence[Tensor]:
            """Each image once, in one of its views."""
            order = torch.randperm(images, generator=task.generator)
            rows = order * views + torch.randint(views, order.shape, generator=task.generator)
            return rows.to(task.labels).split(self.batch_size)

        def gradients(rows: Tensor, epoch: int) -> Sequence[Tensor]:
            batch = take(pool, rows)
            closeness = self.closeness(self.affinities(batch), self.beta)
            logits = self.clip.logits(batch) + alpha * self.class_sums(closeness, self.shares)
            error = logit_gradient(logits, task.labels[rows // views]).T[self.labels]
            f = batch[self.features] if self.raw_query else unit(batch[self.features])
            return [dots(alpha * self.beta * self.shares[:, None] * closeness * error, f.T)]

        def schedule(epoch: int, step: int) -> float:
            return self.learning_rate * cosine((epoch + step / steps) / self.epochs)

        optimizer = torch.optim.AdamW([self.keys], eps=_ADAM_EPSILON, fused=True)
        train(optimizer, gradients, batches, self.epochs, schedule)
