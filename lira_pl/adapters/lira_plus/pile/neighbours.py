"""Exact nearest neighbours among unit vectors, and the weight of each."""

from typing import NamedTuple

import torch
from torch import Tensor

from lira_pl.adapters.task import QUERIES_PER_BATCH
from lira_pl.matrices import dots

_NEIGHBOURS = 16
_SHARPNESS = 3  # A neighbour's weight is cos³, less that of the first one that is left out.
# From the first cosine to the second, a neighbour turns into a copy, which is no further evidence.
_NEARLY_A_COPY, _A_COPY = 0.90, 0.95


class Neighbours(NamedTuple):
    rows: Tensor  # Q × k
    weights: Tensor  # Q × k. They are all zero for an image that is like no other.

    def mean(self, values: Tensor, otherwise: Tensor) -> Tensor:
        """The weighted mean of the neighbours' values. An image with none has `otherwise`."""
        slight = 1e-4
        total = (self.weights[:, None] @ values[self.rows])[:, 0] + slight * otherwise
        return total / (self.weights.sum(1, keepdim=True) + slight)


def nearest(points: Tensor, among: Tensor) -> Neighbours:
    """An image is not its own neighbour, so it gets the same ones whether or not it is `among`.

    The weights fall to zero at both ends of the list, so rounding cannot make an answer jump.
    """
    count = min(_NEIGHBOURS + 1, among.shape[0])
    batches = [points] if torch.compiler.is_compiling() else points.split(QUERIES_PER_BATCH)
    found = [dots(batch, among).topk(count) for batch in batches]
    cosines = torch.cat([best.values for best in found])
    closeness = cosines.relu() ** _SHARPNESS
    separate = ((_A_COPY - cosines) / (_A_COPY - _NEARLY_A_COPY)).clamp(0, 1)
    weights = (closeness - closeness[:, -1:]) * separate
    return Neighbours(torch.cat([best.indices for best in found]), weights)


def without_copies(points: Tensor) -> Tensor:
    """The rows that are no near-copy of an earlier row."""
    fresh = []
    for start in range(0, len(points), QUERIES_PER_BATCH):
        end = start + QUERIES_PER_BATCH
        to_earlier = dots(points[start:end], points[:end]).tril_(start - 1)
        fresh.append(to_earlier.amax(1) < _NEARLY_A_COPY)
    return torch.cat(fresh).nonzero()[:, 0]
