"""The units of work of a grid, and which process does which."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

from lira_pl.adapters.recipes import Recipe
from lira_pl.callbacks.series import Series
from lira_pl.report.rows import EpisodeKey


class Job(NamedTuple):
    """One method on one episode."""

    recipe: Recipe
    options: dict[str, Any]  # The keywords of its module.
    series: list[Series]  # One for each query set.
    validates: bool
    shots: int
    seed: int

    @property
    def keys(self) -> list[EpisodeKey]:
        return [(series.config_hash, self.shots, self.seed) for series in self.series]

    @property
    def splits(self) -> list[str]:
        """Those that it is scored on."""
        return ["test", "val"] if self.validates else ["test"]


def shared_out(jobs: Sequence[Job], ranks: int) -> list[list[Job]]:
    """Each process's jobs, in their order. Those of one method and size go round the processes.

    Plain turns could give one process every episode of the slowest method.
    """
    alike = defaultdict(list)
    for at, job in enumerate(jobs):
        alike[job.series[0].config_hash, job.shots].append(at)
    turns = [*chain.from_iterable(alike.values())]
    return [[jobs[at] for at in sorted(turns[rank::ranks])] for rank in range(ranks)]
