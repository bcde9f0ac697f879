"""lira-plus, this project's own training-free adapter. docs/lira-plus.md describes it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Annotated

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat
from threadpoolctl import ThreadpoolController
from torch import Tensor

from lira_pl.adapters.base import Adapter, calibrated, part
from lira_pl.adapters.lira_plus.evidence import Evidence
from lira_pl.adapters.task import Features, FeatureSet, Task, take

_MOST_HELD_OUT_SCORES = 2_000_000  # Far more than a few weights need.
_FEW_IMAGES = 10  # With more support images, the doubt of the scale falls in proportion.


@dataclass(eq=False)
class LiraPlus(Adapter):
    """The task's description predicts each stream's weight, and its images correct that."""

    # By stream, then by descriptor: log weight = Σ coefficient × descriptor.
    coefficients: dict[str, dict[str, float]] = calibrated("lira-plus")
    weight_deviation: NonNegativeFloat = 0.2  # Of the prior on each log weight's correction,
    scale_deviation: NonNegativeFloat = 0.05  # and on a correction that they share.
    scale_doubt: Annotated[float, Field(ge=0, lt=1)] = 0.4
    folds: Annotated[int, Field(ge=2)] = 4
    features: FeatureSet = "original"

    evidence: Evidence = part(Evidence)

    def fit(self, task: Task) -> None:
        self.evidence.fit(task, self.features)
        self.correction = task.text.new_ones(len(self.coefficients))
        self.doubt = self.scale_doubt * min(1, _FEW_IMAGES / len(task.labels))
        stride = -(-len(task.labels) * task.classes // _MOST_HELD_OUT_SCORES)
        streams, labels = [], []
        for smaller, held_out in task.folds(self.folds):
            evidence = type(self.evidence)()
            evidence.fit(smaller, self.features)
            streams.append(self._weighted(evidence, take(task.as_queries, held_out[::stride])))
            labels.append(task.labels[held_out[::stride]])
        if streams:
            self.correction = self._most_probable(torch.cat(streams, 1), torch.cat(labels))

    def logits(self, queries: Features) -> Tensor:
        fused = torch.einsum("s,sqc->qc", self.correction, self._weighted(self.evidence, queries))
        # The scale is uncertain, so average a flatter and a sharper distribution.
        flatter, sharper = ((fused * (1 + sign * self.doubt)).log_softmax(1) for sign in (-1, 1))
        return torch.logaddexp(flatter, sharper) - math.log(2)

    def _weighted(self, evidence: Evidence, queries: Features) -> Tensor:
        """streams × Q × C, each times its predicted weight."""
        streams, descriptors = evidence.streams(queries), evidence.descriptors
        return torch.stack(
            [
                streams[name] * math.exp(sum(value * descriptors[d] for d, value in row.items()))
                for name, row in self.coefficients.items()
            ]
        )

    def _most_probable(self, streams: Tensor, labels: Tensor) -> Tensor:
        """The factors that minimise the held-out NLL, under a log-normal prior."""
        streams = streams.double()
        true = streams[:, torch.arange(len(labels)), labels]
        counts = labels.bincount().double()
        share = counts[counts > 0].mean() / counts[labels]  # Every class counts alike.
        # The only image of a class is never held out, so the folds cannot judge rarity's weight.
        own = [self.weight_deviation * (name != "rarity") for name in self.coefficients]
        common = streams.new_full((len(own), 1), self.scale_deviation)
        prior_factor = torch.cat([streams.new_tensor(own).diag(), common], 1)

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            standard = streams.new_tensor(point)
            factors = (prior_factor @ standard).exp()
            logits = torch.einsum("s,sqc->qc", factors, streams)
            nll = share @ (logits.logsumexp(1) - factors @ true)
            expected = streams.flatten(1) @ (share[:, None] * logits.softmax(1)).flatten()
            gradient = prior_factor.T @ (factors * (expected - true @ share)) + standard
            return float(nll + standard @ standard / 2), gradient.cpu().numpy()

        best = _minimum(objective, prior_factor.shape[1])
        return (prior_factor @ streams.new_tensor(best)).exp().float()


def _minimum(objective: Callable[[np.ndarray], tuple[float, np.ndarray]], size: int) -> np.ndarray:
    from scipy.optimize import minimize  # Predicting does not need it.

    bounds = [(-12, 12)] * size
    with _blas().limit(limits=1):  # SciPy's idle threads would spin on the cores that torch needs.
        return minimize(objective, np.zeros(size), jac=True, method="L-BFGS-B", bounds=bounds).x


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(prefix="libscipy_openblas")
