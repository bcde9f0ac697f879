"""Adapters whose logits are a weighted sum of streams, and the grid search that they share."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from lira_pl.adapters.base import Adapter
from lira_pl.adapters.task import QUERIES_PER_BATCH, Features, Task, in_batches

Settings = Mapping[str, Any]
Grid = Mapping[str, Sequence[Any]]  # The values of each setting, outermost loop first.


def steps(first: float, last: float, count: int) -> list[float]:
    return np.linspace(first, last, count).round(6).tolist()


def octaves(first: float, last: float, per_octave: int) -> list[float]:
    """From 2^first to 2^last in equal ratios."""
    return (2 ** np.linspace(first, last, round((last - first) * per_octave) + 1)).tolist()


def grid_point(grid: Grid, flat_index: int) -> dict[str, Any]:
    index = np.unravel_index(flat_index, [len(values) for values in grid.values()])
    return {name: values[int(at)] for (name, values), at in zip(grid.items(), index, strict=True)}


class Mixture(Adapter):
    linear: ClassVar[tuple[str, ...]]  # The settings that change the weights and not the streams.
    validation_grid: ClassVar[Grid] = {}  # The published search, for `--tuning validation`.
    pool_grid: ClassVar[Grid] = {}  # The search of `lira calibrate`.
    search_batch: ClassVar[int] = QUERIES_PER_BATCH

    @abstractmethod
    def prepare(self, task: Task) -> None:
        """The part of the fit that no searched setting changes."""

    @abstractmethod
    def streams(self, queries: Features, shapes: Sequence[Settings]) -> Iterator[Tensor]:
        """Yield streams × Q × C for each of several settings, doing their common work once."""

    @abstractmethod
    def weights(self, settings: Settings) -> Sequence[Any]:
        """One weight a stream. The linear settings may be tensors of candidates."""

    def fit(self, task: Task) -> None:
        self.shots = task.shots
        self.prepare(task)
        if task.validation and self.tunable:
            right, _ = self.search(self.validation_grid, *task.validation, with_nll=False)
            vars(self).update(grid_point(self.validation_grid, int(right.argmax())))

    def logits(self, queries: Features) -> Tensor:
        (streams,) = self.streams(queries, [self.settings])
        return torch.einsum("s,sqc->qc", streams.new_tensor(self.weights(self.settings)), streams)

    def search(
        self, grid: Grid, queries: Features, labels: Tensor, with_nll: bool = True
    ) -> tuple[Tensor, Tensor]:
        """The right answers and the summed NLL at every point of the grid, flattened."""
        linear = [name for name in grid if name in self.linear]
        shaping = [name for name in grid if name not in self.linear]
        shapes = [
            self.settings | dict(zip(shaping, values, strict=True))
            for values in product(*(grid[name] for name in shaping))
        ]
        weights, which = self._distinct_weights({name: grid[name] for name in linear})
        totals = torch.zeros(2, len(shapes), len(weights), dtype=torch.float64)
        size = self.search_batch
        for batch, batch_labels in zip(in_batches(queries, size), labels.split(size), strict=True):
            for index, streams in enumerate(self.streams(batch, shapes)):
                totals[:, index] += _score(weights, streams, batch_labels, with_nll)
        nested = shaping + linear
        totals = totals[:, :, which].view(2, *(len(grid[name]) for name in nested))
        right, nll = totals.permute(0, *(1 + nested.index(name) for name in grid)).flatten(1)
        return right, nll

    def _distinct_weights(self, grid: Grid) -> tuple[Tensor, Tensor]:
        """Many points of a grid give the same weights on one task. Score each only once."""
        axes = [torch.tensor(values, dtype=torch.float64) for values in grid.values()]
        points = dict(zip(grid, torch.meshgrid(axes, indexing="ij") if axes else (), strict=True))
        columns = [torch.as_tensor(w).double() for w in self.weights(self.settings | points)]
        weights = torch.stack(torch.broadcast_tensors(*columns), -1).view(-1, len(columns)).float()
        key = torch.zeros(len(weights), dtype=torch.long)
        for column in weights.T:
            key = key * len(weights) + column.unique(return_inverse=True)[1]
        distinct, which = key.unique(return_inverse=True)
        return weights.new_empty(len(distinct), len(columns)).index_put_((which,), weights), which


def _score(weights: Tensor, streams: Tensor, labels: Tensor, with_nll: bool) -> Tensor:
    """2 × candidates: right answers, and summed NLL if it is wanted."""
    index = labels.expand(len(streams), -1)[..., None]
    leads = (streams - streams.gather(2, index)).mT.contiguous()  # Over the true class.
    scores = []
    for some in weights.to(streams).split(max(1, 2**18 // leads[0].numel())):
        logits = (some @ leads.flatten(1)).view(-1, *leads.shape[1:])
        best = logits.amax(1, keepdim=True)
        right = (best <= 0).sum((1, 2)).double()
        nll = torch.zeros_like(right)
        if with_nll:  # The clamp keeps exp away from denormal numbers, which are slow.
            total = logits.sub_(best).clamp_(min=-60).exp_().sum(1)
            nll = (total.log() + best[:, 0]).sum(1, dtype=torch.float64)
        scores.append(torch.stack([right, nll]))
    return torch.cat(scores, 1).cpu()
