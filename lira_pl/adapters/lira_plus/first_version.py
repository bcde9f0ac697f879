"""The lira-plus of release 0.1, with five streams on one feature set.

It is frozen. Classifiers and constants that hold its coefficients select it, and give their old
answers.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from lira_pl.adapters.algebra import centred, class_means, ridge_solve, unit
from lira_pl.adapters.base import Adapter, Fitted, calibrated
from lira_pl.adapters.lira_plus.coefficients import Coefficients
from lira_pl.adapters.lira_plus.correction import most_probable_factors
from lira_pl.adapters.lira_plus.model import LiraPlus
from lira_pl.adapters.lira_plus.pile.model import LiraPlusPile
from lira_pl.adapters.settings import checked_setting
from lira_pl.adapters.task import Features, FeatureSet, Task
from lira_pl.adapters.zero_shot import ZeroShot
from lira_pl.errors import LiraError
from lira_pl.matrices import dots

_STREAMS = {"clip", "debiased_clip", "gaussian", "ridge", "rarity"}
_FEW_IMAGES = 10  # With more support images, `scale_doubt` falls in proportion.
_PRIOR_IMAGES = 3  # The weight of the mean variance in each dimension's own.
_GAUSSIAN_SHRINKAGE = 0.5  # The weight of the identity in the covariance, in D images.
_RIDGE = 0.3
_FEWEST_TO_DEBIAS = 5  # With fewer classes, the mean of a class's logit is mostly its own images.
_MOST_SHOTS, _MOST_CLASSES = 32, 100  # Of the calibration tasks. No weight is extrapolated.


class Whitening(Fitted):
    """LiRA-CLIP's Eq. 2, with every class counted alike and the variances shrunk together."""

    def fit(self, rows: Tensor, labels: Tensor, task: Task) -> None:
        self.mean = class_means(rows, labels, task.classes).mean(0)
        variance = class_means((rows - self.mean).square_(), labels, task.classes).mean(0)
        shrunk = variance.lerp(variance.mean(), _PRIOR_IMAGES / (len(task.labels) + _PRIOR_IMAGES))
        self.deviation = (shrunk + 1e-10).sqrt()

    def forward(self, rows: Tensor) -> Tensor:
        return (rows - self.mean) / self.deviation


class FirstEvidence(Fitted):
    sets = ()  # It reads only the sets that the adapter requires.

    def __init__(self) -> None:
        self.clip, self.clip_whitening, self.whitening = ZeroShot(), Whitening(), Whitening()

    def fit(self, task: Task, sets: Sequence[FeatureSet], locate: bool = False) -> None:
        if not task.counts.all():
            raise LiraError(
                "These constants are of the first lira-plus, which needs a labelled image of every "
                "class. Use the shipped constants, or run `lira calibrate` again."
            )
        self.features = features = sets[0]
        self.clip.fit(task)
        # Views shape the means and the covariances, but an image's views together weigh as one.
        rows, labels = task.rows(features)
        images, views = task.support[features].shape[:2]
        self.whitening.fit(rows, labels, task)
        x = self.embed(rows)
        means = class_means(x, labels, task.classes)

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

        # How far the true class stands out of CLIP's whitened logits, beyond one standard error.
        clip = centred(self.clip.logits(task.as_queries))
        self.clip_whitening.fit(clip, task.labels, task)
        lead = float(self.clip_whitening(clip).gather(1, task.labels[:, None]).mean())
        self.agreement = max(lead - images**-0.5, 0.0) * (task.classes >= _FEWEST_TO_DEBIAS)

        nll = F.cross_entropy(clip, task.labels).clamp(max=8)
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
        return unit(self.whitening(rows))

    def streams(self, queries: Features, locate: bool = False) -> dict[str, Tensor]:
        """Each is 1 × Q × C."""
        clip = centred(self.clip.logits(queries))
        x = self.embed(unit(queries[self.features]))
        streams = {
            "clip": clip,
            # On a strange domain CLIP favours a few classes whatever the image. This does not.
            "debiased_clip": self.agreement * self.clip_whitening(clip),
            "gaussian": dots(x, self.gaussian_w) + self.gaussian_b,
            "ridge": dots(x, self.ridge_w),
            # The last two both undervalue a class of few images.
            "rarity": self.rarity.expand_as(clip),
        }
        return {name: scores[None] for name, scores in streams.items()}


@dataclass(eq=False)
class FirstLiraPlus(LiraPlus):
    coefficients: Coefficients = calibrated("lira-plus")
    scale_doubt: Annotated[float, Field(ge=0, lt=1)] = 0.4

    def __post_init__(self) -> None:
        self.evidence = FirstEvidence()  # type: ignore[assignment]

    def fit(self, task: Task) -> None:
        self.evidence.fit(task, self.image_sets(task))
        self.doubt = self.scale_doubt * _FEW_IMAGES / max(len(task.labels), _FEW_IMAGES)
        self.correction = task.text.new_ones(len(self.coefficients))
        if held_out := self._held_out(task):
            parts, labels = held_out.parts, task.labels[held_out.rows]
            counts = labels.bincount().double()
            weights = counts[counts > 0].mean() / counts[labels]  # Every class counts alike.
            # The only image of a class is never held out, so nothing tests the rarity's weight.
            own = [self.weight_deviation * (name != "rarity") for name in self.coefficients]
            shared = parts.new_tensor([self.scale_deviation, 0.0]).expand(len(own), 2)
            prior = torch.cat([parts.new_tensor(own).diag(), shared], 1)
            self.correction = most_probable_factors(parts, labels, weights, prior)


@dataclass(eq=False)
class FirstLiraPlusPile(LiraPlusPile, FirstLiraPlus):
    pass


# Checkpoints and messages call both versions by one name.
FirstLiraPlus.__name__, FirstLiraPlusPile.__name__ = LiraPlus.__name__, LiraPlusPile.__name__
_FIRST: dict[type, type[Adapter]] = {LiraPlus: FirstLiraPlus, LiraPlusPile: FirstLiraPlusPile}


def version_for(
    kind: type[Adapter], settings: Mapping[str, Any]
) -> tuple[type[Adapter], dict[str, Any]]:
    """The class that these settings are of, and the settings that it has retired.

    The present model has no `scale_doubt`, but its stored settings and config hashes do.
    """
    if not issubclass(kind, LiraPlus) or issubclass(kind, FirstLiraPlus):
        return kind, {}
    streams = settings.get("coefficients")
    if kind in _FIRST and isinstance(streams, Mapping) and streams and {*streams} <= _STREAMS:
        return _FIRST[kind], {}
    doubt = settings.get("scale_doubt", FirstLiraPlus.scale_doubt)
    return kind, {"scale_doubt": checked_setting(FirstLiraPlus, "scale_doubt", doubt)}
