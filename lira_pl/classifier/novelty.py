"""How unlike every class an image is. It works beside any adapter, from the support set alone."""

import math

import torch
from torch import Tensor

from lira_pl.adapters.algebra import unit
from lira_pl.adapters.base import Fitted
from lira_pl.adapters.lira.generative_head import GenerativeHead, Prior
from lira_pl.adapters.task import QUERIES_PER_BATCH, Task
from lira_pl.matrices import dots

_FOLDS = 4
_KEPT = 0.96  # The share of known images that should stay under the threshold.


class Novelty(Fitted):
    """An image is unknown when its score is above `threshold`."""

    threshold: float

    def __init__(self) -> None:
        self.folds = 0  # With none, the score is a distance.

    def fit(self, task: Task) -> None:
        if (task.counts > 1).float().mean() > 0.5:
            self._fit_likelihoods(task)
        else:
            self._fit_distances(task)

    def score(self, queries: Tensor) -> Tensor:
        if not self.folds:
            return (1 - dots(unit(queries), self.keys).amax(1)) / self.usual_distance
        heads = [getattr(self, f"head{fold}") for fold in range(self.folds)]
        return self._combine(torch.stack([self._signs(head, queries) for head in heads]).mean(0))

    def new_part(self, name: str) -> GenerativeHead:
        return GenerativeHead()

    def _fit_likelihoods(self, task: Task) -> None:
        """The heads of the folds are kept, so a new image is scored just as a held-out one was."""
        from scipy.special import stdtrit  # Predicting does not need it.

        self.text = unit(task.prototypes)
        signs = []
        for smaller, held_out in task.folds(_FOLDS):
            head = GenerativeHead()
            setattr(self, f"head{self.folds}", head)
            head.fit(smaller, Prior())
            batches = task.as_queries["original"][held_out].split(QUERIES_PER_BATCH)
            signs += [self._signs(head, batch) for batch in batches]
            self.folds += 1
        self.deviation, self.mean = torch.std_mean(torch.cat(signs), 0)
        scores = self._combine(torch.cat(signs)).sort().values
        # A few scores say little of their tail, so Student's prediction bound backs the quantile.
        n = len(scores)
        quantile = scores[min(n, math.ceil(_KEPT * (n + 1))) - 1]
        bound = scores.mean() + float(stdtrit(n - 1, _KEPT)) * math.sqrt(1 + 1 / n) * scores.std()
        self.threshold = float(max(quantile, bound) + 4 / n)

    def _signs(self, head: GenerativeHead, queries: Tensor) -> Tensor:
        """Q × 3, each larger for a stranger image."""
        classes, background = head.log_likelihoods(queries)
        best, named = classes.amax(1), dots(unit(queries), self.text).amax(1)
        return -torch.stack([best, best - background[:, 0], named], 1)

    def _combine(self, signs: Tensor) -> Tensor:
        """Another domain is unlikely under every class. A new class of this domain is no likelier
        under its nearest class than under the background, and matches no class's name."""
        unlikely, unspecific, unnamed = ((signs - self.mean) / (self.deviation + 1e-9)).T
        return torch.maximum(unlikely - 1, (unspecific + unnamed / 2) / 1.2)

    def _fit_distances(self, task: Task) -> None:
        """One image a class shows nothing of a class's spread, only how far apart classes lie.

        So only an image that is well beyond those distances is unknown.
        """
        self.keys = task.keys()
        one_of_each = self.keys[
            [int((task.labels == c).byte().argmax()) for c in range(task.classes)]
        ]
        distances = 1 - dots(one_of_each, one_of_each).fill_diagonal_(-1).amax(1)
        self.usual_distance = max(float(distances.mean()), 1e-3)
        self.threshold = 1.4 + 2 / len(distances)
