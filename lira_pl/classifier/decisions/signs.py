"""The signs that an image is not of a class: distance, direction and match to the name."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lira_pl.adapters.algebra import equalising_scale, unit
from lira_pl.adapters.base import Fitted, learned
from lira_pl.adapters.task import Features, Task, side_by_side
from lira_pl.matrices import dots

_VARIANCE_PRIOR = 4  # In images: the weight of a set's mean variance in each dimension's own,
_SPREAD_PRIOR = 6  # that of all classes' spread in each class's own,
_MATCH_PRIOR = 4  # and that of all classes' match to their names in each class's own.
_LEAST_MATCH_VARIANCE = 2.0  # In squared logits. A few images can match alike by chance.
_CLEAR_LEAD = 4  # In deviations. Names are fully trusted when the true one leads by this much.
_TINY = 1e-4  # Of the support set's variance. Rounding blurs a squared distance below this.

# Against the log distance. They were chosen to separate unseen classes on training images.
_DIRECTION_WEIGHT, _NAME_WEIGHT = 2.2, 0.45


@dataclass(eq=False)
class Signs(Fitted):
    """It works in a space where the support set has no mean and a total variance of 1."""

    sets: list[str] = learned()
    centre: Tensor = learned()  # D, the width of all the sets together.
    scale: Tensor = learned()  # D
    means: Tensor = learned()  # C × D
    lengths: Tensor = learned()  # C: the squared length that each would have from one image.
    looseness: Tensor = learned()  # C: the log of each class's spread, over the usual one.
    names: Tensor = learned()  # C × the text's width, in deviations of an image's match.
    usual_match: Tensor = learned()  # C
    name_trust: float = learned()  # From 0 to 1.
    direction_trust: float = learned()

    def fit(self, task: Task, sets: list[str]) -> None:
        self.sets = sets
        self._fit_space(task)
        x, counts = self.points(task.as_queries), task.counts.clamp(min=1)
        self.means = task.class_means(x)

        scatter = counts * task.class_means((x - self.means[task.labels]).square().sum(1))
        usual = scatter.sum() / (counts - 1).sum().clamp(min=1) + _TINY
        spread = (scatter + _SPREAD_PRIOR * usual) / (counts - 1 + _SPREAD_PRIOR)
        self.looseness = (spread / usual).log()
        # The mean of few images is noisy, and so far from everything. Give all means equal noise.
        self.lengths = self.means.square().sum(1) + spread * (1 - 1 / counts) + _TINY
        # Around the centre of two classes, every direction points to one of them.
        present = int(task.counts.count_nonzero())
        self.direction_trust = (present - 1) / (present + 1)
        self._fit_names(task)

    def points(self, images: Features) -> Tensor:
        return side_by_side(images, self.sets).sub_(self.centre).mul_(self.scale)

    def matches(self, images: Features) -> Tensor:
        """Q × C: how much better each name fits than it fits its own images, in deviations."""
        return dots(unit(images["original"]), self.names).sub_(self.usual_match)

    def forward(self, points: Tensor, matches: Tensor) -> tuple[Tensor, Tensor]:
        """Each is Q × C: the log squared distance, and the other signs' sum on the same scale.

        The steps are in place, since fresh memory for each would cost as much as a product.
        """
        squared, products = points.square().sum(1, keepdim=True) + _TINY, dots(points, self.means)
        distance = (squared + self.lengths).add_(products, alpha=-2).clamp_(min=_TINY).log_()
        weight = -_DIRECTION_WEIGHT * self.direction_trust
        direction = products.mul_(squared.rsqrt()).mul_(weight * self.lengths.rsqrt())
        others = direction.add_(matches, alpha=-_NAME_WEIGHT * self.name_trust).sub_(self.looseness)
        return distance, others

    def _fit_space(self, task: Task) -> None:
        """Every class counts alike, and so does every feature set."""
        rows = side_by_side(task.as_queries, self.sets)
        present, means = task.counts > 0, task.class_means(rows)
        within = task.class_means((rows - means[task.labels]).square_())[present].mean(0)
        # This sum's expectation does not depend on the counts, so a fold has the same scale.
        between, self.centre = torch.var_mean(means[present], 0, correction=int(present.sum() > 1))
        variance = between + within
        effective_images = float(present.sum() ** 2 / (1 / task.counts[present]).sum())
        widths = [task.support[name].shape[2] for name in self.sets]
        shrinkage = _VARIANCE_PRIOR / (_VARIANCE_PRIOR + effective_images - 1)
        self.scale = equalising_scale(variance, widths, shrinkage)

    def _fit_names(self, task: Task) -> None:
        text = task.logit_scale * unit(task.prototypes)
        logits = dots(unit(task.as_queries["original"]), text)
        own = logits.gather(1, task.labels[:, None])[:, 0]
        deviation = (own.var(correction=0) + _LEAST_MATCH_VARIANCE).sqrt()
        lead = (own - logits.mean(1)).mean() * task.classes / max(task.classes - 1, 1)
        self.name_trust = float((lead / deviation / _CLEAR_LEAD).clamp(0, 1))
        usual = own.mean().lerp(task.class_means(own), task.counts / (task.counts + _MATCH_PRIOR))
        self.names, self.usual_match = text / deviation, usual / deviation
