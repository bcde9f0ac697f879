"""Conformal prediction sets (Vovk et al., 2005), as pure float64 functions.

A score says how badly a class fits an image. A set holds each class whose score is within a
threshold, which comes from the scores of labelled images that the method was not fitted on.
"""

import math

import torch
from torch import Tensor

_ROUNDING = 1e-9  # 0.9 × 10 must count as 9.
_CERTAINTY = 0.7  # The share of validation samples whose sets cover enough.
_QUANTILES = 200  # Of the expected scores. They count as at most so many images.


def lac(logits: Tensor) -> Tensor:
    """1 − p, which gives the smallest sets (Sadinle et al., 2019)."""
    return 1 - logits.double().softmax(1)


def aps(logits: Tensor, draws: Tensor) -> Tensor:
    """The probability of the likelier classes, plus u·p (Romano et al., 2020), for a u an image."""
    ranked, order = logits.double().softmax(1).sort(dim=1, descending=True, stable=True)
    scores = ranked.cumsum(1) - (1 - draws.to(ranked)[:, None]) * ranked
    return scores.scatter(1, order, scores)


def of_labels(scores: Tensor, labels: Tensor) -> Tensor:
    return scores.gather(1, labels[:, None])[:, 0]


def fewest_labels(coverage: float) -> int:
    """With fewer than this, only the set of all the classes is sure to cover."""
    return math.ceil(coverage / (1 - coverage) - _ROUNDING)


def rank(images: int, coverage: float) -> int:
    return math.ceil((images + 1) * coverage - _ROUNDING)


def split_threshold(scores: Tensor, coverage: float) -> float:
    """The ⌈(n + 1)·coverage⌉-th smallest of n true classes' scores, or else infinity."""
    place = max(rank(len(scores), coverage), 1)
    return float(scores.kthvalue(place).values) if place <= len(scores) else math.inf


def with_margin(images: int, coverage: float) -> float:
    """A higher coverage to aim at, since the plain rank falls short for half of all samples.

    The k-th of n scores covers enough with probability P(Binomial(n, coverage) < k) (Vovk, 2012).
    The margin stops at the largest score, so it never makes a threshold infinite.
    """
    binomial = torch.distributions.Binomial(images, torch.tensor(coverage, dtype=torch.float64))
    below = binomial.log_prob(torch.arange(images, dtype=torch.float64)).exp().cumsum(0)
    return max(coverage, min(int((below < _CERTAINTY).sum()) + 1, images) / (images + 1))


def expected_scores(scores: Tensor, chances: Tensor, labels: Tensor) -> Tensor:
    """Even quantiles of the true class's score, if the n × C `chances` are right.

    The labels only make every class count alike.
    """
    weights = chances.double() / labels.bincount()[labels, None]
    levels = (torch.arange(_QUANTILES).to(weights) + 0.5) / _QUANTILES
    return _quantiles(scores.flatten(), weights.flatten(), levels)


def support_thresholds(
    scores: Tensor, labels: Tensor, classes: int, coverage: float, expected: Tensor
) -> Tensor:
    """One for each class. They cover images in the labels' shares, and in equal shares too.

    A support set's shares need not be those of the images to come. For equal shares, each image
    weighs 1/(its class's count), and so does the new one (Podkopaev and Ramdas, 2021). A class with
    no score has an infinite weight, so it is in every set.
    """
    weights = 1 / labels.bincount(minlength=classes).double()
    ranked, order = scores.double().sort()
    wanted = coverage * (weights[labels].sum() + weights) - _ROUNDING
    places = torch.searchsorted(weights[labels[order]].cumsum(0), wanted)
    balanced = torch.cat([ranked, ranked.new_tensor([math.inf])])[places]
    if (plain := split_threshold(scores, coverage)) == math.inf:
        return balanced.fill_(plain)
    shares = torch.ones_like(ranked), weights[labels]
    return balanced.clamp(min=max(plain, *(_safer(scores, s, expected, coverage) for s in shares)))


def _safer(scores: Tensor, weights: Tensor, expected: Tensor, coverage: float) -> float:
    """A threshold that few support sets fall short with, where the plain one fails half of them.

    It aims one standard error higher, but at most at half the misses. A few scores say little of
    their tail, so the `expected` ones are a prior that counts as much as they do.
    """
    images = float(weights.sum() ** 2 / weights.square().sum())  # The effective sample size.
    aim = coverage + min(math.sqrt(coverage * (1 - coverage) / images), (1 - coverage) / 2)
    prior = weights.new_full([len(expected)], min(images / _QUANTILES, 1))
    pooled = torch.cat([weights * images / weights.sum(), prior])
    return float(_quantiles(torch.cat([scores, expected]), pooled, weights.new_tensor([aim])))


def _quantiles(values: Tensor, weights: Tensor, levels: Tensor) -> Tensor:
    ranked, order = values.sort()
    below = weights[order].cumsum(0)
    return ranked[torch.searchsorted(below, levels * below[-1] - _ROUNDING)]
