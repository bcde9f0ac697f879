"""Labelling with no list of classes, where a person names each one on meeting it.

A class that has not been met hides inside another's guesses, so the suggestions favour images that
are unlike every labelled one, and there is no estimate while new classes keep turning up.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from lira_pl.adapters.task import QUERIES_PER_BATCH
from lira_pl.matrices import dots

QUIET_TRIALS = 20  # In a row, none of which may show a new class.
_EARLY_LABELS = 50  # A class that is met within so many was not hiding.
_NOVELTY_WEIGHT = 2.0  # Chosen for the fewest answers on the design domains, where 5 does as well.
_TIE_BREAK = 1e-3


def late_classes(predating: Mapping[int, list[int]]) -> list[int]:
    return [outcome for outcome, rows in predating.items() if len(rows) >= _EARLY_LABELS]


def doubt_of_unmet(points: Tensor, rows: Tensor, labels: Tensor) -> Tensor:
    """Good and Turing's share of unmet classes, times the distance to the nearest labelled row."""
    if not len(rows):
        return torch.zeros(len(points))
    unmet = (int((labels.bincount() == 1).sum()) + 1) / (len(rows) + 1)
    labelled = points[rows]
    nearest = torch.cat([dots(some, labelled).amax(1) for some in points.split(QUERIES_PER_BATCH)])
    return _NOVELTY_WEIGHT * unmet * (1 - nearest).clamp(0, 1)


def even_doubt(images: int, seed: int) -> Tensor:
    """The same doubt for all, so that herding picks the images which cover the most of the pile."""
    return 1 + _TIE_BREAK * torch.rand(images, generator=torch.Generator().manual_seed(seed))
