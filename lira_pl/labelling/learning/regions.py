"""The pile in regions of like images. A person must see each large one before there is an estimate.

A class with no name can be a tight cluster that the model is sure of. No doubt leads there, and a
few random suggestions may all miss it.
"""

import torch
from torch import Tensor

from lira_pl.adapters.algebra import unit
from lira_pl.matrices import dots

_REGIONS = 32  # So a cluster with a twentieth of the pile is likely to have one of its own.
_LARGE = 0.025  # The share of the pile from which a region needs a visit.
_ROUNDS = 10


class Regions:
    """The clusters of spherical k-means."""

    def __init__(self, points: Tensor, seed: int = 0):
        first = torch.randperm(len(points), generator=torch.Generator().manual_seed(seed))
        centres = points[first[:_REGIONS]]
        for _ in range(_ROUNDS):
            cosines = dots(points, centres)
            self._of_row = cosines.argmax(1)
            centres = unit(torch.zeros_like(centres).index_add_(0, self._of_row, points))
        is_member = self._of_row[:, None] == torch.arange(len(centres))
        self._typical = cosines.masked_fill(~is_member, -2).argmax(0)

    def unvisited(self, unanswered: Tensor, counted: Tensor | None = None) -> list[int]:
        """The most typical row of each large region that has no answer, the largest first.

        With a mask, only the `counted` images make a region large.
        """
        members = self._of_row if counted is None else self._of_row[counted]
        sizes = members.bincount(minlength=len(self._typical))
        sizes[self._of_row[~unanswered]] = 0
        ranked = sizes.sort(descending=True, stable=True)
        is_large = ranked.values > len(unanswered) * _LARGE
        return self._typical[ranked.indices[is_large]].tolist()
