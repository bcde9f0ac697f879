"""How long the episodes of methods that train through the towers will take, by trying a step."""

import logging
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch

from lira_pl.adapters import TowerAdapter
from lira_pl.adapters.held_out import FOLDS
from lira_pl.adapters.recipes import Recipe
from lira_pl.adapters.trainable import about
from lira_pl.datamodules.episodes import EpisodeSampler
from lira_pl.modules.measuring import ScoringOptions
from lira_pl.modules.scoring import clock

log = logging.getLogger(__name__)

_TIMED_QUERIES = 16


class _Seconds(NamedTuple):
    training: float
    testing: float


class TimeForecast:
    """Of one process's episodes on one dataset. Other methods take too little time to count."""

    def __init__(self, sampler: EpisodeSampler, device: torch.device):
        self.sampler, self.device = sampler, device
        self.totals: dict[str, list[float]] = {}  # Each episode's seconds, by method.
        self._timed: dict[tuple[str, str, int], _Seconds] = {}

    def add(self, recipe: Recipe, options: Mapping[str, Any], shots: int, seed: int) -> None:
        """`options` are the keywords of the episode's module."""
        if not issubclass(recipe.kind, TowerAdapter):
            return
        if (key := (recipe.name, recipe.variant, shots)) not in self._timed:
            self._timed[key] = self._time(recipe.build(), shots, seed)
        training, testing = self._timed[key]
        scoring = ScoringOptions(**options)
        has_folds = shots > 1 and (scoring.calibrator == "temperature" or scoring.coverage)
        fits = 1 + (min(FOLDS, shots) if has_folds else 0)
        self.totals.setdefault(recipe.name, []).append(fits * training + testing)

    def announce(self) -> None:
        for method, seconds in self.totals.items():
            episodes = f"{len(seconds)} episodes" if len(seconds) > 1 else "its episode"
            name, time = self.sampler.source.name, about(sum(seconds))
            log.info("%s: %s will take %s for %s.", name, method, time, episodes)

    def _time(self, adapter: Any, shots: int, seed: int) -> _Seconds:
        task = self.sampler.task(shots, seed, self.device)
        training = adapter.begin_training(task)
        batches = training.batches(0)
        training.enter_training_mode()
        step = _warm_seconds(lambda: training.loss(batches[0], 0, 0).backward())
        seconds = _Seconds(step * len(batches) * training.epochs, 0.0)
        if not adapter.reads_pixels():
            return seconds
        adapter.eval()
        rows = torch.arange(_TIMED_QUERIES, device=self.device) % len(task.labels)
        with torch.no_grad():
            some = _warm_seconds(lambda: [*map(adapter, adapter.held_out_queries(task, rows))])
        images = sum(len(queries.rows) for queries in self.sampler.query_sets["test"])
        return seconds._replace(testing=some / _TIMED_QUERIES * images)


def _warm_seconds(work: Callable[[], object]) -> float:
    work()  # The first call also loads the weights.
    start = clock()
    work()
    return clock() - start
