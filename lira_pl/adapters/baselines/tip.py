"""Tip-Adapter (Zhang et al., 2022): CLIP's logits plus a cache of the support images.

With `features="adapted"`, this and its subclasses are the ++ methods of Kravets and Namboodiri.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from lira_pl.adapters.algebra import unit
from lira_pl.adapters.base import learned, part
from lira_pl.adapters.mixture import Mixture, Settings
from lira_pl.adapters.search import Grid, steps
from lira_pl.adapters.task import Features, FeatureSet, Task
from lira_pl.adapters.zero_shot import ZeroShot
from lira_pl.matrices import dots

_LARGEST_EXPONENT = 60  # With a raw query, a larger one could overflow float32 once it is summed.


@dataclass(eq=False)
class Tip(Mixture):
    """logit_c = CLIP_c + α·K^exponent·Σ_{i in c} exp(−β·(1 − f·k_i))."""

    alpha: float = 0.39  # Tuned on ImageNet by ProKeR's authors.
    beta: float = 3.57
    exponent: float = 0.0
    raw_query: bool = False  # Do not normalise the query, as in CLAP's version of this method.
    features: FeatureSet = "original"

    clip: ZeroShot = part(ZeroShot)
    keys: Tensor = learned()
    labels: Tensor = learned()
    shares: Tensor = learned()

    tunable = True
    linear: ClassVar[tuple[str, ...]] = ("alpha", "exponent")
    validation_grid: ClassVar[Grid] = {
        "alpha": steps(0, 20, 200),
        "beta": steps(0, 20, 20),
        "exponent": [0.0],
    }

    def prepare(self, task: Task) -> None:
        self.clip.fit(task)
        self.keys, self.labels = task.keys(self.features), task.labels
        # Every class weighs as K images, or the largest class would win by its size alone.
        self.shares = task.shots / task.counts[task.labels]

    def affinities(self, queries: Features) -> Tensor:
        """N × Q."""
        f = queries[self.features]
        return dots(self.keys, f if self.raw_query else unit(f))

    def closeness(self, affinities: Tensor, beta: float) -> Tensor:
        return (affinities - 1).mul_(beta).clamp_(max=_LARGEST_EXPONENT).exp_()

    def class_sums(self, values: Tensor, shares: Tensor) -> Tensor:
        """N × Q to Q × C."""
        sums = values.new_zeros(len(self.clip.weights), values.shape[1])
        return sums.index_add_(0, self.labels, values * shares[:, None]).T

    def streams(self, queries: Features, shapes: Sequence[Settings]) -> Iterator[Tensor]:
        clip, affinities = self.clip.logits(queries), self.affinities(queries)
        for shape in shapes:
            cache = self.class_sums(
                self.closeness(affinities, shape["beta"]), self.shares_at(shape)
            )
            yield torch.stack([clip, cache])

    def shares_at(self, shape: Settings) -> Tensor:
        return self.shares

    def weights(self, settings: Settings) -> Sequence[Any]:
        return 1.0, settings["alpha"] * self.shots ** settings["exponent"]
