"""LiRA-CLIP-F: the three fusion scalars are trained on the task's own support set."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Annotated, Any

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from lira_pl.adapters.lira.fusion import Lira
from lira_pl.adapters.mixture import Settings
from lira_pl.adapters.task import Task, in_batches, take
from lira_pl.adapters.training import sgd, train, warm_cosine

Batch = tuple[Tensor, Tensor]  # The 2 × images × C streams, weighted by θ*, and the labels.

THETA = ("gamma_clip", "gamma_llr", "alpha")


@dataclass(eq=False)
class LiraF(Lira):
    """θ = θ*·exp(δ), which stays positive. δ starts at 0 and has a Gaussian prior."""

    epochs: PositiveInt = 300
    batch_size: PositiveInt = 256
    learning_rate: PositiveFloat = 0.1
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    prior_deviation: PositiveFloat = 0.3
    folds: Annotated[int, Field(ge=2)] = 8

    def fit(self, task: Task) -> None:
        batches = self.begin(task)

        def gradients(batch: Batch, epoch: int) -> Sequence[Tensor]:
            with torch.enable_grad():
                delta = self.delta.clone().requires_grad_()
                return torch.autograd.grad(self.loss(delta, batch, len(task.labels)), delta)

        schedule = warm_cosine(self.learning_rate, self.epochs)
        optimizer = sgd([self.delta], self.momentum)
        train(optimizer, gradients, lambda: batches, self.epochs, schedule)

    def begin(self, task: Task) -> list[Batch]:
        """Fit the frozen parts, and return the batches to train on.

        A head is far too sure of the images that built it, so each image is scored by one built
        without it. The only image of a class has no such score, and informs γ_clip alone.
        """
        super().fit(task)
        self.delta = task.text.new_zeros(len(THETA))
        streams = task.text.new_zeros(2, len(task.labels), task.classes)
        streams[0] = self.weights(self.settings)[0] * self.clip.logits(task.as_queries)
        frozen = {field.name: getattr(self, field.name) for field in fields(Lira) if field.init}
        for smaller, held_out in task.folds(self.folds):
            lira = Lira(**frozen)
            lira.fit(smaller)
            batches = in_batches(take(task.as_queries, held_out))
            scores = torch.cat([next(lira.streams(batch, [frozen])) for batch in batches], 1)
            weights = scores.new_tensor(lira.weights(frozen))
            streams[:, held_out] = weights[:, None, None] * scores
        # Each batch spans the classes. They never change, so a resumed run takes the same steps.
        count = -(-len(task.labels) // self.batch_size)
        return [(streams[:, at::count].contiguous(), task.labels[at::count]) for at in range(count)]

    def loss(self, delta: Tensor, batch: Batch, images: int) -> Tensor:
        streams, labels = batch
        factors = torch.stack([delta[0], delta[1] + delta[2]]).exp()
        logits = (factors @ streams.flatten(1)).view(len(labels), -1)
        prior = delta.square().sum() / (2 * self.prior_deviation**2)
        return F.cross_entropy(logits, labels) + prior / images

    def theta(self, delta: Tensor) -> dict[str, float]:
        """The three scalars of Eq. 15, with the factors of K included."""
        clip, llr = super().weights(self.settings | {"alpha": 1.0})
        values = delta.detach().exp() * delta.new_tensor([clip, llr, self.alpha])
        return dict(zip(THETA, values.tolist(), strict=True))

    def weights(self, settings: Settings) -> Sequence[Any]:
        gamma_clip, gamma_llr, alpha = self.theta(self.delta).values()
        return gamma_clip, alpha * gamma_llr
