"""Choosing the images whose labels would settle the most doubt.

This is uncertainty herding (Bae, Oliveira and Sutherland, 2025): a label covers the images near
it, and each pick is the one that adds the most cover, weighted by the doubt of what it covers.
"""

import torch
from torch import Tensor

from lira_pl.labelling.learning.scoring import kernel

_DECAY = 3.0  # The kernel of the cover is exp(decay · (cosine − 1)), narrower than the model's.
_POOL = 1500  # Images whose cover is counted. A larger pile is sampled.
_CANDIDATES = 100  # The most doubtful of those, from which the picks are made.


class Herd:
    def __init__(self, points: Tensor, doubt: Tensor, labelled: Tensor, generator: torch.Generator):
        """`doubt` is zero for an image that must not be picked."""
        pool, self.weights = _priority_sample(doubt, generator)
        self.candidates = pool[doubt[pool].argsort(descending=True, stable=True)[:_CANDIDATES]]
        self.reach = kernel(points[self.candidates], points[pool], _DECAY)
        self.cover = torch.zeros(len(pool))
        if len(labelled) and len(pool):
            self.cover = kernel(points[pool], points[labelled], _DECAY).amax(1)

    def pick(self, allowed: Tensor) -> int | None:
        """The best of the candidates that the mask allows."""
        if not allowed[self.candidates].any():
            return None
        gains = (self.reach - self.cover).clamp_(min=0) @ self.weights
        best = gains.masked_fill(~allowed[self.candidates], -1).argmax()
        self.cover = torch.maximum(self.cover, self.reach[best])
        return int(self.candidates[best])


def _priority_sample(weights: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Rows, and weights for them whose sums are unbiased (Duffield, Lund and Thorup, 2007)."""
    if int(weights.count_nonzero()) <= _POOL:
        rows = weights.nonzero()[:, 0]
        return rows, weights[rows]
    priorities, rows = (weights / (1 - torch.rand(len(weights), generator=generator))).topk(
        _POOL + 1
    )
    return rows[:-1], weights[rows[:-1]].clamp(min=priorities[-1])
