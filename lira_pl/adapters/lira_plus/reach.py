"""How far the support images speak for a query. Past that, the class names take over."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from lira_pl.adapters.base import Fitted, learned
from lira_pl.adapters.lira_plus.census import Census
from lira_pl.adapters.lira_plus.evidence import TaskEvidence
from lira_pl.adapters.task import Task

_USUAL_DEVIATION, _DEVIATION_PRIOR = 0.2, 4  # Of the log distances, and its weight in images.
_FADING = 4.0  # With perfect names, the shots' weight falls with this power of the distance.
_MOST_MEASURED = 512  # Enough support images for a mean and a deviation.


@dataclass(eq=False)
class Reach(Fitted):
    """A query's distance is the mean, over the sets, of its log squared standardised length."""

    limit: float = learned()  # The distance up to which the shots keep their whole weight.
    name_skill: float = learned()  # 1 − zero-shot NLL / log C, and at least 0.

    def fit(self, task: Task, evidence: TaskEvidence, deviations: float) -> None:
        """The limit is so many deviations past the support's own, as if each had been left out."""
        census = Census.of(task)
        rows = slice(None, None, math.ceil(len(task.labels) / _MOST_MEASURED))
        each = [
            one.left_out(task.as_queries[s], census, rows) for s, one in evidence.images.items()
        ]
        distances = torch.stack(each).mean(0)
        weights = (census.weights / census.counts[census.labels])[rows]  # Classes count alike.
        weights = weights / weights.sum()
        mean = weights @ distances
        squares = census.images * float(weights @ (distances - mean).square())
        prior = _DEVIATION_PRIOR * _USUAL_DEVIATION**2
        variance = (squares + prior) / (census.images - 1 + _DEVIATION_PRIOR)
        self.limit = float(mean) + deviations * math.sqrt(variance)
        self.name_skill = max(0.0, 1 - evidence.names.nll / math.log(task.classes))

    def forward(self, logits: Tensor, zero_shot: Tensor, distances: Tensor) -> Tensor:
        """Q × C logits that fade into the zero-shot ones. Names with no skill take over nothing."""
        kept = (-_FADING * self.name_skill * (distances - self.limit).relu()).exp()[:, None]
        return kept * logits + (1 - kept) * self.name_skill * zero_shot
