"""BayesAdapter (Morales-Álvarez et al., 2024): variational inference over the probe's weights."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from lira_pl.adapters.algebra import unit
from lira_pl.adapters.baselines.linear_head import LinearHead
from lira_pl.adapters.task import Features, Task
from lira_pl.matrices import dots

_REGULARISER_DIVISOR = 1000  # The authors divide R by this, and by the number of weights.


@dataclass(eq=False)
class BayesAdapter(LinearHead):
    """The prior is w_c ~ N(τ_c, s²·I) and the posterior is N(m_c, σ_c²·I)."""

    prior_deviation: PositiveFloat = 0.01
    training_samples: PositiveInt = 3
    prediction_samples: PositiveInt = 10
    average: Literal["logits", "probabilities"] = "logits"

    def start(self, task: Task) -> list[Tensor]:
        log_sigma = task.prototypes.new_full((task.classes, 1), math.log(self.prior_deviation))
        return [task.prototypes.clone(), log_sigma]

    def gradients(
        self, parameters: list[Tensor], batch: tuple[Tensor, Tensor], task: Task, epoch: int
    ) -> Sequence[Tensor]:
        mean, log_sigma = parameters
        # R = Σ_c [D·σ²/s² + ‖m − τ‖²/s² + D·log(s²/σ²)], whose weight grows with the epoch.
        weight = epoch / self.epochs / (_REGULARISER_DIVISOR * mean.numel())
        s_squared = self.prior_deviation**2
        for_mean = (mean - task.prototypes).mul_(2 * weight / s_squared)
        for_sigma = 2 * weight * mean.shape[1] * ((2 * log_sigma).exp() / s_squared - 1)
        for offset in self._offsets(parameters, self.training_samples, task):
            gradient = self.head_gradient(mean + offset, *batch).div_(self.training_samples)
            for_mean += gradient
            for_sigma += (gradient * offset).sum(1, keepdim=True)
        return [for_mean, for_sigma]

    def finish(self, parameters: list[Tensor], task: Task) -> None:
        samples = unit(parameters[0] + self._offsets(parameters, self.prediction_samples, task))
        # Logits are linear in the normalised weights, so their mean needs only the mean weights.
        self.weights = samples.mean(0) if self.average == "logits" else samples

    def logits(self, queries: Features) -> Tensor:
        if self.average == "logits":
            return super().logits(queries)
        f = self.logit_scale * unit(queries["original"])
        return torch.stack([dots(f, w).log_softmax(1) for w in self.weights]).logsumexp(0)

    def _offsets(self, parameters: list[Tensor], count: int, task: Task) -> Tensor:
        mean, log_sigma = parameters
        noise = torch.randn(count, *mean.shape, generator=task.generator)
        return noise.to(mean).mul_(log_sigma.exp())
