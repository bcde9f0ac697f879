"""Each point's nearest neighbours, in time that grows as N log N."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from lira_pl.matrices import dots

_LEAF_SIZE = 4096  # Among this many points, the search is exact.
_TREES = 6  # Close points that one tree of random cuts parts seldom fail to meet in another.


def nearest(
    points: Tensor, count: int, groups: Tensor | None = None, leaf_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """The squared distances and the rows of up to `count` neighbours, nearest first.

    A point's neighbours are outside its own group. Where there are too few, the distance is inf.
    """
    rows, leaf_size = torch.arange(len(points)), leaf_size or _LEAF_SIZE
    groups = rows if groups is None else groups
    count, generator = min(count, len(points)), np.random.RandomState(0)
    distances = points.new_full((len(points), count), torch.inf)
    neighbours = rows[:, None].repeat(1, count)
    for _ in range(_TREES if len(points) > leaf_size else 1):
        for leaf in _leaves(points, rows, leaf_size, generator):
            found, columns = _nearest_of_all(points[leaf], count, groups[leaf])
            # An earlier neighbour that is in this leaf has been found again, or been beaten.
            is_in_leaf = torch.zeros(len(points), dtype=torch.bool).index_fill_(0, leaf, True)
            earlier = distances[leaf].masked_fill_(is_in_leaf[neighbours[leaf]], torch.inf)
            both = torch.cat([earlier, found], 1)
            distances[leaf], kept = both.topk(count, largest=False)
            neighbours[leaf] = torch.cat([neighbours[leaf], leaf[columns]], 1).gather(1, kept)
    return distances, neighbours


def _nearest_of_all(points: Tensor, count: int, groups: Tensor) -> tuple[Tensor, Tensor]:
    points = points - points.mean(0)  # Keeps the rounding error of small distances small.
    squares = points.square().sum(1)
    distances = dots(points, -2 * points).add_(squares).add_(squares[:, None]).clamp_(min=0)
    return distances.masked_fill_(groups[:, None] == groups, torch.inf).topk(count, largest=False)


def _leaves(
    points: Tensor, rows: Tensor, size: int, generator: np.random.RandomState
) -> Iterator[Tensor]:
    """Halve the rows across the line between two of them, until they are few enough."""
    if len(rows) <= size:
        yield rows
        return
    one, other = points[rows[generator.randint(len(rows), size=2)]]
    for half in rows[(points[rows] @ (one - other)).argsort(stable=True)].chunk(2):
        yield from _leaves(points, half, size, generator)
