"""The coefficients of lira-plus and lira-plus-pile, and their fit on a pool of tasks.

A row of coefficients predicts one exponent from a task's descriptors d, as Σ_j coefficient_j·d_j.
Each stream has a row, for its log weight, and the row `DOUBT` is for the log odds of the doubt.
The row `REACH` is for the log of the deviations at which the shots start to lose their weight.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from lira_pl.adapters.algebra import centred
from lira_pl.adapters.constants import Entry
from lira_pl.adapters.lira_plus.correction import hedge
from lira_pl.adapters.search import leads_over
from lira_pl.errors import LiraError

Coefficients = dict[str, dict[str, float]]  # By row, and then by descriptor.

DOUBT, REACH = "doubt", "reach"
QUERIES_PER_TASK = 128  # Every task has as many, so that tasks can be stacked. Some may repeat.

# NLL alone lets a task with few images be sure and wrong. So each task also pays for the amount by
# which the error of its images at 0.95 confidence exceeds 3%. Uneven support is allowed less,
# because cross-validation cannot notice the errors on its smallest classes.
_LEVEL, _ALLOWED_ERROR = 0.95, 0.03
_THRESHOLD_SLOPE = 3  # Of the smooth threshold, in log odds.
_LOWEST_LEAD = -40  # exp(-40) adds nothing to a softmax, and a lower exponential would be slow.


def linear_prediction(row: Mapping[str, float], descriptors: Mapping[str, float]) -> float:
    return sum(coefficient * descriptors[name] for name, coefficient in row.items())


@dataclass(frozen=True)
class ScoredTask:
    """All that the fit needs to know about a task of the pool."""

    dataset: str
    descriptors: dict[str, float]  # The first is the constant 1.
    leads: dict[str, Tensor]  # By stream, C × Q: each class's score minus the true class's.
    trust: float = 1.0  # In the task's pile.

    @staticmethod
    def leads_of(streams: Mapping[str, Tensor], labels: Tensor) -> dict[str, Tensor]:
        return {name: leads_over(scores, labels).T.cpu() for name, scores in streams.items()}


@dataclass(frozen=True)
class _Stack:
    """Tasks with one number of classes."""

    descriptors: Tensor  # tasks × descriptors
    leads: Tensor  # tasks × streams × C × Q
    trust: Tensor  # tasks × 1
    unevenness: Tensor  # tasks × 1

    def losses(self, terms: Tensor) -> Tensor:
        """tasks × 3: the NLL, the broken promise and the accuracy, under these weights and doubts.

        The broken promise is max(0, error − allowance) among the sure queries, made smooth.
        """
        weights, doubts = terms.tensor_split([self.leads.shape[1]], 1)
        leads = (weights[:, None] @ self.leads.flatten(2)).view_as(self.leads[:, 0])
        top = leads.amax(1, keepdim=True)
        leads = leads.clamp(min=_LOWEST_LEAD)
        # Only the true class, whose lead is 0, and the predicted one need a probability.
        wanted = torch.cat([torch.zeros_like(top), top], 1)
        true, predicted = hedge(
            lambda scale: scale * wanted - (scale * leads).logsumexp(1, keepdim=True),
            doubts.sum(1).view(-1, 1, 1),  # Zero without that row.
        ).unbind(1)

        wrong, odds = (top[:, 0] > 0).float(), predicted.exp().logit(eps=1e-6)
        sure = torch.sigmoid(_THRESHOLD_SLOPE * (odds - math.log(_LEVEL / (1 - _LEVEL))))
        allowed = _ALLOWED_ERROR * (1 - self.unevenness)
        broken = ((sure * (wrong - allowed)).sum(1) / (sure.sum(1) + 1)).relu()
        return torch.stack([-true.mean(1), broken, 1 - wrong.mean(1)], 1)


@dataclass(frozen=True)
class CoefficientFit:
    """L-BFGS on NLL + promise_weight·broken promise + decay·‖coefficients but the constants‖².

    Every task counts alike, whatever its size.
    """

    setting: str  # The one that takes the result.
    promise_weight: float
    decay: float
    steps: int
    tolerance: float
    # From tasks × rows weights and doubts, and the trust in each task's pile, to those that apply.
    scaled: Callable[[Tensor, Tensor], Tensor] = lambda terms, trust: terms
    starts_level: bool = False  # Whether each weight starts at 1 / its stream's spread, or at 1.
    doubt: bool = True
    fixed: Coefficients = field(default_factory=dict)  # Rows to add as they are.

    def __call__(self, tasks: Sequence[ScoredTask]) -> Entry:
        streams, descriptors = [*tasks[0].leads], [*tasks[0].descriptors]
        rows, stacks = streams + [DOUBT] * self.doubt, list(_stacks(tasks))
        coefficients = torch.zeros(len(descriptors), len(rows))
        if self.starts_level:
            spreads = torch.cat([centred(s.leads.mT).square().mean((2, 3)) for s in stacks])
            coefficients[0, : len(streams)] = -(spreads.mean(0) + 1e-4).log() / 2

        def losses(stack: _Stack) -> Tensor:
            weights, doubt = (stack.descriptors @ coefficients).tensor_split([len(streams)], 1)
            terms = torch.cat([weights.exp(), doubt.sigmoid()], 1)
            return stack.losses(self.scaled(terms, stack.trust))

        def mean_losses() -> Tensor:
            return torch.cat([losses(stack) for stack in stacks]).mean(0)

        self._minimise(coefficients.requires_grad_(), mean_losses)
        nll, _, accuracy = mean_losses().tolist()
        table = {
            row: {name: round(value, 3) for name, value in zip(descriptors, values, strict=True)}
            for row, values in zip(rows, coefficients.T.tolist(), strict=True)
        } | self.fixed
        return Entry(settings={self.setting: table}, pool_nll=nll, pool_accuracy=100 * accuracy)

    def _minimise(self, coefficients: Tensor, mean_losses: Callable[[], Tensor]) -> None:
        optimizer = torch.optim.LBFGS(
            [coefficients],
            max_iter=self.steps,
            tolerance_change=self.tolerance,
            line_search_fn="strong_wolfe",
        )

        def closure() -> Tensor:
            optimizer.zero_grad()
            nll, broken, accuracy = mean_losses()
            # With no error to hold them back, the weights would grow until they overflow.
            if accuracy == 1 or not nll.isfinite():
                raise LiraError(
                    "The pool is too easy or too small to show how sure the method should be. "
                    "Add harder datasets, fewer --shots or more --episodes."
                )
            loss = nll + self.promise_weight * broken + self.decay * coefficients[1:].square().sum()
            loss.backward()
            return loss

        optimizer.step(closure)


def _stacks(tasks: Sequence[ScoredTask]) -> Iterator[_Stack]:
    by_size = defaultdict(list)
    for task in tasks:
        by_size[next(iter(task.leads.values())).shape].append(task)
    for group in by_size.values():
        yield _Stack(
            torch.tensor([list(task.descriptors.values()) for task in group]),
            torch.stack([torch.stack(list(task.leads.values())) for task in group]),
            torch.tensor([[task.trust] for task in group]),
            torch.tensor([[task.descriptors.get("unevenness", 0.0)] for task in group]),
        )
