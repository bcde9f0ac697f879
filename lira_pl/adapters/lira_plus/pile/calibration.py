"""Fitting the coefficients of lira-plus-pile on a pool of tasks."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from lira_pl.adapters.constants import Entry
from lira_pl.adapters.lira_plus.objective import Objective, task_losses
from lira_pl.adapters.lira_plus.pile.fusion import TERMS, fused, term_values

# Both were chosen by leaving datasets out. The decay is on every coefficient but the constants.
_DECAY, _PROMISE_WEIGHT = 2e-3, 1.2


@dataclass(frozen=True)
class ScoredTask:
    dataset: str
    descriptors: dict[str, float]
    trust: float
    streams: Tensor  # STREAMS × Q × C
    labels: Tensor


def fit_coefficients(tasks: Sequence[ScoredTask]) -> Entry:
    """The loss is that of lira-plus: the NLL, and a penalty on a task that is sure and wrong."""
    names, by_size = [*tasks[0].descriptors], defaultdict(list)
    for task in tasks:
        by_size[task.streams.shape].append(task)
    stacks = [_stacked(group) for group in by_size.values()]

    def losses(coefficients: Tensor) -> Tensor:
        return torch.cat([_losses(coefficients, *stack) for stack in stacks])

    objective = Objective(losses, _PROMISE_WEIGHT, _DECAY)
    fitted = objective.minimise(torch.zeros(len(names), len(TERMS)), steps=60, tolerance=1e-5)
    return objective.entry("pile_coefficients", fitted, list(TERMS), names)


def _stacked(tasks: Sequence[ScoredTask]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    return (
        torch.tensor([[*task.descriptors.values()] for task in tasks]),
        torch.tensor([[task.trust] for task in tasks]),
        torch.stack([task.streams for task in tasks]),
        torch.stack([task.labels for task in tasks]),
    )


def _losses(
    coefficients: Tensor, descriptors: Tensor, trust: Tensor, streams: Tensor, labels: Tensor
) -> Tensor:
    log_chances = fused(streams, term_values(descriptors @ coefficients, trust))
    nll = -log_chances.gather(2, labels[..., None])[..., 0]
    top, predicted = log_chances.max(2)
    return task_losses(nll, top, predicted != labels)
