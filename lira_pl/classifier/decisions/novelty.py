"""How unlike every class an image is. It works beside any adapter. See docs/measurements.md."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from lira_pl.adapters.base import Fitted, learned, part
from lira_pl.adapters.task import Features, Task, in_batches, take
from lira_pl.classifier.decisions.first_novelty import NoveltyV1
from lira_pl.classifier.decisions.signs import Signs
from lira_pl.matrices import dots

_FOLDS = 4  # Each keeps three quarters of the images, so its scores are like the final ones.
_ENOUGH_HELD_OUT = 4096  # Scores. Further folds would hardly move a limit.
_KEPT = 0.96  # The share of known images that a limit aims to keep.
_USUAL_DEVIATION, _DEVIATION_PRIOR = 0.35, 4  # Of known images' scores, and its weight in images.
_FEWEST_HELD_OUT = 4  # Fewer scores say nothing of their spread.
# A lenient limit lies past the usual log squared distance to another class, by the first margin
# plus the second over the number of classes, since few classes show little of a domain.
_REMOTE, _REMOTE_WITH_FEW = 0.28, 1.5
_MOST_WITHOUT_IMAGES = 0.02  # The share of classes whose images a strict limit may put at risk.
_POOR_MATCH, _NEARLY_BEST = -2.0, 0.5  # In deviations, for a class that has only its name.
_PER_DEVIATION = 0.2  # Puts those on the scale of the other scores.
_CLOSEST = 0.01  # Of the support set's variance: a rejected image's squared distance to itself.
_LOWEST = -10.0  # The score of every image, when nothing can be ruled out.
_NEVER = 1e4  # A finite stand-in for infinity, which not every runtime keeps.


@dataclass(eq=False)
class Novelty(Fitted):
    """An image is unknown when it is past the limit of every class, which makes its score positive.

    A class with images to hold out has a strict limit on all the signs. A class with one image
    rules out only what is more remote than the other classes are. A class with none has its name.
    """

    signs: Signs = part(Signs)
    strict: Tensor = learned()  # C: 1 where all the signs count, and 0 where only distance does.
    limits: Tensor = learned()  # C
    unseen: Tensor = learned()  # The classes that have no image,
    absent: Tensor = learned()  # and for each class, 0 or a distance that no image has.
    # Only a version 2 file from a labelling has these: R × D points that belong to no class.
    rejected: Tensor = learned()
    rejected_limit: float = learned()

    threshold = 0.0

    @property
    def feature_sets(self) -> tuple[str, ...]:
        return tuple(self.signs.sets)

    def fit(self, task: Task) -> Tensor:
        """Return the novelties of any images that were held out. The task needs one image."""
        task = _one_of_each_group(task)
        # An encoder adapter has seen the support images, and would make new ones look strange.
        sets = [name for name in task.support if name != "adapted"]
        self.signs.fit(task, sets)
        self.unseen, self.absent = (task.counts == 0).nonzero()[:, 0], _NEVER * (task.counts == 0)
        self.rejected, self.rejected_limit = self.signs.means[:0].clone(), 0.0

        scores = self._held_out(task)
        can_be_strict = len(self.unseen) <= _MOST_WITHOUT_IMAGES * task.classes
        strict = (task.counts > 1) & can_be_strict & (len(scores) >= _FEWEST_HELD_OUT)
        self.strict = strict.float()
        self.limits = torch.full_like(self.strict, self._remote_limit(task))
        if strict.any():
            self.limits[strict] = _upper_bound(scores)
        return scores - self.limits[strict][0] if strict.any() else scores[:0]

    def score(self, queries: Features) -> Tensor:
        """Q × D features by set to Q scores. Larger is stranger, and above 0 is unknown."""
        points, matches = self.signs.points(queries), self.signs.matches(queries)
        distance, others = self.signs(points, matches)
        score = others.mul_(self.strict).add_(distance).add_(self.absent - self.limits).amin(1)
        if self.unseen.shape[0]:
            # The name must fit nearly as well as names usually do, and as any other name does.
            wanted = (matches.amax(1) - _NEARLY_BEST).clamp(min=_POOR_MATCH)
            score = torch.minimum(
                score, _PER_DEVIATION * (wanted - matches[:, self.unseen].amax(1))
            )
        if self.rejected.shape[0]:
            leaning = _leaning(points, distance + self.absent, self.rejected)
            score = torch.maximum(score, leaning - self.rejected_limit)
        return score.clamp(min=_LOWEST)

    def _held_out(self, task: Task) -> Tensor:
        """The strict score of each image that a fold holds out."""
        scores = [task.text.new_zeros(0)]
        for smaller, rows in task.folds(_FOLDS):
            signs = Signs()
            signs.fit(smaller, self.signs.sets)
            for batch in in_batches(take(task.as_queries, rows)):
                distance, others = signs(signs.points(batch), signs.matches(batch))
                scores.append((distance + others + _NEVER * (task.counts < 2)).amin(1))
            if sum(map(len, scores)) >= _ENOUGH_HELD_OUT:
                break
        return torch.cat(scores)

    def _remote_limit(self, task: Task) -> float:
        """Well past the distance at which a support image finds its nearest other class."""
        if (present := int(task.counts.count_nonzero())) < 2:
            return _NEVER
        nearest = []
        for batch in in_batches({**task.as_queries, "labels": task.labels[:, None]}):
            distance, _ = self.signs(self.signs.points(batch), self.signs.matches(batch))
            nearest.append((distance + self.absent).scatter(1, batch["labels"], _NEVER).amin(1))
        usual = float(task.class_means(torch.cat(nearest)).sum()) / present
        return usual + _REMOTE + _REMOTE_WITH_FEW / present


def stored_novelty(state: Mapping[str, Any]) -> Novelty | NoveltyV1:
    """The score whose `state()` a classifier's file holds, of whichever version."""
    novelty = NoveltyV1() if "folds" in state else Novelty()
    novelty.load_state(state)
    return novelty


def _one_of_each_group(task: Task) -> Task:
    """Near-copies are one image's worth of evidence."""
    if task.groups is None:
        return task
    pairs = zip(task.groups.tolist(), task.labels.tolist(), strict=True)
    first: dict[tuple[int, int], int] = {}
    for row, pair in enumerate(pairs):
        first.setdefault(pair, row)
    return task.subset(task.labels.new_tensor(list(first.values())))


def _leaning(points: Tensor, distance: Tensor, rejected: Tensor) -> Tensor:
    """Positive for a point that is nearer to a rejected image than to any class."""
    nearest = (rejected.square().sum(1) - 2 * dots(points, rejected)).amin(1)
    return distance.amin(1) - (nearest + points.square().sum(1)).clamp(min=_CLOSEST).log()


def _upper_bound(scores: Tensor) -> float:
    """What a further score stays under, with the chance `_KEPT`."""
    from scipy.special import stdtrit  # Predicting does not need it.

    n = len(scores)
    quantile = scores.sort().values[min(n, math.ceil(_KEPT * (n + 1))) - 1]
    # A few scores say little of their tail, so Student's prediction bound backs the quantile.
    # A class's images are scored against each other, so k of them are worth about k / 2 scores.
    worth = n / 2
    freedom = worth - 1 + _DEVIATION_PRIOR
    variance = ((worth - 1) * scores.var() + _DEVIATION_PRIOR * _USUAL_DEVIATION**2) / freedom
    bound = scores.mean() + float(stdtrit(freedom, _KEPT)) * (variance * (1 + 1 / worth)).sqrt()
    return float(max(quantile, bound))
