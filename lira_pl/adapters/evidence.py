"""The four streams of lira-plus, and the description of a task that sets their weights."""

import math
from functools import partial

import torch.nn.functional as F
from torch import Tensor

from lira_pl.adapters.algebra import centred, class_means, dots, ridge_solve, unit
from lira_pl.adapters.base import Fitted
from lira_pl.adapters.task import Features, FeatureSet, Task
from lira_pl.adapters.zero_shot import ZeroShot

_PRIOR_IMAGES = 3  # The weight of the mean variance in each dimension's own.
_GAUSSIAN_SHRINKAGE = 0.5  # The weight of the identity in the covariance, in D images.
_RIDGE = 0.3
_MOST_SHOTS, _MOST_CLASSES = 32, 100  # Of the calibration tasks. No weight is extrapolated.


class Evidence(Fitted):
    def __init__(self) -> None:
        self.clip = ZeroShot()

    def fit(self, task: Task, features: FeatureSet) -> None:
        self.features = features
        self.clip.fit(task)
        # Views shape the means and the covariances, but an image's views together weigh as one.
        rows, labels = task.rows(features)
        images, views = task.support[features].shape[:2]
        of_classes = partial(class_means, labels=labels, classes=task.classes)

        # LiRA-CLIP's whitening (Eq. 2), with every class counted alike and the variances shrunk.
        self.mean = of_classes(rows).mean(0)
        variance = of_classes((rows - self.mean).square_()).mean(0)
        shrunk = variance.lerp(variance.mean(), _PRIOR_IMAGES / (images + _PRIOR_IMAGES))
        self.deviation = (shrunk + 1e-10).sqrt()
        x = self.embed(rows)
        means = of_classes(x)

        # A Gaussian for each class, with one shared covariance.
        residuals = (x - means[labels]).div_(views**0.5)
        scatter = float(residuals.square().sum()) / max(images - task.classes / views, 1)
        w = ridge_solve(residuals, means, max(_GAUSSIAN_SHRINKAGE * scatter, 1e-3))
        b = -(w * means).sum(1) / 2
        usual_spread = centred(dots(x[::views], w) + b).square().mean().sqrt() + 1e-6
        self.gaussian_w, self.gaussian_b = w / usual_spread, b / usual_spread

        # Ridge regression on the one-hot labels, in which every class weighs as K images.
        x *= (task.shots / (views * task.counts[labels, None])).sqrt()
        self.ridge_w = ridge_solve(x, task.shots * means, _RIDGE)
        self.rarity = 1 / task.counts.float()

        nll = F.cross_entropy(self.clip.logits(task.as_queries), task.labels).clamp(max=8)
        classes = min(task.classes, _MOST_CLASSES)
        shots = min(task.shots, _MOST_SHOTS)
        self.descriptors = {  # Each is near 0 for an ordinary task.
            "constant": 1.0,
            "log_shots": math.log(shots / 4) / 2,
            "log_classes": math.log(classes / 8),
            "few_classes": 3 / classes - 0.5,
            "few_images": 3 / (classes * shots),
            "zero_shot_nll": math.log((1 + float(nll)) / 2),
        }

    def embed(self, rows: Tensor) -> Tensor:
        return unit((rows - self.mean) / self.deviation)

    def streams(self, queries: Features) -> dict[str, Tensor]:
        """Each is Q × C."""
        clip = centred(self.clip.logits(queries))
        x = self.embed(unit(queries[self.features]))
        return {
            "clip": clip,
            "gaussian": dots(x, self.gaussian_w) + self.gaussian_b,
            "ridge": dots(x, self.ridge_w),
            # The last two both undervalue a class of few images.
            "rarity": self.rarity.expand_as(clip),
        }
