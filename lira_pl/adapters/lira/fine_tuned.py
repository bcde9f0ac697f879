"""LiRA-CLIP-F: the three fusion scalars are trained on the task's own support set."""

from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from lira_pl.adapters.base import learned
from lira_pl.adapters.lira.fusion import Lira
from lira_pl.adapters.lira.fusion_loss import STREAM_OF_SCALAR, FusionLoss
from lira_pl.adapters.settings import setting_fields
from lira_pl.adapters.task import Features, Task, in_batches, take
from lira_pl.adapters.trainable import TrainableAdapter
from lira_pl.adapters.training import sgd, warm_cosine

THETA = ("gamma_clip", "gamma_llr", "alpha")

# Eq. 11's ε is 1/(C − 1) of a mean over the images. With this many scores in that mean, its error
# moves a z-score by about 1e-5.
_SCORES_FOR_EPSILON = 2**18


class _SamplingLira(Lira):
    """With a thousand classes, scoring the whole support in every fold would be most of the fit."""

    def typical_images(self, task: Task) -> Features:
        if self.gate.power:  # The gate's mean needs them all.
            return task.as_queries
        stride = -(-len(task.labels) * task.classes // _SCORES_FOR_EPSILON)
        return take(task.as_queries, slice(None, None, stride))


@dataclass(eq=False)
class LiraF(TrainableAdapter, _SamplingLira):
    """θ = θ*·exp(δ), which stays positive. δ starts at 0 and has a Gaussian prior."""

    epochs: PositiveInt = 300
    learning_rate: PositiveFloat = 0.1
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    prior_deviation: PositiveFloat = 0.3
    folds: Annotated[int, Field(ge=2)] = 8

    delta: Tensor = learned()

    def prepare(self, task: Task) -> None:
        self.shots = task.shots
        Lira.prepare(self, task)
        self.delta = nn.Parameter(task.text.new_zeros(len(THETA)))

    def training_batches(self, task: Task) -> list[FusionLoss]:
        streams, images = self.held_out_streams(task), len(task.labels)
        count, precision = -(-images // self.batch_size), 1 / (self.prior_deviation**2 * images)
        # Each batch spans the classes.
        return [
            FusionLoss(streams[:, at::count], task.labels[at::count], precision)
            for at in range(count)
        ]

    def held_out_streams(self, task: Task) -> Tensor:
        """2 × N × C: the support images' streams, weighted by θ*.

        A head is far too sure of the images that built it, so each image is scored by one built
        without it. The only image of a class has no such score, and informs γ_clip alone.
        """
        streams = task.text.new_zeros(2, len(task.labels), task.classes)
        is_left = torch.ones_like(task.labels, dtype=torch.bool)
        frozen = {name: getattr(self, name) for name in setting_fields(Lira)}
        for smaller, held_out in task.folds(self.folds):
            lira = _SamplingLira(**frozen)
            lira.fit(smaller)
            batches = in_batches(take(task.as_queries, held_out))
            scores = torch.cat([next(lira.streams(batch, [frozen])) for batch in batches], 1)
            weights = scores.new_tensor(lira.weights(frozen))
            streams[:, held_out] = weights[:, None, None] * scores
            is_left[held_out] = False
        clip = self.clip.logits(take(task.as_queries, is_left))
        streams[0, is_left] = self.weights(self.settings)[0] * clip
        return streams

    def loss(self, batch: FusionLoss) -> Tensor:
        return batch(self.delta)

    def optimizer(self) -> Optimizer:
        return sgd([self.delta], self.momentum, rate=1.0)  # The scheduler gives the rate.

    def scheduler(self, optimizer: Optimizer, epochs: int) -> LambdaLR:
        schedule = warm_cosine(self.learning_rate, epochs)
        return LambdaLR(optimizer, lambda epoch: schedule(epoch, 0))

    def progress(self) -> dict[str, float]:
        """The three scalars of Eq. 15, with the factors of K included."""
        clip, llr = self.weights(self.settings | {"alpha": 1.0})
        values = self.delta.detach().exp() * self.delta.new_tensor([clip, llr, self.alpha])
        return dict(zip(THETA, values.tolist(), strict=True))

    def logits(self, queries: Features) -> Tensor:
        (streams,) = self.streams(queries, [self.settings])
        factors = (self.delta.detach() @ streams.new_tensor(STREAM_OF_SCALAR)).exp()
        weights = factors * streams.new_tensor(self.weights(self.settings))
        return torch.einsum("s,sqc->qc", weights, streams)
