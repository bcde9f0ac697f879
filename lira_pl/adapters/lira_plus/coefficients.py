"""Fitting the coefficients of lira-plus on a pool of tasks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from lira_pl.adapters.algebra import centred
from lira_pl.adapters.calibration import PoolTask
from lira_pl.adapters.constants import Entry
from lira_pl.adapters.lira_plus.correction import hedge
from lira_pl.adapters.lira_plus.evidence import Evidence
from lira_pl.adapters.lira_plus.objective import QUERIES_PER_TASK, Objective, task_losses
from lira_pl.adapters.search import leads_over
from lira_pl.adapters.task import take

# A stream's row of coefficients predicts the logarithm of its weight. This further row predicts
# the log odds of the doubt.
DOUBT = "doubt"

_DECAY = 3e-4  # On every coefficient but the constants. It was chosen by leaving datasets out.
_LOWEST_LEAD = -40  # A class so far behind has no say, and its exponential would be slow.
_PROMISE_WEIGHT = 5.0  # Of the broken promise, against the NLL.


@dataclass(frozen=True)
class ScoredTask:
    dataset: str
    descriptors: dict[str, float]
    leads: dict[str, Tensor]  # By stream, C × Q: how far each class is ahead of the true one.

    @classmethod
    def of(cls, one: PoolTask, evidence: Evidence) -> "ScoredTask":
        rows = torch.arange(QUERIES_PER_TASK) * len(one.labels) // QUERIES_PER_TASK
        leads = {
            name: leads_over(parts.sum(0), one.labels[rows]).T.cpu()
            for name, parts in evidence.streams(take(one.queries, rows)).items()
        }
        return cls(one.dataset, evidence.descriptors, leads)


def fit_coefficients(
    tasks: Sequence[ScoredTask], promise_weight: float = _PROMISE_WEIGHT, doubt: bool = True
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
        exponents, streams = self.descriptors @ coefficients, self.leads.shape[1]
        weights = exponents[:, :streams].exp()
        doubts = exponents[:, streams:].sigmoid().sum(1).view(-1, 1, 1)  # Zero without that row.
        leads = (weights[:, None] @ self.leads.flatten(2)).view_as(self.leads[:, 0])
        top = leads.amax(1, keepdim=True)
        leads = leads.clamp(min=_LOWEST_LEAD)
        # Only the true class, whose lead is 0, and the predicted one need a probability.
        wanted = torch.cat([torch.zeros_like(top), top], 1)
        true, predicted = hedge(
            lambda scale: scale * wanted - (scale * leads).logsumexp(1, keepdim=True), doubts
        ).unbind(1)
        return task_losses(-true, predicted, top[:, 0] > 0, self.unevenness)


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
