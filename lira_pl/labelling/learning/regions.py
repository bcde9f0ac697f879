"""The pile in regions of like images, each of which a person must see before there is an estimate.

A class with no name can be a tight cluster that the model is sure of. No doubt leads there, and a
few random suggestions may all miss it.
"""

import torch
from torch import Tensor

from lira_pl.adapters.algebra import unit
from lira_pl.matrices import dots

_REGIONS = 24  # So a cluster with a twentieth of the pile is likely to have one of its own.
_ROUNDS = 10


class Regions:
    """Spherical k-means. A region under half the mean size is too small to need a visit."""

    def __init__(self, points: Tensor):
        first = torch.randperm(len(points), generator=torch.Generator().manual_seed(0))
        centres = points[first[:_REGIONS]]
        for _ in range(_ROUNDS):
            cosines = dots(points, centres)
            self._of_row = cosines.argmax(1)
            centres = unit(torch.zeros_like(centres).index_add_(0, self._of_row, points))
        self._sizes = self._of_row.bincount(minlength=len(centres))
        is_member = self._of_row[:, None] == torch.arange(len(centres))
        self._typical = cosines.masked_fill(~is_member, -2).argmax(0)

    def unvisited(self, unanswered: Tensor) -> list[int]:
        """The most typical row of each region that has no answer, the largest region first."""
        sizes = self._sizes.index_fill(0, self._of_row[~unanswered], 0)
        ranked = sizes.sort(descending=True, stable=True)
        is_large = ranked.values > len(unanswered) / (2 * _REGIONS)
        return self._typical[ranked.indices[is_large]].tolist()
