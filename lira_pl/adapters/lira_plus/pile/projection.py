"""The few directions in which the images of a pile differ, across all their feature sets."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lira_pl.adapters.algebra import unit
from lira_pl.adapters.base import Fitted, learned
from lira_pl.adapters.task import Features, side_by_side
from lira_pl.matrices import dots

_COMPONENTS = 256
_SHRINKAGE = 0.1  # Each dimension's variance becomes 0.9·its own + 0.1·its set's mean.
_NOISE_FLOOR = 2.0  # A component of eigenvalue λ is scaled by 1 / √(λ + 2·mean λ).
_TINY_VARIANCE = 1e-10  # Keeps a pile of identical images finite.


@dataclass(eq=False)
class Projection(Fitted):
    """Whitened principal components of the joined feature sets, scaled to unit length."""

    sets: list[str] = learned()
    mean: Tensor = learned()  # D, the width of all the sets together.
    axes: Tensor = learned()  # components × D

    def fit(self, images: Features) -> None:
        """The cost is cubic in the number of images, so give it a sample of a large pile."""
        self.sets = list(images)
        joined = side_by_side(images, self.sets)
        self.mean = joined.mean(0)
        widths = [images[name].shape[1] for name in self.sets]
        variances = joined.var(0, correction=0).split(widths)
        # Every set gets the same total variance, whatever its width.
        spread = torch.cat([len(v) * v.lerp(v.mean(), _SHRINKAGE) for v in variances])
        scale = (spread + _TINY_VARIANCE).rsqrt()
        rows = (joined - self.mean) * scale

        eigenvalues, vectors = torch.linalg.eigh(dots(rows, rows).cpu())
        kept = min(_COMPONENTS, *rows.shape)
        eigenvalues, vectors = eigenvalues[-kept:].clamp(min=0), vectors[:, -kept:]
        floor = _NOISE_FLOOR * eigenvalues.mean() + _TINY_VARIANCE
        directions = dots(vectors.T.to(rows.device).contiguous(), rows.T.contiguous())
        # A direction without variance is only rounding error.
        gain = (eigenvalues > 1e-4 * floor) * (eigenvalues + floor).rsqrt()
        self.axes = unit(directions) * gain.to(rows.device)[:, None] * scale

    def forward(self, images: Features) -> Tensor:
        return unit(dots(side_by_side(images, self.sets) - self.mean, self.axes))
