"""The neighbour graph of a pile. No label enters it, so it is built once and used by every fit."""

import hashlib
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from lira_pl.adapters.lira_plus.pile.neighbours import nearest, without_copies
from lira_pl.adapters.lira_plus.pile.projection import Projection
from lira_pl.adapters.task import QUERIES_PER_BATCH, Features, take

MOST_ANCHORS = 16_384  # Bounds the time of a fit, the time of a prediction and the file's size.
_PROJECTION_IMAGES = 2048  # Eight for each component.
_ONWARD = 0.9  # The chance that a random walk takes another step,
_STEPS = 25  # and the most steps that it takes. One walk in fourteen is cut short.

_latest: dict[bytes, "Graph"] = {}  # Folds and episodes come with the same pile, again and again.


@dataclass(frozen=True)
class Graph:
    """Its nodes are the anchors: the pile's distinct images, or a sample of a large pile's."""

    projection: Projection
    rows: Tensor  # A: the anchors' rows in the pile.
    anchors: Tensor  # A × components
    starts: Tensor  # A: where each anchor's edges begin in the next two.
    targets: Tensor
    chances: Tensor  # Those of one anchor sum to 1.

    @classmethod
    def of(cls, pile: Features) -> "Graph":
        """The graph of M × D features by set. The latest one is remembered."""
        rows = sample_rows(next(iter(pile.values())))
        key = _digest(pile, rows)
        if (graph := _latest.get(key)) is None:
            # Tensors from inference mode could not serve a later call outside it.
            with torch.inference_mode(False), torch.no_grad():
                graph = cls._build(pile, rows.clone())
            _latest.clear()
            _latest[key] = graph
        return graph

    def spread(self, values: Tensor) -> Tensor:
        """Label propagation of A × C values: iterate R = 0.9·P·R + 0.1·values, and return P·R."""
        reached = values
        for _ in range(_STEPS):
            reached = values.lerp(self._step(reached), _ONWARD)
        return self._step(reached)

    def _step(self, values: Tensor) -> Tensor:
        return F.embedding_bag(
            self.targets, values, self.starts, mode="sum", per_sample_weights=self.chances
        )

    @classmethod
    def _build(cls, pile: Features, rows: Tensor) -> "Graph":
        projection = Projection()
        projection.fit(take(pile, rows[:_PROJECTION_IMAGES]))
        points = torch.cat([projection(take(pile, some)) for some in rows.split(QUERIES_PER_BATCH)])
        distinct = without_copies(points)
        anchors = points[distinct]

        # Each link goes both ways. A slight one to itself holds an anchor that has no other.
        found, own = nearest(anchors, anchors), torch.arange(len(anchors), device=anchors.device)
        near, far = own.repeat_interleave(found.rows.shape[1]), found.rows.flatten()
        sources, order = torch.cat([near, far, own]).sort(stable=True)
        targets = torch.cat([far, near, own])[order]
        slight = anchors.new_full(own.shape, 1e-6)
        weights = torch.cat([found.weights.flatten().repeat(2), slight])[order]
        chances = weights / torch.zeros_like(slight).index_add_(0, sources, weights)[sources]
        starts = torch.searchsorted(sources, own)
        return cls(projection, rows[distinct], anchors, starts, targets, chances)


def sample_rows(values: Tensor) -> Tensor:
    """As many rows as there may be anchors, in a shuffled order that is always the same."""
    order = torch.randperm(len(values), generator=torch.Generator().manual_seed(0))
    return order[:MOST_ANCHORS].to(values.device)


def _digest(pile: Features, rows: Tensor) -> bytes:
    digest = hashlib.sha256()
    for name, values in pile.items():
        digest.update(f"{name} {values.shape} {values.device}".encode())
        for some in rows.split(QUERIES_PER_BATCH):
            digest.update(values[some].detach().cpu().numpy().data)
    return digest.digest()
