"""T-FCP, or targeted full conformal prediction, with a discriminant that starts at the text."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from pydantic import PositiveFloat
from torch import Tensor

from lira_pl import conformal
from lira_pl.adapters.algebra import unit
from lira_pl.adapters.base import Adapter, learned, part
from lira_pl.adapters.task import Features, Task
from lira_pl.adapters.zero_shot import ZeroShot
from lira_pl.matrices import dots

_SCALE, _PRUNING_ERROR = 100.0, 0.005  # Both are the paper's.
_LEAST_VARIANCE = 1e-8  # For a dimension that is constant.
_LOGITS_PER_STEP = 1_000_000


@dataclass(eq=False)
class TFcp(Adapter):
    ridge: PositiveFloat = 10.0

    clip: ZeroShot = part(ZeroShot)
    images: Tensor = learned()
    labels: Tensor = learned()
    means: Tensor = learned()
    precision: Tensor = learned()  # P
    directions: Tensor = learned()  # P·(μ + t), for each class.

    def fit(self, task: Task) -> None:
        self.clip.fit(task)
        self.images, self.labels = unit(task.as_queries["original"]), task.labels.clone()
        residuals = (self.images - self.clip.weights[self.labels]).double()
        scatter = residuals.T @ residuals / len(residuals)
        shrunk = scatter + (self.ridge * scatter.diagonal() + _LEAST_VARIANCE).diag()
        self.precision = torch.cholesky_inverse(torch.linalg.cholesky(shrunk)).float().contiguous()
        self.means = task.class_means(self.images)
        self.directions = (self.means + self.clip.weights) @ self.precision

    def logits(self, queries: Features) -> Tensor:
        return _SCALE * dots(unit(queries["original"]), unit(self.directions))

    def prediction_sets(self, queries: Features, coverage: float) -> Tensor:
        """Zero-shot rules out some classes, and each of the others is tried as the label."""
        zero_shot = conformal.lac(self.clip.logits({"original": self.images}))
        limit = conformal.split_threshold(
            conformal.of_labels(zero_shot, self.labels), 1 - _PRUNING_ERROR
        )
        sets = conformal.lac(self.clip.logits(queries)) <= limit
        rank = conformal.rank(len(self.labels), coverage + _PRUNING_ERROR)
        if rank > len(self.labels):
            return sets
        x, step = unit(queries["original"]), _LOGITS_PER_STEP // len(self.labels) // sets.shape[1]
        for label in range(sets.shape[1]):
            for rows in sets[:, label].nonzero()[:, 0].split(max(step, 1)):
                scores = self._scores_with(x[rows], label)
                sets[rows, label] = (scores[:, :-1] < scores[:, -1:]).sum(1) < rank
        return sets

    def _scores_with(self, x: Tensor, label: int) -> Tensor:
        """Q × (N + 1): −log p of the support's labels and the query's, refitted with each query.

        By Sherman and Morrison, each direction v becomes v − u·(r·v)/(N + r·u), where u = P·r.
        """
        r = x - self.clip.weights[label]
        u = dots(r, self.precision)
        pull = u / (len(self.labels) + (r * u).sum(1, keepdim=True))
        v, along = self.directions, r @ self.directions.T

        def dots_with_all(vectors: Tensor) -> Tensor:
            return torch.cat([dots(vectors, self.images), (vectors * x).sum(1, keepdim=True)], 1)

        squares = v.square().sum(1) - 2 * along * (pull @ v.T)
        scales = _SCALE * (squares + along**2 * pull.square().sum(1, keepdim=True)).rsqrt()
        logits = F.pad(dots(v, self.images), (0, 1)).repeat(len(x), 1, 1)  # Q × C × (N + 1)
        logits[:, :, -1] = x @ v.T
        logits.addcmul_(along[..., None], dots_with_all(pull)[:, None], value=-1)
        logits *= scales[..., None]
        # The candidate's class has a new mean as well.
        shift = (x - self.means[label]) / ((self.labels == label).sum() + 1)
        own = v[label] + dots(shift, self.precision)
        logits[:, label] = _SCALE * dots_with_all(unit(own - pull * (r * own).sum(1, keepdim=True)))
        labels = F.pad(self.labels, (0, 1), value=label).expand(len(x), 1, -1)
        return -logits.log_softmax(1).gather(1, labels)[:, 0]
