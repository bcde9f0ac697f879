"""Fitting the coefficients of lira-plus on a pool of tasks."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from lira_pl.adapters.algebra import centred
from lira_pl.adapters.calibration import PoolTask
from lira_pl.adapters.constants import Entry
from lira_pl.adapters.lira_plus.evidence import Evidence
from lira_pl.adapters.lira_plus.objective import Objective, broken_promise
from lira_pl.adapters.search import leads_over
from lira_pl.adapters.task import take

# By row, then by descriptor. Σ coefficient × descriptor is the logarithm of a stream's weight, and
# in one further row it is the log odds of the doubt.
Coefficients = dict[str, dict[str, float]]
DOUBT = "doubt"

_QUERIES_PER_TASK = 128
_DECAY = 3e-4  # On every coefficient but the constants. It was chosen by leaving datasets out.
_LOWEST_LEAD = -40  # A class so far behind has no say, and its exponential would be slow.
PROMISE_WEIGHT = 5.0


@dataclass(frozen=True)
class ScoredTask:
    dataset: str
    descriptors: dict[str, float]
    leads: dict[str, Tensor]  # By stream, C × Q: how far each class is ahead of the true one.

    @classmethod
    def of(cls, one: PoolTask, evidence: Evidence) -> "ScoredTask":
        """Every task gives as many queries, so that tasks can be stacked. Some may repeat."""
        rows = torch.arange(_QUERIES_PER_TASK) * len(one.labels) // _QUERIES_PER_TASK
        leads = {
            name: leads_over(parts.sum(0), one.labels[rows]).T.cpu()
            for name, parts in evidence.streams(take(one.queries, rows)).items()
        }
        return cls(one.dataset, evidence.descriptors, leads)


def fit_coefficients(
    tasks: Sequence[ScoredTask], promise_weight: float = PROMISE_WEIGHT, doubt: bool = True
) -> Entry:
    """Every task counts alike, whatever its size."""
    rows, descriptors = [*tasks[0].leads, *[DOUBT] * doubt], list(tasks[0].descriptors)
    stacks = list(_stacks(tasks))
    start = torch.zeros(len(descriptors), len(rows))
    spread = torch.cat([centred(stack.leads.mT).square().mean((2, 3)) for stack in stacks]).mean(0)
    start[0, : len(spread)] = -(spread + 1e-4).log() / 2  # The streams start level.

    def losses(coefficients: Tensor) -> Tensor:
        return torch.cat([stack.losses(coefficients) for stack in stacks])

    objective = Objective(losses, promise_weight, _DECAY)
    fitted = objective.minimise(start, steps=100, tolerance=1e-6)
    return objective.entry("coefficients", fitted, rows, descriptors)


@dataclass(frozen=True)
class _Stack:
    """Tasks with one number of classes."""

    descriptors: Tensor  # tasks × descriptors
    leads: Tensor  # tasks × streams × C × Q
    unevenness: Tensor  # tasks × 1

    def losses(self, coefficients: Tensor) -> Tensor:
        """tasks × 3: the NLL, the broken promise and the accuracy."""
        predicted, streams = self.descriptors @ coefficients, self.leads.shape[1]
        weights = predicted[:, :streams].exp()
        doubts = predicted[:, streams:].sigmoid().sum(1).view(-1, 1, 1)  # Zero without that row.
        leads = (weights[:, None] @ self.leads.flatten(2)).view_as(self.leads[:, 0])
        top = leads.amax(1, keepdim=True)
        leads = leads.clamp(min=_LOWEST_LEAD)
        true, sure = [], []
        for scale in (1 - doubts, 1 + doubts):
            total = (scale * leads).logsumexp(1, keepdim=True)
            true.append(-total)
            sure.append(scale * top - total)
        nll = math.log(2) - torch.logaddexp(*true)[:, 0]
        wrong = (top[:, 0] > 0).float()
        broken = broken_promise(torch.logaddexp(*sure)[:, 0] - math.log(2), wrong, self.unevenness)
        return torch.stack([nll.mean(1), broken, 1 - wrong.mean(1)], 1)


def _stacks(tasks: Sequence[ScoredTask]) -> Iterator[_Stack]:
    by_size = defaultdict(list)
    for task in tasks:
        by_size[next(iter(task.leads.values())).shape].append(task)
    for group in by_size.values():
        yield _Stack(
            torch.tensor([list(task.descriptors.values()) for task in group]),
            torch.stack([torch.stack(list(task.leads.values())) for task in group]),
            torch.tensor([[task.descriptors["unevenness"]] for task in group]),
        )
