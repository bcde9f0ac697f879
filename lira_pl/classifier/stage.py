"""The first stage: a head on the cheapest encoder, which answers for the easy images of a pile.

It is kernel ridge regression to the full classifier's centred log probabilities and its novelty.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from lira_pl.adapters.algebra import centred, equalising_scale, unit
from lira_pl.adapters.base import Fitted, learned
from lira_pl.adapters.task import Features, side_by_side
from lira_pl.matrices import dots

# These were chosen on the design domains of docs/calibration.md, where nearby values do as well.
_RIDGE = 0.03  # For the kernel exp(cosine − 1).
_FLOOR = 0.05  # Shared among the classes. Differences far below it are not worth fitting.
_SHRINKAGE = 0.1  # Each dimension's variance becomes 0.9·its own + 0.1·its set's mean.
_ORDINARY = 0.97  # The share of the pile's known images that are not strange when held out.

# Trust fades over these spans of the lead and of the strangeness, so that no rounding of a feature
# can make an answer jump.
_LEAD_SPAN, _STRANGENESS_SPAN = 0.25, 0.03
_SAME_IMAGE = 0.02  # A squared distance, far more than another precision moves a point.
_TINY, _NEVER = 1e-4, 1e4  # Finite, since not every runtime keeps an infinity.


class Draft(NamedTuple):
    """What the stage makes of Q images."""

    logits: Tensor  # Q × C
    novelty: Tensor  # Its estimate of the full classifier's.
    strangeness: Tensor  # At least the novelty. It is also above 0 far from the pile's images.
    trust: Tensor  # The weight of the draft in the answer.

    @property
    def is_sent_on(self) -> Tensor:
        return self.trust < 1

    def completed(self, logits: Tensor, novelty: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """The answer, from the full classifier's scores. Those of a settled image do not count."""
        own, full = self.trust, 1 - self.trust
        logits = own[:, None] * self.logits + full[:, None] * logits.clamp(min=-_NEVER)
        return logits, None if novelty is None else own * self.novelty + full * novelty


@dataclass(eq=False)
class FirstStage(Fitted):
    """It works in a space where the pile has no mean and a total variance of 1."""

    sets: list[str] = learned()
    centre: Tensor = learned()  # D, the width of all the sets together.
    scale: Tensor = learned()  # D
    anchors: Tensor = learned()  # A × D: images of the pile, as unit vectors,
    lengths: Tensor = learned()  # and their lengths.
    reach: Tensor = learned()  # A: the squared distance within which each vouches for an image.
    coefficients: Tensor = learned()  # (C + 1) × A
    mean: Tensor = learned()  # C + 1
    exceptions: Tensor = learned()  # E × D: images of the pile that it would answer differently.
    margin: float = learned()  # It settles an image whose likeliest class leads by this much.
    sharpness: float = learned()  # Calibrates its logits.
    # The shares of the pile's images, when each is held out, that
    sent_on: float = learned()  # need the other encoders,
    changed: float = learned()  # and that get another class than the full classifier gives.

    def fit(self, images: Features, logits: Tensor, novelty: Tensor, groups: Tensor) -> Draft:
        """Return each image's draft by a stage that never saw its group. All is on the CPU.

        `groups` are numbered from 0. The margin and the sharpness are left for the caller to set.
        """
        self.sets, self.margin, self.sharpness = list(images), 0.0, 1.0
        self._fit_space(images)
        points = self.points(images)
        self.anchors, self.lengths, self.exceptions = unit(points), _lengths(points), points[:0]
        cosines = dots(self.anchors, self.anchors)

        # A novelty grows as the log squared distance does, which a kernel could not extrapolate.
        floored = centred((logits.softmax(1) + _FLOOR / logits.shape[1]).log())
        targets = torch.cat([floored, (novelty - 2 * self.lengths.log())[:, None]], 1)
        self.mean = targets.mean(0)
        weights, residuals = _regression(_kernel(cosines), targets - self.mean, groups)
        self.coefficients = weights.T.contiguous()

        squares = self._squares(cosines, self.lengths)
        self._fit_reach(squares.masked_fill_(groups[:, None] == groups, _NEVER), novelty <= 0)
        return self._draft(targets - residuals, self.lengths, squares)

    def forward(self, images: Features) -> Draft:
        points = self.points(images)
        cosines, lengths = dots(unit(points), self.anchors), _lengths(points)
        fitted = dots(_kernel(cosines), self.coefficients) + self.mean
        draft = self._draft(fitted, lengths, self._squares(cosines, lengths))
        if not self.exceptions.shape[0]:
            return draft
        nearest = (self.exceptions.square().sum(1) - 2 * dots(points, self.exceptions)).amin(1)
        is_another = ((nearest + lengths.square()) / _SAME_IMAGE - 1).clamp(0, 1)
        return draft._replace(trust=draft.trust * is_another)

    def points(self, images: Features) -> Tensor:
        return (side_by_side(images, self.sets) - self.centre) * self.scale

    def trust(self, leads: Tensor, strangeness: Tensor) -> Tensor:
        sure = 1 + (leads - self.margin) / _LEAD_SPAN
        return torch.minimum(sure, -strangeness / _STRANGENESS_SPAN).clamp(0, 1)

    def _draft(self, fitted: Tensor, lengths: Tensor, squares: Tensor) -> Draft:
        logits, novelty = fitted[:, :-1], fitted[:, -1] + 2 * lengths.log()
        remoteness = (squares / self.reach).amin(1).log() - _STRANGENESS_SPAN
        strangeness = torch.maximum(novelty, remoteness)
        trust = self.trust(lead(logits), strangeness)
        return Draft(self.sharpness * logits, novelty, strangeness, trust)

    def _squares(self, cosines: Tensor, lengths: Tensor) -> Tensor:
        """Q × A squared distances, by the law of cosines."""
        products = cosines * lengths[:, None] * self.lengths
        return (lengths[:, None].square() + self.lengths.square() - 2 * products).clamp(min=_TINY)

    def _fit_space(self, images: Features) -> None:
        variance, self.centre = torch.var_mean(side_by_side(images, self.sets), 0)
        widths = [images[name].shape[1] for name in self.sets]
        self.scale = equalising_scale(variance, widths, _SHRINKAGE)

    def _fit_reach(self, squares: Tensor, is_known: Tensor) -> None:
        """An anchor reaches further where the pile is sparse. An unknown one vouches for none."""
        reach = squares.amin(1).sqrt().where(is_known, _TINY / _NEVER)
        self.reach = reach * (squares[is_known] / reach).amin(1).quantile(_ORDINARY)


def lead(logits: Tensor) -> Tensor:
    """How far each row's likeliest class is ahead of the next."""
    best = logits.topk(2).values
    return best[:, 0] - best[:, 1]


def _lengths(points: Tensor) -> Tensor:
    return (points.square().sum(1) + _TINY).sqrt()


def _kernel(cosines: Tensor) -> Tensor:
    return (cosines - 1).exp()


def _regression(gram: Tensor, targets: Tensor, groups: Tensor) -> tuple[Tensor, Tensor]:
    """The weights α = K⁻¹·y, and the residuals (K⁻¹)_gg⁻¹·α_g of leaving each group g out."""
    gram.diagonal().add_(_RIDGE)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram))
    weights = inverse @ targets
    residuals = weights / inverse.diagonal()[:, None]
    for rows in groups.argsort(stable=True).split(groups.bincount().tolist()):
        if len(rows) > 1:
            residuals[rows] = torch.linalg.solve(inverse[rows[:, None], rows], weights[rows])
    return weights, residuals
