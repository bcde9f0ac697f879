"""Fitting the coefficients of lira-plus on a pool of tasks."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from lira_pl.adapters.algebra import centred
from lira_pl.adapters.constants import Entry
from lira_pl.adapters.lira_plus.evidence import Evidence
from lira_pl.adapters.search import leads_over
from lira_pl.adapters.task import take
from lira_pl.experiments.pool import PoolTask

_QUERIES_PER_TASK = 160
_DECAY = 1e-4
# NLL alone lets a task with few images be sure and wrong. So each task also pays for the amount by
# which the error of its images at 0.95 confidence exceeds 3%.
_LEVEL, _ALLOWED_ERROR, _PROMISE_WEIGHT = 0.95, 0.03, 5.0


@dataclass(frozen=True)
class ScoredTask:
    dataset: str
    descriptors: dict[str, float]
    leads: dict[str, Tensor]  # By stream, C × Q: how far each class is ahead of the true one.


def score(one: PoolTask, kind: type[Evidence] = Evidence) -> ScoredTask:
    evidence = kind()
    evidence.fit(one.task, "original")
    rows = torch.linspace(0, len(one.labels) - 1, _QUERIES_PER_TASK).long()
    streams = evidence.streams(take(one.queries, rows))
    leads = {name: leads_over(s, one.labels[rows]).T.cpu() for name, s in streams.items()}
    return ScoredTask(one.dataset, evidence.descriptors, leads)


def fit_coefficients(tasks: Sequence[ScoredTask], promise_weight: float = _PROMISE_WEIGHT) -> Entry:
    """Every task counts alike, whatever its size."""
    streams, descriptors = list(tasks[0].leads), list(tasks[0].descriptors)
    groups = list(_by_classes(tasks))
    coefficients = torch.zeros(len(descriptors), len(streams))
    spreads = [centred(leads.mT).square().mean((0, 2, 3)) for _, leads in groups]
    spread = torch.stack(spreads).mean(0)
    coefficients[0] = -(spread + 1e-2).log() / 2 - 1  # Each stream starts with a modest say.
    coefficients.requires_grad_()

    def measure() -> Tensor:
        """Mean NLL, broken promise and accuracy."""
        return torch.cat([_losses((d @ coefficients).exp(), leads) for d, leads in groups]).mean(0)

    def closure() -> Tensor:
        optimizer.zero_grad()
        nll, broken, _ = measure()
        loss = nll + promise_weight * broken + _DECAY * coefficients[1:].square().sum()
        loss.backward()
        return loss

    optimizer = torch.optim.LBFGS([coefficients], max_iter=100, line_search_fn="strong_wolfe")
    optimizer.step(closure)
    nll, _, accuracy = measure().tolist()
    table = {
        stream: {name: round(value, 3) for name, value in zip(descriptors, row, strict=True)}
        for stream, row in zip(streams, coefficients.T.tolist(), strict=True)
    }
    return Entry(settings={"coefficients": table}, pool_nll=nll, pool_accuracy=100 * accuracy)


def _by_classes(tasks: Iterable[ScoredTask]) -> Iterable[tuple[Tensor, Tensor]]:
    """Tasks of one size as tasks × descriptors and tasks × streams × C × Q."""
    groups = defaultdict(list)
    for task in tasks:
        leads = torch.stack(list(task.leads.values()))
        groups[leads.shape].append((torch.tensor(list(task.descriptors.values())), leads))
    for group in groups.values():
        yield torch.stack([d for d, _ in group]), torch.stack([leads for _, leads in group])


def _losses(weights: Tensor, leads: Tensor) -> Tensor:
    logits = (weights[:, None] @ leads.flatten(2)).view(-1, *leads.shape[2:]).clamp(min=-30)
    nll, top = logits.logsumexp(1), logits.amax(1)
    wrong = (top > 0).float()
    odds = (top - nll).exp().logit(eps=1e-6)
    selected = torch.sigmoid(3 * (odds - math.log(_LEVEL / (1 - _LEVEL))))  # A smooth threshold.
    excess = (selected * (wrong - _ALLOWED_ERROR)).sum(1) / (selected.sum(1) + 1)
    return torch.stack([nll.mean(1), excess.relu(), 1 - wrong.mean(1)], 1)
