"""The coefficients of lira-plus and lira-plus-pile, and the loss that they minimise on a pool."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from lira_pl.adapters.constants import Entry
from lira_pl.errors import LiraError

Coefficients = dict[str, dict[str, float]]  # By what they predict, and then by descriptor.

QUERIES_PER_TASK = 128  # Every task has as many, so that tasks can be stacked. Some may repeat.

# NLL alone lets a task with few images be sure and wrong. So each task also pays for the amount by
# which the error of its images at 0.95 confidence exceeds 3%. Uneven support is allowed less,
# because cross-validation cannot notice the errors on its smallest classes.
_LEVEL, _ALLOWED_ERROR = 0.95, 0.03
_THRESHOLD_SLOPE = 3  # Of the smooth threshold, in log odds.


def linear_prediction(row: Mapping[str, float], descriptors: Mapping[str, float]) -> float:
    """Σ coefficient × descriptor, for one row of the coefficients."""
    return sum(coefficient * descriptors[name] for name, coefficient in row.items())


def task_losses(
    nll: Tensor, log_confidence: Tensor, is_wrong: Tensor, unevenness: Tensor | float = 0
) -> Tensor:
    """tasks × Q outcomes to tasks × 3: the NLL, the broken promise and the accuracy.

    The broken promise is a smooth measure of how far the sure queries' error exceeds its allowance.
    """
    wrong = is_wrong.float()
    odds = log_confidence.exp().logit(eps=1e-6)
    sure = torch.sigmoid(_THRESHOLD_SLOPE * (odds - math.log(_LEVEL / (1 - _LEVEL))))
    allowed = _ALLOWED_ERROR * (1 - unevenness)
    broken = ((sure * (wrong - allowed)).sum(1) / (sure.sum(1) + 1)).relu()
    return torch.stack([nll.mean(1), broken, 1 - wrong.mean(1)], 1)


@dataclass(frozen=True)
class Objective:
    """The mean NLL, plus the broken promise, plus a decay on all coefficients but the constants."""

    losses: Callable[[Tensor], Tensor]  # From the coefficients to the `task_losses`.
    promise_weight: float
    decay: float

    def minimise(self, start: Tensor, steps: int, tolerance: float) -> Tensor:
        """The coefficients are descriptors × rows, and the first descriptor is the constant."""
        coefficients = start.clone().requires_grad_()
        optimizer = torch.optim.LBFGS(
            [coefficients],
            max_iter=steps,
            tolerance_change=tolerance,
            line_search_fn="strong_wolfe",
        )

        def closure() -> Tensor:
            optimizer.zero_grad()
            nll, broken, accuracy = self.losses(coefficients).mean(0)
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
        return coefficients.detach()

    def entry(
        self, setting: str, coefficients: Tensor, rows: Sequence[str], descriptors: Sequence[str]
    ) -> Entry:
        """The coefficients by row and descriptor, with their quality on the pool."""
        nll, _, accuracy = self.losses(coefficients).mean(0).tolist()
        table = {
            row: {name: round(value, 3) for name, value in zip(descriptors, values, strict=True)}
            for row, values in zip(rows, coefficients.T.tolist(), strict=True)
        }
        return Entry(settings={setting: table}, pool_nll=nll, pool_accuracy=100 * accuracy)
