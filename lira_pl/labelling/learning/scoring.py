"""Each image's score for each outcome, from the names, the labels and the rest of the pile.

The outcomes are the classes, and then "none of these". A Gaussian process regresses their one-hot
codes around a prior mean. That mean is first the zero-shot guess, with any earlier classifier's,
each weighted by how well it explains the labels. Then a linear head learns the process's own
guesses over the whole pile, and becomes part of the mean, so that the boundaries move into the
gaps between the pile's clusters.
"""

import math
from itertools import product
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from lira_pl.adapters.algebra import centred
from lira_pl.adapters.lira_plus.pile.shares import evening_bias
from lira_pl.labelling.learning.geometry import Geometry
from lira_pl.labelling.learning.opinion import Opinion
from lira_pl.matrices import dots

# These were chosen for the fewest labels on the design domains of docs/measurements.md, where
# nearby values do about as well.
_DECAY = 1.5  # The kernel is exp(decay · (cosine − 1)).
_NOISE = 0.15  # The variance of a label, where the process's own is 1.
_NAME_BIAS = 0.7  # The share of a name's mean logit over the pile that is taken to be its bias.
_NAME_TRUST, _TRUST_FIRMNESS = 0.3, 30.0  # The prior on the zero-shot guess's weight.
_HEAD_COMPONENTS, _HEAD_RIDGE, _HEAD_WEIGHT, _HEAD_ROUNDS = 128, 0.6, 0.9, 2
_NAMES_KEPT = 0.4  # Of the zero-shot guess's weight, once the head is there.
_SHARPNESS, _HEAD_SHARPNESS = 15.0, 6.0  # Turn the process's and the head's scores into logits.
# An earlier classifier's prior weight, what the head keeps of it, and its weight in the kernel.
_EARLIER_TRUST, _EARLIER_KEPT, _EARLIER_LIKENESS = 0.3, 0.5, 0.5

_MOST_ANCHORS = 1000  # The process is exact up to this many labels, and Nyström's beyond.
_EVENING_IMAGES = 4000  # Enough to see the classes' shares.
_SWEEPS = 5  # Of coordinate descent, on three weights at the most.
_JITTER = 1e-3  # Keeps the kernel matrix of near-copies invertible in float32.


class OutcomeScores(NamedTuple):
    final: Tensor  # images × outcomes
    named: Tensor  # The zero-shot probabilities.
    held_out: Tensor  # For each labelled image, `final` as if it had no label.
    familiarity: float  # The mean cosine of the other images to their nearest labelled one.
    earlier: Tensor  # An earlier classifier's probabilities times their weight, or zeros.


class Scorer:
    def __init__(self, geometry: Geometry):
        self.geometry = geometry
        inputs = geometry.components[:, :_HEAD_COMPONENTS]
        inputs = inputs - inputs.mean(0)
        scatter = inputs.T @ inputs
        scatter.diagonal().add_(_HEAD_RIDGE * scatter.diagonal().mean() + _JITTER)
        self._whitened = _divided(inputs, torch.linalg.cholesky(scatter))
        self._leverage = self._whitened.square().sum(1, keepdim=True)

    def __call__(
        self, text_logits: Tensor, rows: Tensor, labels: Tensor, opinion: Opinion | None = None
    ) -> OutcomeScores:
        """`rows` are the labelled images, and `labels` their outcomes."""
        named = F.pad(self._unbiased(text_logits), (0, 1))  # No name speaks for "none of these".
        guesses, weights, likeness = [named], [_NAME_TRUST], None
        if opinion:  # As it is, for more of the same images, and unbiased, for another kind.
            readings = opinion.logits.softmax(1), self._unbiased(opinion.logits)
            guesses += [opinion.as_outcomes(one, named.shape[1]) for one in readings]
            weights += [_EARLIER_TRUST] * len(readings)
            likeness = _EARLIER_LIKENESS * torch.lerp(*readings, 0.5)
        known = F.one_hot(labels, named.shape[1]).float()
        targets, process = (
            centred(known),
            _Process(self.geometry, rows, likeness) if len(rows) else None,
        )
        if process:
            weights = process.weights_of([*map(centred, guesses)], weights, targets)
        names = weights[0] * centred(named)
        earlier = sum(map(torch.mul, guesses[1:], weights[1:]), torch.zeros_like(named))
        prior = names + centred(earlier)
        if not process:
            return OutcomeScores(prior, named, prior[:0], 0.0, earlier)
        kept = _NAMES_KEPT * names + _EARLIER_KEPT * centred(earlier)
        final = process.posterior(prior, targets)
        for _ in range(_HEAD_ROUNDS):
            soft = _soft_labels(final).index_copy_(0, rows, known)
            mean = kept + _HEAD_WEIGHT * self._head(soft)
            final = process.posterior(mean, targets)
        return OutcomeScores(
            final, named, process.held_out(mean, targets), process.familiarity, earlier
        )

    def _unbiased(self, logits: Tensor) -> Tensor:
        """Probabilities without the lean that the whole pile shares, and agreed with neighbours."""
        own = (logits - _NAME_BIAS * logits.mean(0)).softmax(1)
        return (own + self.geometry.around((own + self.geometry.around(own)) / 2)) / 2

    def _head(self, soft: Tensor) -> Tensor:
        """Ridge regression on the whole pile, with each image's own soft label left out."""
        targets = soft - soft.mean(0)
        fitted = self._whitened @ (self._whitened.T @ targets)
        left_out = (fitted - self._leverage * targets) / (1 - self._leverage)
        # A linear fit to one-hot codes is too flat inside a class, which a softmax makes up for.
        return (left_out + centred((_HEAD_SHARPNESS * left_out).softmax(1))) / 2


