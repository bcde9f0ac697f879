"""What one feature set says about an image's class, given how many images each class has.

The model is x = g + u + e. The centre g is unknown, each class draws its offset u once, and each
image draws its noise e. The signal is the variance of u divided by that of e.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from lira_pl.adapters.algebra import ridge_solve, unit
from lira_pl.adapters.base import Fitted, learned
from lira_pl.adapters.lira_plus.census import Census
from lira_pl.matrices import dots

USUAL_SIGNAL = 0.2  # What is assumed until a class has two images.
_SIGNAL_PRIOR_IMAGES = 4  # The log estimate shrinks to that by 4 / (degrees of freedom + 4).
_SIGNAL_RANGE = 0.03, 20.0  # An estimate may be negative by chance, and copies make it infinite.
_VARIANCE_PRIOR_IMAGES = 3  # Each variance shrinks to the mean one by 3 / (N + 3).
_CENTRING_IMAGES = 8  # Neither one large class nor a class's only image should set the centre.
# The ridge on the within-class scatter is (0.25 + 0.6·N / D) / √sets. With as many images as
# dimensions the smallest eigenvalues are far too small, and the errors of several sets cancel.
_RIDGE, _RIDGE_GROWTH = 0.25, 0.6
_OVERLAP = 0.3  # The weight of the class means in the covariance, which discounts what they share.
_LEAST_SPREAD = 1e-3  # Classes with the same images have none.
_CLOSEST = 1.0  # The squared distance of a copy, where that of another image is about D.


@dataclass(eq=False)
class ImageEvidence(Fitted):
    """Linear discriminant analysis, with the posterior mean of each class in place of its mean."""

    mean: Tensor = learned()
    deviation: Tensor = learned()
    signal: float = learned()
    trust: Tensor = learned()  # C: the shrinkage factor n·signal / (n·signal + 1).
    weights: Tensor = learned()
    bias: Tensor = learned()
    # Only a fit that is asked to locate the classes has these:
    centres: Tensor = learned()  # C × D: the class means, standardised but not normalised.
    nearness: Tensor = learned()  # C: n / (n + 1), since the mean of n images has noise too.

    def fit(self, views: Tensor, census: Census, sets: int = 1, locate: bool = False) -> None:
        """`views` is N × views × D. An image's views together count as one image."""
        x = self._standardise(unit(views), census)
        if locate:
            self.centres = census.class_means(x[:, 0])
            self.nearness = census.counts / (census.counts + 1)
        x = unit(x)
        view_means = census.class_means(x.flatten(1)).unflatten(1, x.shape[1:])
        means = view_means.mean(1)
        self.signal = _signal(x[:, 0], view_means[:, 0], census)
        self.trust = census.counts * self.signal / (census.counts * self.signal + 1)
        centre = self.trust @ means / self.trust.sum().clamp(min=1e-6)
        offsets = (means - centre) * census.seen[:, None]

        residuals = x.sub_(means[census.labels, None])
        residuals *= (census.weights / views.shape[1]).sqrt()[:, None, None]
        ridge = (_RIDGE + _RIDGE_GROWTH * census.images / views.shape[2]) / sets**0.5
        directions = ridge_solve(residuals.flatten(0, 1), offsets, ridge)
        products = dots(directions, offsets)
        noise = (_spread(products, census) + _LEAST_SPREAD) / (self.signal + _rarity(census))

        directions = directions * self.trust[:, None] / noise
        products = products * self.trust[:, None] * self.trust / noise
        overlap = products * _OVERLAP / self.signal
        overlap.diagonal().add_(1)
        discount = torch.linalg.inv(overlap)
        self.weights = dots(discount, directions.T)
        self.bias = -self.weights @ centre - (discount * products.T).sum(1) / 2

    def standardised(self, features: Tensor) -> Tensor:
        return unit(features).sub_(self.mean).div_(self.deviation)

    def forward(self, points: Tensor) -> Tensor:
        """Q × D standardised points to Q × C log likelihoods, up to a factor."""
        return dots(unit(points), self.weights) + self.bias

    def distances(self, points: Tensor) -> Tensor:
        """Q: the log squared distance from each standardised point to its nearest class."""
        squares = self.centres.square().sum(1) - 2 * dots(points, self.centres)
        squares = squares + torch.linalg.vector_norm(points, dim=1, keepdim=True).square()
        return (squares * self.nearness).amin(1).clamp(min=_CLOSEST).log()

    def _standardise(self, views: Tensor, census: Census) -> Tensor:
        """Find the mean and the deviation, and standardise the normalised views in place."""
        shares = census.weights * (census.shares(_CENTRING_IMAGES) / census.counts)[census.labels]
        shares = shares.repeat_interleave(views.shape[1]) / views.shape[1]
        self.mean = shares @ views.flatten(0, 1)
        variance = shares @ views.sub_(self.mean).square().flatten(0, 1)
        prior = _VARIANCE_PRIOR_IMAGES / (census.images + _VARIANCE_PRIOR_IMAGES)
        self.deviation = (variance.lerp(variance.mean(), prior) + 1e-10).sqrt()
        return views.div_(self.deviation)


def _signal(x: Tensor, means: Tensor, census: Census) -> float:
    """A one-way analysis of variance of x and its class means, shrunk in its logarithm."""
    freedom = census.images - census.seen_classes
    if not freedom or census.seen_classes < 2:
        return USUAL_SIGNAL
    squares = census.weights @ torch.linalg.vector_norm(x, dim=1).square()
    within = float(squares - census.counts @ means.square().sum(1)) / freedom
    between = float(means[census.seen].var(0).sum())
    lowest, highest = _SIGNAL_RANGE
    measured = min(max(between / max(within, 1e-6) - _rarity(census), lowest), highest)
    # Classes differ in their noise, so a few large classes cannot speak for many single images.
    repeated = int((census.counts > 1).sum()) / census.seen_classes
    belief = repeated * freedom / (freedom + _SIGNAL_PRIOR_IMAGES)
    return USUAL_SIGNAL * (measured / USUAL_SIGNAL) ** belief


def _rarity(census: Census) -> float:
    """The share of the noise's variance that is left in a class's mean, on average."""
    return float((1 / census.counts[census.seen]).sum()) / max(census.seen_classes, 1)


def _spread(products: Tensor, census: Census) -> Tensor:
    """The variance among the class means, from their products with one another."""
    classes = max(census.seen_classes, 2)
    return (products.trace() - products.sum() / classes) / (classes - 1)
