"""Intra-modal overlap: the area shared by the cosines of same-class and different-class pairs."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torchmetrics import Metric

from lira_pl.matrices import dots

_RESOLUTION = 40_000  # Fixed cells over [-1, 1], which are merged into bins at the end.
_BLOCK = 1024


def shared_area(same: Tensor, different: Tensor) -> Tensor:
    """Σ min(p_same, p_different), from the counts of two histograms on common bins."""
    if not (same.sum() and different.sum()):
        raise ValueError("Overlap needs a same-class pair and a different-class pair.")
    return torch.minimum(same.double() / same.sum(), different.double() / different.sum()).sum()


class IntraModalOverlap(Metric):
    """Its memory does not grow with the pairs. The bins span the cosines that occur."""

    full_state_update = False
    is_differentiable = False
    higher_is_better = False
    counts: Tensor

    def __init__(self, bins: int = 200, **kwargs: Any):
        if bins < 2:
            raise ValueError(f"bins must be at least 2, not {bins}.")
        super().__init__(**kwargs)
        self.bins = bins
        self.add_state("counts", torch.zeros(2, _RESOLUTION, dtype=torch.long), "sum")

    def update(self, cosines: Tensor, same_class: Tensor) -> None:
        if not (cosines.abs() <= 1.001).all():
            raise ValueError("Each cosine must be from -1 to 1, and not NaN.")
        cells = ((cosines + 1) * (_RESOLUTION / 2)).long().clamp(0, _RESOLUTION - 1)
        index = (cells + _RESOLUTION * ~same_class).flatten()
        self.counts += index.bincount(minlength=2 * _RESOLUTION).view(2, -1)

    def update_with_all_pairs(self, features: Tensor, labels: Tensor) -> None:
        """Every pair of two different images, once."""
        blocks = list(zip(F.normalize(features).split(_BLOCK), labels.split(_BLOCK), strict=True))
        for index, (rows, row_labels) in enumerate(blocks):
            i, j = torch.triu_indices(len(rows), len(rows), 1, device=rows.device)
            self.update(dots(rows, rows)[i, j], row_labels[i] == row_labels[j])
            for columns, column_labels in blocks[:index]:
                self.update(dots(rows, columns), row_labels[:, None] == column_labels)

    def histograms(self) -> tuple[Tensor, Tensor, Tensor]:
        """The bins' edges, and the same-class and different-class count of each bin."""
        used = self.counts.sum(0).nonzero()[:, 0].tolist() or [0]
        first, cells = used[0], used[-1] - used[0] + 1
        bins = min(self.bins, cells)
        starts = -(-torch.arange(bins + 1) * cells // bins)
        totals = F.pad(self.counts.cpu()[:, first : first + cells].cumsum(1), (1, 0))
        same, different = totals[:, starts].diff()
        return (first + starts).double() * 2 / _RESOLUTION - 1, same, different

    def compute(self) -> Tensor:
        return shared_area(*self.histograms()[1:])
