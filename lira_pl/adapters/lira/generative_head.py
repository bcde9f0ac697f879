"""LiRA-CLIP's text-conditioned generative model (Eqs. 1 to 10)."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from lira_pl.adapters.algebra import class_means, unit
from lira_pl.adapters.base import Fitted, learned
from lira_pl.adapters.lira.student_t import log_density
from lira_pl.adapters.task import FeatureSet, Task

MIN_DEGREES_OF_FREEDOM = 3  # The fewest whole ones with which a Student-t has a variance.

# A dimension that is constant in the support set must not outweigh all the others.
_LEAST_SHARE_OF_VARIANCE = 1e-3
_LEAST_VARIANCE = 1e-12  # For a support set whose images are all the same.


class Prior(NamedTuple):
    """Eq. 4: the normal-inverse-gamma prior of every class and dimension."""

    kappa: float = 0.05
    alpha: float = 0.5
    beta: float = 0.05


@dataclass(eq=False)
class GenerativeHead(Fitted):
    """A diagonal Student-t predictive for each class, and one more for the background."""

    mean: Tensor = learned()
    deviation: Tensor = learned()
    location: Tensor = learned()
    scale_squared: Tensor = learned()
    nu: Tensor = learned()

    def fit(self, task: Task, prior: Prior, features: FeatureSet = "original") -> None:
        z, labels = task.rows(features)  # Eq. 1
        w = unit(task.prototypes)
        self.mean = z.mean(0)
        variance = z.sub_(self.mean).square().mean(0)  # torch.var is many times slower.
        floor = _LEAST_SHARE_OF_VARIANCE * float(variance.mean()) + _LEAST_VARIANCE
        self.deviation = variance.clamp(min=floor).sqrt()
        z, w = z.div_(self.deviation), self.whiten(w)  # Eqs. 2 and 3

        # Views shape the mean and the variance, but n counts images.
        n = task.counts[:, None]
        mean = class_means(z, labels, task.classes)
        variance = class_means(z.sub_(mean[labels]).square_(), labels, task.classes)
        variance = torch.where(n > 1, variance, 1.0)

        # The background is one more class: all the images, anchored at the mean text (Eqs. 8, 9).
        n = torch.cat([n, n.sum(0, keepdim=True)]).double()
        anchor = torch.cat([w, w.mean(0, keepdim=True)])  # Eq. 5
        mean = torch.cat([mean, torch.zeros_like(mean[:1])])
        variance = torch.cat([variance, torch.ones_like(mean[:1])])

        kappa = prior.kappa + n
        alpha = prior.alpha + n / 2
        beta = prior.beta + n * variance / 2 + prior.kappa * n * (mean - anchor) ** 2 / (2 * kappa)
        self.location = (prior.kappa * anchor.double() + n * mean) / kappa
        self.scale_squared = beta * (kappa + 1) / (alpha * kappa)  # Eq. 7
        self.nu = (2 * alpha[:, 0]).clamp(min=MIN_DEGREES_OF_FREEDOM)

    def whiten(self, z: Tensor) -> Tensor:
        return (z - self.mean) / self.deviation

    def log_likelihoods(self, queries: Tensor) -> tuple[Tensor, Tensor]:
        """ℓ_c, which is Q × C, and ℓ_bg, which is Q × 1 (Eqs. 6 and 9)."""
        both = log_density(self.whiten(unit(queries)), self.location, self.scale_squared, self.nu)
        return both[:, :-1], both[:, -1:]

    def log_ratios(self, queries: Tensor) -> Tensor:
        """Eq. 10."""
        classes, background = self.log_likelihoods(queries)
        return classes - background
