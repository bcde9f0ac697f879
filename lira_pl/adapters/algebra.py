"""Small tensor operations that many adapters share."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lira_pl.matrices import dots

_LEAST_RIDGE = 1e-6  # As a share of the Gram matrix's trace. float32 resolves no less.
_TINY_VARIANCE = 1e-8


def unit(x: Tensor) -> Tensor:
    return F.normalize(x, dim=-1)


def class_means(rows: Tensor, labels: Tensor, classes: int) -> Tensor:
    """The mean of a class with no rows is zero."""
    sums = rows.new_zeros(classes, *rows.shape[1:]).index_add_(0, labels, rows)
    return sums / labels.bincount(minlength=classes).clamp(min=1).view(-1, *[1] * (rows.ndim - 1))


def ridge_solve(rows: Tensor, targets: Tensor, ridge: float) -> Tensor:
    """targets·(rowsᵀ·rows + ridge·I)⁻¹, through whichever Gram matrix is the smaller."""
    few_rows = len(rows) < rows.shape[1]
    gram = dots(rows, rows) if few_rows else dots(rows.T, rows.T)
    ridge = max(ridge, _LEAST_RIDGE * float(gram.trace()))
    gram.diagonal().add_(ridge)
    factor = torch.linalg.cholesky(gram)
    if not few_rows:
        return torch.cholesky_solve(targets.T, factor).T.contiguous()
    return (targets - torch.cholesky_solve(dots(rows, targets), factor).T @ rows) / ridge


def centred(scores: Tensor) -> Tensor:
    return scores - scores.mean(-1, keepdim=True)


def equalising_scale(variance: Tensor, widths: list[int], shrinkage: float) -> Tensor:
    """A factor for each dimension, which shares a total variance of 1 evenly among feature sets.

    The sets lie side by side. Each variance first moves towards its set's mean, by `shrinkage`.
    """
    by_set = variance.split(widths)
    totals = torch.cat([len(v) * v.lerp(v.mean(), shrinkage) for v in by_set])
    return (len(by_set) * (totals + _TINY_VARIANCE)).rsqrt()


def z_score(scores: Tensor, floor: Tensor | float) -> Tensor:
    """Standardise each image's scores across the classes (Eq. 11)."""
    deviations = centred(scores)
    return deviations / (deviations.square().mean(-1, keepdim=True) + floor).sqrt()
