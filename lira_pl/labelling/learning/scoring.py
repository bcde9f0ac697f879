"""Each image's score for each outcome, from the names, the labels and the rest of the pile.

The outcomes are the classes, and then "none of these". A Gaussian process regresses their one-hot
codes around a prior mean. That mean is first the zero-shot guess. Then a linear head learns the
process's own guesses over the whole pile, and becomes part of the mean, so that the boundaries
move into the gaps between the pile's clusters.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from lira_pl.adapters.algebra import centred
from lira_pl.adapters.lira_plus.pile.shares import evening_bias
from lira_pl.labelling.learning.geometry import Geometry
from lira_pl.matrices import dots

# These were chosen for the fewest labels on the design domains of docs/labelling.md, where nearby
# values do about as well.
_DECAY = 1.5  # The kernel is exp(decay · (cosine − 1)).
_NOISE = 0.15  # The variance of a label, where the process's own is 1.
_NAME_BIAS = 0.7  # The share of a name's mean logit over the pile that is taken to be its bias.
_NAME_TRUST, _NAME_TRUST_FIRMNESS = 0.3, 30.0  # The prior on the zero-shot guess's weight.
_HEAD_COMPONENTS, _HEAD_RIDGE, _HEAD_WEIGHT, _HEAD_ROUNDS = 128, 0.6, 0.9, 2
_NAMES_KEPT = 0.4  # Of the zero-shot guess's weight, once the head is there.
_SHARPNESS, _HEAD_SHARPNESS = 15.0, 6.0  # Turn the process's and the head's scores into logits.

_MOST_ANCHORS = 1000  # The process is exact up to this many labels, and Nyström's beyond.
_EVENING_IMAGES = 4000  # Enough to see the classes' shares.
_JITTER = 1e-3  # Keeps the kernel matrix of near-copies invertible in float32.


class Scores(NamedTuple):
    final: Tensor  # images × outcomes
    named: Tensor  # The zero-shot probabilities.
    held_out: Tensor  # For each labelled image, `final` as if it had no label.
    familiarity: float  # The mean cosine of the other images to their nearest labelled one.


class Scorer:
    def __init__(self, geometry: Geometry):
        self.geometry = geometry
        inputs = geometry.components[:, :_HEAD_COMPONENTS]
        inputs = inputs - inputs.mean(0)
        scatter = inputs.T @ inputs
        scatter.diagonal().add_(_HEAD_RIDGE * scatter.diagonal().mean() + _JITTER)
        self._whitened = _divided(inputs, torch.linalg.cholesky(scatter))
        self._leverage = self._whitened.square().sum(1, keepdim=True)

    def __call__(self, text_logits: Tensor, rows: Tensor, labels: Tensor) -> Scores:
        """`rows` are the labelled images, and `labels` their outcomes."""
        named = self._zero_shot(text_logits)
        names = centred(named)
        if not len(rows):
            scores = _NAME_TRUST * names
            return Scores(scores, named, scores[:0], 0.0)
        process = _Process(self.geometry, rows)
        known = F.one_hot(labels, names.shape[1]).float()
        targets = centred(known)
        names = process.weight_of(names, targets) * names
        final = process.posterior(names, targets)
        for _ in range(_HEAD_ROUNDS):
            soft = _soft_labels(final).index_copy_(0, rows, known)
            mean = _NAMES_KEPT * names + _HEAD_WEIGHT * self._head(soft)
            final = process.posterior(mean, targets)
        return Scores(final, named, process.held_out(mean, targets), process.familiarity)

    def _zero_shot(self, logits: Tensor) -> Tensor:
        own = (logits - _NAME_BIAS * logits.mean(0)).softmax(1)
        agreed = (own + self.geometry.around((own + self.geometry.around(own)) / 2)) / 2
        return F.pad(agreed, (0, 1))  # No name speaks for "none of these".

    def _head(self, soft: Tensor) -> Tensor:
        """Ridge regression on the whole pile, with each image's own soft label left out."""
        targets = soft - soft.mean(0)
        fitted = self._whitened @ (self._whitened.T @ targets)
        left_out = (fitted - self._leverage * targets) / (1 - self._leverage)
        # A linear fit to one-hot codes is too flat inside a class, which a softmax makes up for.
        return (left_out + centred((_HEAD_SHARPNESS * left_out).softmax(1))) / 2


class _Process:
    """A Gaussian process as ridge regression on the features Φ = K(·, anchors) · L⁻ᵀ."""

    def __init__(self, geometry: Geometry, rows: Tensor):
        spaced = torch.linspace(0, len(rows) - 1, min(len(rows), _MOST_ANCHORS))
        anchors = rows[spaced.round().long()]
        self.rows, self.kernel = rows, kernel(geometry.points, geometry.points[anchors], _DECAY)
        nearest = (1 + self.kernel.amax(1).log() / _DECAY).index_fill_(0, rows, 0)
        self.familiarity = float(nearest.sum()) / max(1, len(nearest) - len(rows))
        # Outliers resemble one another in being outliers, so "none of these" carries over.
        self.kernel.addr_(geometry.strangeness, geometry.strangeness[anchors])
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

    def weight_of(self, mean: Tensor, targets: Tensor) -> Tensor:
        """The likeliest multiple of `mean` to centre the process on. Useless names get none."""
        scaled = self._unexplained(mean[self.rows]) / _NOISE * mean.shape[1]
        agreement = (scaled * targets).sum() + _NAME_TRUST_FIRMNESS * _NAME_TRUST
        return (agreement / ((scaled * mean[self.rows]).sum() + _NAME_TRUST_FIRMNESS)).clamp(min=0)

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
