"""Tip-X (Udandarao et al., 2023): images are also compared by their zero-shot distributions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from lira_pl.adapters.base import calibrated, learned
from lira_pl.adapters.baselines.tip import Tip
from lira_pl.adapters.mixture import Settings
from lira_pl.adapters.search import Grid, octaves, steps
from lira_pl.adapters.task import Features, Task, take
from lira_pl.matrices import dots

_LEAST_RANGE = 1e-12  # For a support set whose divergences are all the same.
_TEMPERATURE = 0.5  # The authors' value.
_RANGE_SAMPLE = 1024  # The most support images that stand in for the queries. It bounds the memory.


@dataclass(eq=False)
class TipX(Tip):
    """Tip-Adapter's logit − γ·Σ_{i in c} KL(p(x) ‖ p_i), rescaled to the affinities' range."""

    alpha: float = calibrated("tip-x")
    beta: float = calibrated("tip-x")
    exponent: float = calibrated("tip-x")
    gamma: float = calibrated("tip-x")

    class_signatures: Tensor = learned()
    slope: float = learned()

    linear = ("alpha", "gamma", "exponent")
    validation_grid: ClassVar[Grid] = {**Tip.validation_grid, "gamma": steps(0, 30, 50)}
    pool_grid: ClassVar[Grid] = {
        "alpha": octaves(0, 6, 2),
        "beta": [3.5, 5.5, 8.0, 12.0, 18.0],
        "gamma": [0.0, *octaves(1, 6, 2)],
        "exponent": steps(-1, 0, 5),
    }

    def prepare(self, task: Task) -> None:
        super().prepare(task)
        log_p = self.signatures({"original": task.keys()})
        self.class_signatures = task.class_means(log_p)
        # The reference takes both ranges over the whole test set. Pairs of different support
        # images stand in for it, so that a prediction does not depend on the other queries.
        rows = torch.arange(len(log_p), device=log_p.device)
        sample = rows[:: -(-len(rows) // _RANGE_SAMPLE)]
        queries, different = take(task.as_queries, sample), sample[:, None] != rows
        affinity = self.affinities(queries).T[different].aminmax()
        divergence = _divergences(self.signatures(queries), log_p)[different].aminmax()
        self.slope = float(
            (affinity.max - affinity.min) / (divergence.max - divergence.min + _LEAST_RANGE)
        )

    def signatures(self, queries: Features) -> Tensor:
        # The divergences are about 1e-4, too small for float32.
        return (self.clip.cosines(queries).double() / _TEMPERATURE).log_softmax(1)

    def streams(self, queries: Features, shapes: Sequence[Settings]) -> Iterator[Tensor]:
        # KL is linear in log p_i, and the rescaling's offset is the same for every class.
        summed = self.shots * _divergences(self.signatures(queries), self.class_signatures)
        for streams in super().streams(queries, shapes):
            yield torch.cat([streams, -self.slope * summed[None].float()])

    def weights(self, settings: Settings) -> Sequence[Any]:
        return *super().weights(settings), settings["gamma"] * self.shots ** settings["exponent"]


def _divergences(log_p: Tensor, log_q: Tensor) -> Tensor:
    p = log_p.exp()
    return (p * log_p).sum(1, keepdim=True) - dots(p, log_q)
