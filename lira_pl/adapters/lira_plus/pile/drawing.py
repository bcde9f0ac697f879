"""Giving a calibration task one of the piles that users have: even, skewed, partial or impure."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from lira_pl.adapters.algebra import ridge_solve, unit
from lira_pl.adapters.calibration import PoolTask
from lira_pl.adapters.lira_plus.coefficients import QUERIES_PER_TASK
from lira_pl.adapters.task import Features, concatenated, side_by_side, take

# How often each kind is drawn. A partial pile lacks some classes, and an outdated one lacks some
# that the queries do have. An impure one also holds images of classes that are not in the task.
KINDS = {"even": 8, "uneven": 2, "skewed": 4, "partial": 2, "outdated": 1, "impure": 1, "small": 2}
_LARGEST_TO_SMALLEST = {"uneven": 4.0, "skewed": 20.0}
_PRESENT = 0.6  # The share of the classes that a partial pile has, and that an impure task has.
_STRANGERS = 0.4  # The size of each other class in an impure pile, against a class of the task.
_SMALLEST_PILE, _LARGEST_SMALL_PILE = 8, 160
_FEW_CLASSES, _NO_LABELS = 0.2, 0.12  # The shares of tasks with 2 or 3 classes, and with no label.
_RIDGE = 0.3  # Of the regression that guesses the classes of the unlabelled images.


def with_a_pile(one: PoolTask, generator: torch.Generator) -> tuple[str, PoolTask]:
    """The kind that was drawn, and a task whose queries have the class shares of its pile."""

    def chance() -> float:
        return float(torch.rand(1, generator=generator))

    odds = torch.tensor([*KINDS.values()], dtype=torch.float)
    kind, classes = [*KINDS][int(odds.multinomial(1, generator=generator))], one.task.classes
    ways = 2 + round(chance()) if chance() < _FEW_CLASSES else classes
    if kind == "impure":
        ways = max(2, round(_PRESENT * ways))
    kept = torch.randperm(classes, generator=generator)[:ways]
    rank = torch.linspace(0, 1, len(kept))
    asked = torch.zeros(classes).index_put_((kept,), _LARGEST_TO_SMALLEST.get(kind, 1.0) ** -rank)
    shares = asked.clone()
    if kind in ("partial", "outdated"):
        shares[kept[rank > _PRESENT]] = 0
    if kind == "partial":
        asked = shares
    if kind == "impure":
        shares[shares == 0] = _STRANGERS
    if not asked[one.labels.cpu()].any():  # The support set took every image of these classes.
        return with_a_pile(one, generator)

    images, labels = _candidates(one)
    order = torch.randperm(len(labels), generator=generator)
    order = order[torch.rand(len(labels), generator=generator) < shares[labels[order]]]
    if kind == "small":
        order = order[: round(_SMALLEST_PILE * (_LARGEST_SMALL_PILE / _SMALLEST_PILE) ** chance())]
    pile = take(images, order) if len(order) else one.queries
    one = replace(one, task=replace(one.task, unlabelled=pile))
    if chance() < _NO_LABELS:
        one = replace(one, task=one.task.subset(one.task.labels[:0]))
    return kind, _of_classes(_with_queries_in_shares(one, asked), kept.sort().values)


def _candidates(one: PoolTask) -> tuple[Features, Tensor]:
    """The queries and the unlabelled images. Ridge regression guesses the latter's classes."""
    task, count = one.task, len(one.labels)
    if not task.unlabelled:
        return one.queries, one.labels.cpu()
    images = concatenated(one.queries, task.unlabelled)
    joined = side_by_side(images, list(images))
    known, unknown = unit(joined - joined.mean(0)).tensor_split([count])
    weights = ridge_solve(known, F.one_hot(one.labels, task.classes).T.float() @ known, _RIDGE)
    return images, torch.cat([one.labels, (unknown @ weights.T).argmax(1)]).cpu()


def _with_queries_in_shares(one: PoolTask, shares: Tensor) -> PoolTask:
    weights = shares[one.labels.cpu()].cumsum(0)
    middles = torch.arange(QUERIES_PER_TASK) + 0.5
    rows = torch.searchsorted(weights, weights[-1] * middles / QUERIES_PER_TASK)
    return replace(one, queries=take(one.queries, rows), labels=one.labels[rows])


def _of_classes(one: PoolTask, classes: Tensor) -> PoolTask:
    """The queries are already of these sorted classes alone."""
    classes = classes.to(one.labels.device)
    task = one.task.subset(torch.isin(one.task.labels, classes))
    task = replace(task, labels=torch.searchsorted(classes, task.labels), text=task.text[classes])
    return replace(one, task=task, labels=torch.searchsorted(classes, one.labels))
