"""Finding out which feature sets a user's adapter reads, so that only those are encoded for it."""

from collections import UserDict
from collections.abc import Callable

import torch
from torch import Tensor

from lira_pl.adapters.task import Features, copied, take

_QUERIES = 2  # A single row could be lost to a `squeeze()`.


@torch.no_grad()
def sets_read_by(logits: Callable[[Features], Tensor], queries: Features) -> set[str]:
    """Score a few of the queries, and return the names that were looked up."""
    watched = _WatchedFeatures(copied(take(queries, slice(_QUERIES))))
    logits(watched)
    return watched.read


class _WatchedFeatures(UserDict[str, Tensor]):
    def __init__(self, features: Features):
        super().__init__(features)
        self.read = set[str]()

    def __getitem__(self, name: str) -> Tensor:
        self.read.add(name)
        return super().__getitem__(name)
