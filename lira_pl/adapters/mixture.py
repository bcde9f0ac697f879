"""Adapters whose logits are a weighted sum of streams, and the grid search that they share."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any, ClassVar

import torch
from torch import Tensor

from lira_pl.adapters.base import Adapter, learned
from lira_pl.adapters.calibration import PoolTask, best_on_grid
from lira_pl.adapters.constants import Entry
from lira_pl.adapters.search import (
    Grid,
    distinct,
    grid_point,
    leads_over,
    right_answers,
    summed_nll,
)
from lira_pl.adapters.task import QUERIES_PER_BATCH, Features, Task, in_batches
from lira_pl.errors import LiraError

Settings = Mapping[str, Any]


@dataclass(eq=False)
class Mixture(Adapter):
    shots: float = learned()
    tuned: dict[str, Any] = field(init=False, repr=False, default_factory=dict)  # Beats settings.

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
            self.tuned = self.tuned | grid_point(self.validation_grid, int(right.argmax()))

    @property
    def settings_in_use(self) -> dict[str, Any]:
        return self.settings | self.tuned

    def logits(self, queries: Features) -> Tensor:
        """The weighted sum: Eqs. 16 and 20, for LiRA-CLIP."""
        settings = self.settings_in_use
        (streams,) = self.streams(queries, [settings])
        return torch.einsum("s,sqc->qc", streams.new_tensor(self.weights(settings)), streams)

    @classmethod
    def calibrate(cls, pool: Iterable[PoolTask], settings: Settings, **options: Any) -> Entry:
        grid = {name: values for name, values in cls.pool_grid.items() if name not in settings}

        def scores(one: PoolTask) -> tuple[Tensor, Tensor, int]:
            adapter = cls(**settings)
            adapter.fit(one.task)
            return *adapter.search(grid, one.queries, one.labels), len(one.labels)

        return best_on_grid(grid, map(scores, pool), **options)

    def search(
        self, grid: Grid, queries: Features, labels: Tensor, with_nll: bool = True
    ) -> tuple[Tensor, Tensor]:
        """The right answers and the summed NLL at every point of the grid, flattened."""
        linear = [name for name in grid if name in self.linear]
        shaping = [name for name in grid if name not in self.linear]
        shapes = [
            self.settings_in_use | dict(zip(shaping, values, strict=True))
            for values in product(*(grid[name] for name in shaping))
        ]
        # Many points of a grid give the same weights on one task. Each is scored only once.
        candidates = self._weights_over({name: grid[name] for name in linear})
        weights, which = distinct(candidates.to(labels.device))
        totals = weights.new_zeros(2, len(shapes), len(weights), dtype=torch.float64)
        size = self.search_batch
        for batch, batch_labels in zip(in_batches(queries, size), labels.split(size), strict=True):
            for index, streams in enumerate(self.streams(batch, shapes)):
                leads = leads_over(streams, batch_labels)
                if not leads.sum().isfinite():
                    raise LiraError(f"{type(self).__name__} gave scores that are not finite.")
                totals[0, index] += right_answers(weights, leads, batch_labels)
                if with_nll:
                    totals[1, index] += summed_nll(weights, leads)
        nested = shaping + linear
        totals = totals[:, :, which].cpu().view(2, *(len(grid[name]) for name in nested))
        right, nll = totals.permute(0, *(1 + nested.index(name) for name in grid)).flatten(1)
        return right, nll

    def _weights_over(self, grid: Grid) -> Tensor:
        axes = [torch.tensor(values, dtype=torch.float64) for values in grid.values()]
        points = dict(zip(grid, torch.meshgrid(axes, indexing="ij") if axes else (), strict=True))
        columns = [torch.as_tensor(w).double() for w in self.weights(self.settings_in_use | points)]
        return torch.stack(torch.broadcast_tensors(*columns), -1).view(-1, len(columns)).float()
