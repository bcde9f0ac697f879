"""A task of the pool that constants are fitted on, and the search of Eqs. 18 and 19."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from lira_pl.adapters.constants import Choice, Entry, describe
from lira_pl.adapters.search import Grid, grid_point
from lira_pl.adapters.task import Features, Task
from lira_pl.storage.hashing import plain


@dataclass(frozen=True)
class PoolTask:
    dataset: str
    task: Task
    queries: Features
    labels: Tensor


def best_on_grid(
    grid: Grid,
    scores: Iterable[tuple[Tensor, Tensor, int]],
    accuracy_guard: Sequence[float] = (0.01,),
    average: str = "tasks",
) -> Entry:
    """Each task gives its right answers and summed NLL at every point, and its number of queries.

    The first guard chooses. Further guards, and each value of a gate, are kept as ablations.
    """
    totals, count = torch.zeros((), dtype=torch.float64), 0.0
    for right, summed_nll, queries in scores:
        weight = 1 / queries if average == "tasks" else 1
        totals = totals + weight * torch.stack([right, summed_nll])
        count += weight * queries
    accuracy, nll = totals / count  # Eq. 18

    def choose(guard: float, among: Tensor | None = None) -> Choice:
        allowed = accuracy if among is None else accuracy.where(among, -torch.inf)
        best = best_under_guard(nll, allowed, guard)
        point = {
            k: round(v, 4) if isinstance(v, float) else v for k, v in grid_point(grid, best).items()
        }
        return Choice(
            settings=plain(point),
            pool_nll=nll[best].item(),
            pool_accuracy=100 * accuracy[best].item(),
        )

    ablations, guard = {}, accuracy_guard[0]
    if len(accuracy_guard) > 1:
        ablations["guard"] = {describe({"guard": g}): choose(g) for g in sorted(accuracy_guard)}
    if "gate" in grid:
        ablations["gate"] = {
            describe({"gate": list(gate)}): choose(guard, _with_value(grid, "gate", index))
            for index, gate in enumerate(grid["gate"])
        }
    return Entry(**dict(choose(guard)), ablations=ablations)


def best_under_guard(nll: Tensor, accuracy: Tensor, guard: float) -> int:
    """Eq. 19: the least NLL among the points within `guard` of the best accuracy."""
    return int(nll.where(accuracy >= accuracy.max() - guard, torch.inf).argmin())


def _with_value(grid: Grid, name: str, index: int) -> Tensor:
    """Which points of the flattened grid have this value of a setting."""
    mask = torch.zeros([len(values) for values in grid.values()], dtype=torch.bool)
    mask.select(list(grid).index(name), index).fill_(True)
    return mask.flatten()
