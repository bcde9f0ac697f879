"""How long the episodes of methods that train through the towers will take, by trying a step."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

import torch

from lira_pl.adapters import Task, TowerAdapter
from lira_pl.adapters.held_out import FOLDS
from lira_pl.adapters.trainable import about
from lira_pl.datamodules.episodes import EpisodeSampler
from lira_pl.experiments.jobs import Job
from lira_pl.modules.measuring import ScoringOptions
from lira_pl.modules.scoring import clock

log = logging.getLogger(__name__)

_TIMED_QUERIES = 16


class TimeForecast:
    """Of one dataset's episodes. Other methods take too little time to count."""

    def __init__(self, sampler: EpisodeSampler, device: torch.device):
        self.sampler, self.device = sampler, device
        self._episodes = Counter[str]()  # By method.
        # Seconds, by method and then by process.
        self._totals: dict[str, dict[int, float]] = defaultdict(lambda: defaultdict(float))
        self._timed: dict[tuple[str, int], float] = {}  # By config hash and shots.

    def add(self, job: Job, rank: int) -> None:
        if not issubclass(job.recipe.kind, TowerAdapter):
            return
        if (key := (job.series[0].config_hash, job.shots)) not in self._timed:
            self._timed[key] = self._job_seconds(job)
        self._episodes[job.recipe.name] += 1
        self._totals[job.recipe.name][rank] += self._timed[key]

    def announce(self) -> None:
        """A method takes as long as the process that has the most of it."""
        for method, count in self._episodes.items():
            episodes = f"{count} episodes" if count > 1 else "its episode"
            name, time = self.sampler.source.name, about(max(self._totals[method].values()))
            log.info("%s: %s will take %s for %s.", name, method, time, episodes)

    def _job_seconds(self, job: Job) -> float:
        task = self.sampler.task(job.shots, job.seed, self.device)
        adapter: Any = job.recipe.build()
        epoch = _epoch_seconds(adapter, task)
        scoring = ScoringOptions(**job.options)
        if scoring.calibrator == "temperature" or scoring.coverage:
            folds = [smaller for smaller, _ in task.folds(FOLDS)]
            epoch += len(folds) * _epoch_seconds(adapter, folds[0]) if folds else 0.0
        scored = [one for split in job.splits for one in self.sampler.query_sets[split]]
        images = sum(len(queries.rows) for queries in scored)
        return epoch * adapter.epochs_for(task) + images * _query_seconds(adapter, task)


def _epoch_seconds(adapter: TowerAdapter, task: Task) -> float:
    """The last batch may be much shorter than the others."""
    training = adapter.begin_training(task)
    *others, last = training.batches(0)
    training.enter_training_mode()

    def step(batch: Any) -> Callable[[], object]:
        return lambda: training.loss(batch, 0, 0).backward()

    seconds = _warm_seconds(step(last))
    return seconds + len(others) * _seconds(step(others[0])) if others else seconds


def _query_seconds(adapter: TowerAdapter, task: Task) -> float:
    if not adapter.reads_pixels():
        return 0.0
    adapter.eval()
    rows = torch.arange(_TIMED_QUERIES, device=task.labels.device) % len(task.labels)
    with torch.no_grad():
        some = _warm_seconds(lambda: [*map(adapter, adapter.held_out_queries(task, rows))])
    return some / _TIMED_QUERIES


def _warm_seconds(work: Callable[[], object]) -> float:
    work()  # The first call also loads the weights.
    return _seconds(work)


def _seconds(work: Callable[[], object]) -> float:
    start = clock()
    work()
    return clock() - start
