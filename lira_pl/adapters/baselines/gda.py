"""GDA (Wang et al., 2024): CLIP's logits plus a Gaussian classifier with a shared covariance."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from lira_pl.adapters.algebra import centred, class_means, ridge_solve, unit
from lira_pl.adapters.base import Scorer, calibrated, learned, part
from lira_pl.adapters.mixture import Mixture, Settings
from lira_pl.adapters.search import Grid, octaves, steps
from lira_pl.adapters.task import Features, Task
from lira_pl.adapters.zero_shot import ZeroShot
from lira_pl.matrices import dots

_NO_VARIANCE = 1e-10  # A total variance below this is only rounding.
# In base-to-new, a new class's mean is over its 64 nearest of ten views of each base image, and 16
# copies of its text. With other numbers of views, the same share of the rows is taken.
_BORROWED_IMAGES, _TEXT_SHARE = 6.4, 16 / (64 + 16)


@dataclass(eq=False)
class Gda(Mixture):
    alpha: float = calibrated("gda")
    exponent: float = calibrated("gda")

    clip: ZeroShot = part(ZeroShot)
    w: Tensor = learned()
    b: Tensor = learned()

    tunable = True
    linear = ("alpha", "exponent")
    validation_grid: ClassVar[Grid] = {"alpha": [10.0**p for p in range(-4, 3)], "exponent": [0.0]}
    pool_grid: ClassVar[Grid] = {"alpha": octaves(-10, 2, 4), "exponent": steps(-0.5, 1.5, 9)}

    def prepare(self, task: Task) -> None:
        self.clip.fit(task)
        self.w, self.b = gaussian_classifier(*task.rows(), task.classes)

    def streams(self, queries: Features, shapes: Sequence[Settings]) -> Iterator[Tensor]:
        gaussian = dots(unit(queries["original"]).double(), self.w) + self.b
        both = torch.stack([self.clip.logits(queries), centred(gaussian).float()])
        return (both for _ in shapes)

    def weights(self, settings: Settings) -> Sequence[Any]:
        return 1.0, settings["alpha"] * self.shots ** settings["exponent"]

    def for_new_classes(self, task: Task, text: Tensor) -> Scorer:
        """As its authors do: each new class borrows the base features nearest to its text."""
        zero_shot, (_, weight) = (
            super().for_new_classes(task, text),
            self.weights(self.settings_in_use),
        )
        rows, prototypes = task.rows()[0], unit(replace(task, text=text).prototypes)
        count = min(round(_BORROWED_IMAGES * len(rows) / len(task.labels)), len(rows))
        borrowed = rows[dots(prototypes, rows).topk(count).indices].double()
        means = borrowed.mean(1).lerp(prototypes.double(), _TEXT_SHARE)
        w = torch.zeros_like(means)
        for residuals in borrowed - prototypes[:, None]:  # The mean of the classes' precisions.
            trace = float(residuals.square().sum()) / (count - 1) + _NO_VARIANCE
            w += ridge_solve(residuals, means, trace) * rows.shape[1] / len(means)
        b = -(w * means).sum(1) / 2

        def logits(queries: Features) -> Tensor:
            gaussian = dots(unit(queries["original"]).double(), w) + b
            return zero_shot(queries) + weight * centred(gaussian).float()

        return logits


def gaussian_classifier(rows: Tensor, labels: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """The weights and biases in float64, for the precision D·((N − 1)·Σ + tr(Σ)·I)⁻¹."""
    means = class_means(rows, labels, classes)
    residuals = rows - means[labels]
    scatter = dots(residuals.T, residuals.T).double()
    trace = float(scatter.trace()) / (len(rows) - 1)
    if trace < _NO_VARIANCE:  # With one view of one image a class, the reference's precision is 0.
        trace = float(rows.var(0).sum()) + _NO_VARIANCE
    scatter.diagonal().add_(trace)
    w = rows.shape[1] * torch.linalg.solve(scatter, means.double().T).T
    return w, -(w * means).sum(1) / 2 - math.log(classes)
