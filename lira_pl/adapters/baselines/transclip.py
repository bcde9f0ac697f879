"""TransCLIP (Zanella et al., 2024): a Gaussian mixture over the unlabelled images, tied to CLIP.

The paper labels only the images that it was fitted on. Here its last update is applied to each
query on its own, so any image can be scored. The paper's few-shot form chooses γ on further
labelled images, which happens here only when tuning is on.
"""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from pydantic import PositiveFloat
from torch import Tensor

from lira_pl.adapters.algebra import unit
from lira_pl.adapters.base import Adapter, learned, part
from lira_pl.adapters.task import QUERIES_PER_BATCH, Features, Task
from lira_pl.adapters.zero_shot import ZeroShot
from lira_pl.matrices import dots

# These are all the paper's.
_NEIGHBOURS = 3
_ROUNDS, _UPDATES = 10, 5  # Of the mixture, and of the soft labels in each of its rounds.
_TEMPERATURE = 50  # Divides the log-likelihoods.
_SUREST = 8  # The images that start the mean of a class that has no labelled one.
_GAMMAS = (0.002, 0.01, 0.02, 0.2)

_SAME_IMAGE = 1 - 1e-5  # The cosine from which an image has found itself.
_ROUNDING = 1e-6  # How far one cosine may differ between two batches.
_LEAST_VARIANCE = 1e-8  # For a dimension that is constant.


@dataclass(eq=False)
class TransClip(Adapter):
    gamma: PositiveFloat = 0.02  # The weight of the labelled images in the mixture.

    clip: ZeroShot = part(ZeroShot)
    text_weight: float = learned()  # λ
    chosen_gamma: float = learned()
    means: Tensor = learned()
    variance: Tensor = learned()
    images: Tensor = learned()  # The unlabelled images, and then the labelled ones.
    soft_labels: Tensor = learned()
    reach: Tensor = learned()  # The cosine from which each image links to an unlabelled one.
    unlabelled: int = learned()

    tunable = True
    learns_from_unlabelled = needs_unlabelled = True
    allows_empty_classes = True

    def fit(self, task: Task) -> None:
        self.clip.fit(task)
        labelled = task.keys()
        assert task.unlabelled
        pile = unit(task.unlabelled["original"])
        self.images, self.unlabelled = torch.cat([pile, labelled]), len(pile)
        self.text_weight = 0.5 if len(labelled) else 1.0
        tuned = task.validation and max(_GAMMAS, key=lambda gamma: self._tried(task, gamma))
        self._solve(task, tuned or self.gamma)

    def logits(self, queries: Features) -> Tensor:
        x = unit(queries["original"])
        own = self._text_term(x) + self._mixture_term(x)
        cosines = _to_others(x, self.images)
        nearest, rows = cosines[:, : self.unlabelled].topk(min(_NEIGHBOURS, self.unlabelled))
        linked_to = (nearest.relu()[:, None] @ self.soft_labels[rows])[:, 0]
        linked_from = (cosines * (cosines >= self.reach)).relu() @ self.soft_labels
        return own + (linked_to + linked_from) / (2 * _NEIGHBOURS)

    @property
    def settings_in_use(self) -> dict[str, Any]:
        return self.settings | {"gamma": self.chosen_gamma}

    def _tried(self, task: Task, gamma: float) -> int:
        assert task.validation
        self._solve(task, gamma)
        queries, labels = task.validation
        return int((self.logits(queries).argmax(1) == labels).sum())

    def _solve(self, task: Task, gamma: float) -> None:
        m, n, x = self.unlabelled, len(task.labels), self.images
        self.chosen_gamma, text = gamma, self._text_term(x[:m])
        zero_shot = self.clip.logits({"original": x[:m]}).softmax(1)
        z = torch.cat([zero_shot, F.one_hot(task.labels, task.classes)])
        surest, rows = zero_shot.T.topk(min(_SUREST, m))
        guessed = (surest[:, None] @ x[rows])[:, 0]
        self.means = unit(task.class_means(x[m:]).where(task.counts[:, None] > 0, guessed))
        self.variance = x.new_full(x.shape[1:], 1 / x.shape[1])

        found = [
            _to_others(batch, x[:m]).topk(min(_NEIGHBOURS, m))
            for batch in x.split(QUERIES_PER_BATCH)
        ]
        cosines, rows = (torch.cat(column) for column in zip(*found, strict=True))
        weights = cosines.relu()
        mass = x.new_tensor([1 / m] * m + [_TEMPERATURE * gamma / max(n, 1)] * n)
        for round_ in range(_ROUNDS + 1):
            if round_:
                self._refit_mixture(z * mass[:, None])
            own = text + self._mixture_term(x[:m])
            for _ in range(_UPDATES):
                linked = (weights[:m, None] @ z[rows[:m]])[:, 0]  # W·z, and then Wᵀ·z.
                linked.index_add_(
                    0, rows.flatten(), (weights[..., None] * z[:, None]).flatten(0, 1)
                )
                z[:m] = (own + linked / (2 * _NEIGHBOURS)).softmax(1)
        self.soft_labels = z
        self.reach = cosines[:, -1] - _ROUNDING

    def _refit_mixture(self, weights: Tensor) -> None:
        x = self.images
        sums, totals = weights.T @ x, weights.sum(0)
        self.means = unit(sums)
        scatter = weights.sum(1) @ x**2 - 2 * (sums * self.means).sum(0) + totals @ self.means**2
        self.variance = (scatter / totals.sum()).clamp(min=_LEAST_VARIANCE)

    def _text_term(self, x: Tensor) -> Tensor:
        return self.text_weight * self.clip.logits({"original": x}).log_softmax(1)

    def _mixture_term(self, x: Tensor) -> Tensor:
        """The log-likelihoods, less what all classes share."""
        scaled = self.means / self.variance
        return (dots(x, scaled) - (scaled * self.means).sum(1) / 2) / _TEMPERATURE


def _to_others(x: Tensor, images: Tensor) -> Tensor:
    """Cosines, in which an image is unlike itself."""
    cosines = dots(x, images)
    return cosines.masked_fill(cosines >= _SAME_IMAGE, -1)
