"""How far the support images speak for a query. Past that, the class names take over."""

import math
from dataclasses import dataclass

from torch import Tensor

from lira_pl.adapters.base import Fitted, learned
from lira_pl.adapters.lira_plus.census import Census

_USUAL_DEVIATION, _DEVIATION_PRIOR = 0.2, 4  # Of the distances, and its weight in images.
# With perfect names, the shots' weight falls with this power of the squared distance.
_FADING = 4.0


@dataclass(eq=False)
class Reach(Fitted):
    """A query's distance is its log squared distance to the nearest class, over the sets."""

    limit: float = learned()  # The distance up to which the shots keep their whole weight.
    name_skill: float = learned()  # 1 − zero-shot NLL / log C, and at least 0.

    def fit(
        self, distances: Tensor, rows: Tensor, census: Census, name_nll: float, deviations: float
    ) -> None:
        """The limit is so many deviations past the `distances` of these held-out support rows."""
        images = float(census.weights[rows].sum())
        weights = (census.weights / census.counts[census.labels])[rows]  # Classes count alike.
        mean = weights @ distances / weights.sum()
        squares = images * float(weights @ (distances - mean).square() / weights.sum())
        prior = _DEVIATION_PRIOR * _USUAL_DEVIATION**2
        variance = (squares + prior) / (images - 1 + _DEVIATION_PRIOR)
        self.limit = float(mean) + deviations * math.sqrt(variance)
        self.name_skill = max(0.0, 1 - name_nll / math.log(len(census.counts)))

    def forward(self, logits: Tensor, zero_shot: Tensor, distances: Tensor) -> Tensor:
        """Q × C logits that fade into the zero-shot ones. Names with no skill take over nothing."""
        kept = (-_FADING * self.name_skill * (distances - self.limit).relu()).exp()[:, None]
        return kept * logits + (1 - kept) * self.name_skill * zero_shot