class _Process:
    """A Gaussian process as ridge regression on the features Φ = K(·, anchors) · L⁻ᵀ."""

    def __init__(self, geometry: Geometry, rows: Tensor, likeness: Tensor | None = None):
        spaced = torch.linspace(0, len(rows) - 1, min(len(rows), _MOST_ANCHORS))
        anchors = rows[spaced.round().long()]
        self.rows, self.kernel = rows, kernel(geometry.points, geometry.points[anchors], _DECAY)
        nearest = (1 + self.kernel.amax(1).log() / _DECAY).index_fill_(0, rows, 0)
        self.familiarity = float(nearest.sum()) / max(1, len(nearest) - len(rows))
        # Outliers resemble one another in being outliers, so "none of these" carries over.
        self.kernel.addr_(geometry.strangeness, geometry.strangeness[anchors])
        if likeness is not None:  # So a few labels mend a whole class that had the wrong name.
            self.kernel.addmm_(likeness, likeness[anchors].T)
        identity = torch.eye(len(anchors))
        self.factor = torch.linalg.cholesky(self.kernel[anchors] + _JITTER * identity)
        self.features = _divided(self.kernel[rows], self.factor)
        self.ridge = torch.linalg.cholesky(self.features.T @ self.features + _NOISE * identity)

    def posterior(self, mean: Tensor, targets: Tensor) -> Tensor:
        weights = self._weights(targets - mean[self.rows])
        dual = torch.linalg.solve_triangular(self.factor.T, weights, upper=True)
        return mean + self.kernel @ dual

    def held_out(self, mean: Tensor, targets: Tensor) -> Tensor:
        leverage = _divided(self.features, self.ridge).square().sum(1, keepdim=True)
        return targets - self._unexplained(targets - mean[self.rows]) / (1 - leverage)

    def weights_of(self, means: list[Tensor], usual: list[float], targets: Tensor) -> list[float]:
        """The likeliest multiples of `means` to centre the process on. A useless one gets none.

        This is non-negative least squares with a prior at `usual`, by coordinate descent.
        """
        means, weights = [mean[self.rows] for mean in means], list(usual)
        scaled = [self._unexplained(mean) / _NOISE * mean.shape[1] for mean in means]
        for _, at in product(range(_SWEEPS), range(len(means))):
            others = sum(weights[one] * means[one] for one in range(len(means)) if one != at)
            agreement = (scaled[at] * (targets - others)).sum() + _TRUST_FIRMNESS * usual[at]
            precision = (scaled[at] * means[at]).sum() + _TRUST_FIRMNESS
            weights[at] = max(float(agreement / precision), 0.0)
        return weights

    def _weights(self, residuals: Tensor) -> Tensor:
        return torch.cholesky_solve(self.features.T @ residuals, self.ridge)

    def _unexplained(self, residuals: Tensor) -> Tensor:
        return residuals - self.features @ self._weights(residuals)


def kernel(points: Tensor, others: Tensor, decay: float) -> Tensor:
    return dots(points, others).sub_(1).mul_(decay).exp_()


def _soft_labels(scores: Tensor) -> Tensor:
    """Without the bias between the classes that a few chosen labels leave."""
    logits = _SHARPNESS * scores
    logits[:, :-1] += evening_bias(logits[:: math.ceil(len(logits) / _EVENING_IMAGES), :-1])
    return logits.softmax(1)


def _divided(rows: Tensor, factor: Tensor) -> Tensor:
    """rows · factor⁻ᵀ, for a lower triangular factor."""
    return torch.linalg.solve_triangular(factor.T, rows, upper=True, left=False)
