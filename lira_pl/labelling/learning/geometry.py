"""How the pile's images lie to one another. No label enters it, so it is built once."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lira_pl.adapters.algebra import unit
from lira_pl.adapters.lira_plus.pile.graph import Graph
from lira_pl.adapters.lira_plus.pile.neighbours import nearest
from lira_pl.adapters.task import QUERIES_PER_BATCH, Features, in_batches

_OWN_SAY = 0.1  # In its smoothed components, an image keeps this much of its own.
_OUTLYING = 3.0  # Robust standard deviations of distance, at which an image is half an outlier.
_DEVIATIONS_PER_MEDIAN = 1.48  # A normal's standard deviation, over its median absolute one.
_SLIGHT = 1e-4


class Geometry:
    def __init__(self, features: Features):
        graph = Graph.of(features)
        # images × components, the principal ones first.
        self.components = torch.cat(
            [graph.projection(some).flip(1) for some in in_batches(features)]
        )
        found = nearest(self.components, graph.anchors.flip(1))
        # An image with no neighbour is its own.
        own = torch.arange(len(self.components))[:, None]
        self._neighbours = torch.cat([graph.rows[found.rows], own], 1)
        self._weights = F.normalize(F.pad(found.weights, (0, 1), value=_SLIGHT), p=1, dim=1)

        spread = self.components.index_copy(
            0, graph.rows, graph.spread(self.components[graph.rows])
        )
        smoothed = unit(self.around(spread).lerp_(self.components, _OWN_SAY))
        # Unit vectors, which are close if the images are alike or lie in one cluster.
        self.points = torch.cat([self.components, smoothed], 1).div_(2**0.5)
        self.strangeness = _strangeness(features)

    def around(self, values: Tensor) -> Tensor:
        """For each image, the weighted mean of its neighbours' rows."""
        if not values.numel():  # As with no class yet. On several threads, torch fails on that.
            return values
        return F.embedding_bag(
            self._neighbours, values.contiguous(), per_sample_weights=self._weights, mode="sum"
        )


def _strangeness(features: Features) -> Tensor:
    """From near 0 for an ordinary image, to near 1 for one that is far from the pile's centre."""
    squares = []
    for rows in features.values():
        batches = rows.split(QUERIES_PER_BATCH)
        centre = torch.stack([unit(batch).sum(0) for batch in batches]).sum(0) / len(rows)
        distances = torch.cat([(unit(batch) - centre).norm(dim=1) for batch in batches])
        squares.append((distances / (distances.mean() + _SLIGHT)) ** 2)
    distances = torch.stack(squares).mean(0).sqrt()
    excess = distances - distances.median()
    deviation = _DEVIATIONS_PER_MEDIAN * excess.abs().median() + _SLIGHT
    return torch.sigmoid(excess / deviation - _OUTLYING)
