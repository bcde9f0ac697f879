"""Finding out which feature sets a user's adapter reads, so that only those are encoded for it."""

from collections.abc import Callable, Iterator, Mapping

import torch
from torch import Tensor

from lira_pl.adapters.task import Features, take

_QUERIES = 2  # A single row could be lost to a `squeeze()`.


@torch.no_grad()
def sets_read_by(logits: Callable[[Features], Tensor], queries: Features) -> set[str]:
    """Score a few of the queries, and return the names that were looked up."""
    watched = _WatchedFeatures(take(queries, slice(_QUERIES)))
    logits(watched)
    return watched.read


class _WatchedFeatures(Mapping[str, Tensor]):
    def __init__(self, features: Features):
        self.features, self.read = features, set[str]()

    def __getitem__(self, name: str) -> Tensor:
        self.read.add(name)
        return self.features[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.features)

    def __len__(self) -> int:
        return len(self.features)
