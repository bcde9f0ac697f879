"""Correcting the predicted weights by cross-validation on the support set."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

from lira_pl.adapters.search import leads_over

_WIDEST = 12  # In standard deviations of the prior. It keeps the line search from overflowing.


def hedge(log_chances_at: Callable[[Tensor | float], Tensor], doubt: Tensor | float) -> Tensor:
    """log ½(p(1 − doubt) + p(1 + doubt)), where p(s) = softmax(s·logits): a scale mixture."""
    both = [log_chances_at(1 - doubt), log_chances_at(1 + doubt)]
    return torch.stack(both).logsumexp(0) - math.log(2)


def hedged(logits: Tensor, doubt: Tensor | float) -> Tensor:
    """The hedged log probability of every class. The classes are the second dimension."""
    return hedge(lambda scale: (scale * logits).log_softmax(1), doubt)


def most_probable_factors(
    parts: Tensor, labels: Tensor, weights: Tensor, prior: Tensor, doubt: float = 0
) -> Tensor:
    """The MAP estimate of a factor for each of parts × Q × C logits, under their hedged sum.

    The factors' logarithms are `prior` times a vector of independent standard normal variables.
    The last of those is half-normal: it is never positive.
    """
    parts, weights, prior = parts.double(), weights.double(), prior.double()
    leads = leads_over(parts, labels)
    scales = parts.new_tensor([1 - doubt, 1 + doubt])

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        """`hedge` is written out with its gradient, because `fit` may run in inference mode."""
        standard = parts.new_tensor(point)
        factors = (prior @ standard).exp()
        logits = scales[:, None, None] * torch.einsum("s,sqc->qc", factors, leads)
        true = -logits.logsumexp(2)  # The true class's log probability at each scale.
        nll = weights @ (math.log(2) - true.logsumexp(0))
        pulls = weights * true.softmax(0) * scales[:, None]
        slope = (pulls[:, :, None] * logits.softmax(2)).sum(0)
        gradient = prior.T @ (factors * (leads.flatten(1) @ slope.flatten())) + standard
        return float(nll + standard @ standard / 2), gradient.cpu().numpy()

    return (prior @ parts.new_tensor(_minimum(objective, prior.shape[1]))).exp().float()


def _minimum(objective: Callable[[np.ndarray], tuple[float, np.ndarray]], size: int) -> np.ndarray:
    from scipy.optimize import minimize  # Predicting does not need it.

    bounds = [*[(-_WIDEST, _WIDEST)] * (size - 1), (-_WIDEST, 0)]
    with _blas().limit(limits=1):  # SciPy's idle threads would spin on the cores that torch needs.
        return minimize(objective, np.zeros(size), jac=True, method="L-BFGS-B", bounds=bounds).x


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(prefix="libscipy_openblas")
