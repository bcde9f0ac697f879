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
_SHORTEST = 1e-12  # As in torch's `normalize`.


@dataclass(eq=False)
class ImageEvidence(Fitted):
    """Linear discriminant analysis, with the posterior mean of each class in place of its mean."""

    mean: Tensor = learned()
    deviation: Tensor = learned()
    signal: float = learned()
    trust: Tensor = learned()  # C: the shrinkage factor n·signal / (n·signal + 1).
    weights: Tensor = learned()
    bias: Tensor = learned()

    def fit(self, views: Tensor, census: Census, sets: int = 1) -> None:
        """`views` is N × views × D. An image's views together count as one image."""
        x = self._standardise(unit(views), census)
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
        return (unit(features) - self.mean) / self.deviation

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Q × C log likelihoods, up to a factor, and each query's log squared length."""
        points = self.standardised(features)
        lengths = torch.linalg.vector_norm(points, dim=1, keepdim=True).clamp(min=_SHORTEST)
        return dots(points / lengths, self.weights) + self.bias, 2 * lengths[:, 0].log()

    def left_out(self, support: Tensor, census: Census, rows: slice) -> Tensor:
        """The log squared lengths of these support images, had each been left out with its copies.

        Without an image of share w and offset d, the mean moves away by d·w / (1 − w), and the
        variance v becomes (v − d²·w / (1 − w)) / (1 − w).
        """
        shares = _image_shares(census)[rows, None]
        squares, prior = (unit(support[rows]) - self.mean).square(), _variance_prior(census)
        variance = self.deviation.square()
        others = (variance - squares * ((1 - prior) * shares / (1 - shares))) / (1 - shares)
        lengths = (squares / others.clamp(min=prior * variance.mean())).sum(1)
        return (lengths / (1 - shares[:, 0]).square()).clamp(min=_SHORTEST**2).log()

    def _standardise(self, views: Tensor, census: Census) -> Tensor:
        """Find the mean and the deviation, and embed the normalised views in place."""
        shares = census.weights * _image_shares(census)
        shares = shares.repeat_interleave(views.shape[1]) / views.shape[1]
        self.mean = shares @ views.flatten(0, 1)
        variance = shares @ views.sub_(self.mean).square().flatten(0, 1)
        self.deviation = (variance.lerp(variance.mean(), _variance_prior(census)) + 1e-10).sqrt()
        return unit(views.div_(self.deviation))


def _image_shares(census: Census) -> Tensor:
    """N: the share in the centre of each image, together with its near-copies."""
    return (census.shares(_CENTRING_IMAGES) / census.counts)[census.labels]


def _variance_prior(census: Census) -> float:
    return _VARIANCE_PRIOR_IMAGES / (census.images + _VARIANCE_PRIOR_IMAGES)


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
