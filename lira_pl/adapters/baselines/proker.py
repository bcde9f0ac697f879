"""ProKeR (Bendou et al., 2025): kernel ridge regression on the residual of CLIP's cosines."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from pydantic import PositiveFloat
from torch import Tensor

from lira_pl.adapters.algebra import unit
from lira_pl.adapters.base import learned, part
from lira_pl.adapters.mixture import Mixture, Settings
from lira_pl.adapters.search import Grid, steps
from lira_pl.adapters.task import Features, Task
from lira_pl.adapters.zero_shot import ZeroShot
from lira_pl.matrices import dots

# The authors' (β, λ) from ImageNet, for 1, 2, 4, 8 and 16 shots.
_TRANSFERRED = [(3.0, 0.05), (2.6, 0.05), (1.5, 0.05), (1.66, 0.07), (1.7, 0.1)]
_MAX_ROWS = 20_000  # The kernel matrix of more rows would take gigabytes.


@dataclass(eq=False)
class Proker(Mixture):
    beta: PositiveFloat | None = None
    ridge: PositiveFloat | None = None

    clip: ZeroShot = part(ZeroShot)
    rows: Tensor = learned()
    coefficients: Tensor = learned()

    tunable = True
    linear = ()
    search_batch = 8192  # Every batch repeats every solve.
    validation_grid: ClassVar[Grid] = {"beta": steps(0.5, 3, 20), "ridge": steps(0.001, 1, 10)}

    def prepare(self, task: Task) -> None:
        self.clip.fit(task)
        self.rows, labels = task.rows()
        if len(labels) > _MAX_ROWS:
            self.rows, labels = task.keys(), task.labels
        self.residual = F.one_hot(labels, task.classes) - dots(self.rows, self.clip.weights)
        beta, ridge = _TRANSFERRED[min(round(math.log2(task.shots)), len(_TRANSFERRED) - 1)]
        self.tuned = {"beta": self.beta or beta, "ridge": self.ridge or ridge}

    def fit(self, task: Task) -> None:
        super().fit(task)
        self.coefficients = self._solve(dots(self.rows, self.rows), self.settings_in_use)
        del self.residual  # Only tuning needs it, and it would be saved.

    def streams(self, queries: Features, shapes: Sequence[Settings]) -> Iterator[Tensor]:
        clip, cosines = self.clip.cosines(queries), dots(unit(queries["original"]), self.rows)
        gram = dots(self.rows, self.rows) if hasattr(self, "residual") else None  # While tuning.
        for shape in shapes:
            coefficients = self.coefficients if gram is None else self._solve(gram.clone(), shape)
            yield (clip + dots(torch.exp(shape["beta"] * (cosines - 1)), coefficients))[None]

    def weights(self, settings: Settings) -> Sequence[Any]:
        """The reference's scores are cosines. CLIP's scale makes logits of them."""
        return [self.clip.logit_scale]

    def _solve(self, gram: Tensor, shape: Settings) -> Tensor:
        """Γᵀ, from (K/λ + I)·Γ = Y − X·Tᵀ. The Gram matrix is overwritten."""
        system = gram.sub_(1).mul_(shape["beta"]).exp_().div_(shape["ridge"])
        system.diagonal().add_(1)
        return torch.cholesky_solve(self.residual, torch.linalg.cholesky(system)).T.contiguous()
