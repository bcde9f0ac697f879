"""The accuracy of the whole pile, from predictions that were made before their labels came.

Suggested images are hard ones, so their plain accuracy says little of the pile. What they do show
is how often a guess with a given lead is right, and every image of the pile has a lead. So this
fits P(right) = sigmoid(shift + slope · lead), in a Bayesian way on a grid, and sums
it over the pile. An image is offered for its features and for earlier labels, never for its own,
so choosing hard ones does not make the estimate gloomy.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

COVERAGE = 0.8  # Of the interval, so the accuracy is under its lower end one time in ten.

# These were chosen on the design piles of docs/measurements.md, to stop early but seldom too early.
_SHIFTS = torch.linspace(-2, 4, 25)
_SHIFT_PRIOR = torch.distributions.StudentT(df=4, loc=0.15, scale=0.25)
# The slope's prior. In the odd pile, many errors are confident ones, and the slope is low.
_SLOPES = {1.3: 0.08, 1.2: 0.27, 1.1: 0.42, 1.0: 0.13, 0.8: 0.04, 0.65: 0.04, 0.45: 0.02}
_HARDER = 0.3  # Suggested images are unlike the labelled ones, so harder than their leads say.
# The model changes, so a trial weighs (labels then / labels now) to this power. Both counts start
# from one round's worth.
_FORGETTING, _HEAD_START = 2.0, 10
# A short memory can be fooled by a lucky run. So the interval also allows for this share of the
# most errors that a long memory does.
_SLOW_FORGETTING, _OF_THE_LONG_MEMORY = 0.5, 0.625
_CLUMPING = 3.0  # Even unrelated errors come in clumps, and vary this many times the binomial's.

_BINS_PER_UNIT = 4  # Leads are rounded this finely, so that the cost does not grow with the pile.
_QUANTILES = torch.special.ndtri((torch.arange(25) + 0.5) / 25)  # They stand in for a normal.
_SUREST = 12.0  # Log odds are kept within this, so that their logarithms are finite.


class Trials(NamedTuple):
    """Guesses that a label has since tested."""

    leads: Tensor
    right: Tensor
    labels: Tensor  # How many labels the model had at the time.
    groups: Tensor  # Related images share a number.

    @classmethod
    def of(cls, rows: Sequence[tuple[float, bool, int, int]]) -> "Trials":
        leads, right, labels, groups = torch.tensor(rows, dtype=torch.float64).reshape(-1, 4).T
        return cls(leads.float(), right.bool(), labels.long(), groups.long())

    @property
    def weights(self) -> Tensor:
        """Related images that gave one model the same result count once between them."""
        tests = torch.stack([self.labels, self.groups, self.right], 1)
        _, which, sizes = tests.unique(dim=0, return_inverse=True, return_counts=True)
        return 1 / sizes[which]


class Estimate(NamedTuple):
    accuracy: float
    low: float
    high: float


class Calibration:
    def __init__(self, trials: Trials, labels: int):
        slopes, slope_priors = torch.tensor(list(_SLOPES.items())).T
        self.shift, self.slope = torch.cartesian_prod(_SHIFTS, slopes).T
        log_prior = _SHIFT_PRIOR.log_prob(self.shift) + slope_priors.log().repeat(len(_SHIFTS))
        leads, bins = _binned(trials.leads - _HARDER)
        recency = (trials.labels + _HEAD_START) / (labels + _HEAD_START)
        chances = self._chances(leads)

        def posterior(forgetting: float) -> Tensor:
            weights = trials.weights * recency.clamp(max=1) ** forgetting
            right, wrong = (
                torch.zeros(len(leads)).index_add_(0, bins, weights * outcome)
                for outcome in (trials.right, ~trials.right)
            )
            return (log_prior + chances.log() @ right + (-chances).log1p() @ wrong).softmax(0)

        self.posterior, self._long_memory = posterior(_FORGETTING), posterior(_SLOW_FORGETTING)

    def confidence(self, leads: Tensor) -> Tensor:
        """The probability that each guess is right, interpolated between the bins."""
        scaled = leads * _BINS_PER_UNIT
        edges, below = scaled.floor().unique(return_inverse=True)
        low, high = (self.posterior @ self._chances((edges + up) / _BINS_PER_UNIT) for up in (0, 1))
        return low[below].lerp(high[below], scaled - scaled.floor())

    def estimate(
        self,
        leads: Tensor,
        clumps: Tensor,
        images: float,
        wrong_answers: float = 0.0,
        unseen: float = 0.0,
        weights: Tensor | None = None,
    ) -> Estimate:
        """`leads` are the guesses'. Each is right or wrong with as many images as `clumps` says.

        The share `unseen` of the trials were passed without a look, and so hid as many errors. In a
        sample of the pile, each guess stands for as many as `weights` says.
        """
        weights = torch.ones(len(leads)) if weights is None else weights
        centres, bins = _binned(leads)
        chances = self._chances(centres)
        errors = (1 + unseen) * (1 - chances) @ bins.bincount(weights, len(centres)).float()
        together = torch.zeros(len(centres)).index_add_(
            0, bins, weights * clumps.float().clamp(min=_CLUMPING)
        )
        deviation = (chances * (1 - chances) @ together + _CLUMPING * wrong_answers).sqrt()
        counts, order = (errors[:, None] + deviation[:, None] * _QUANTILES).flatten().sort()

        def interval(posterior: Tensor) -> Tensor:
            below = (posterior[order // len(_QUANTILES)] / len(_QUANTILES)).cumsum(0)
            return counts[torch.searchsorted(below, torch.tensor([1 + COVERAGE, 1 - COVERAGE]) / 2)]

        most, fewest = interval(self.posterior)
        most = most.maximum(_OF_THE_LONG_MEMORY * interval(self._long_memory)[0])
        wrong = torch.stack([self.posterior @ errors, most, fewest])
        wrong = (wrong.double() + wrong_answers).clamp(0, float(weights.sum()) + 2 * wrong_answers)
        accuracy, low, high = (1 - wrong / max(images, 1)).clamp(min=0).tolist()
        return Estimate(accuracy, min(low, accuracy), max(high, accuracy))

    def _chances(self, leads: Tensor) -> Tensor:
        """grid × leads"""
        logits = self.shift[:, None] + self.slope[:, None] * leads
        return logits.clamp(-_SUREST, _SUREST).sigmoid()


def _binned(leads: Tensor) -> tuple[Tensor, Tensor]:
    centres, bins = (leads * _BINS_PER_UNIT).round().unique(return_inverse=True)
    return centres / _BINS_PER_UNIT, bins
