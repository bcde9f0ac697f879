"""APE (Zhu et al., 2023): a cache on the telling channels, weighted by how much CLIP errs."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from lira_pl.adapters.algebra import unit
from lira_pl.adapters.base import calibrated, learned
from lira_pl.adapters.baselines.tip import Tip
from lira_pl.adapters.mixture import Settings
from lira_pl.adapters.search import Grid, octaves, steps
from lira_pl.adapters.task import Features, Task
from lira_pl.matrices import dots

_SMOOTHING = 1e-6  # It keeps the logarithm of a zero probability finite.


@dataclass(eq=False)
class Ape(Tip):
    alpha: float = calibrated("ape")
    beta: float = calibrated("ape")
    exponent: float = calibrated("ape")
    gamma: float = calibrated("ape")
    keep: Annotated[float, Field(gt=0, le=1)] = 0.7  # The share of channels; 1 prunes none.
    similarity_weight: float = 0.7

    channels: Tensor = learned()
    surprise: Tensor = learned()

    validation_grid: ClassVar[Grid] = {**Tip.validation_grid, "gamma": steps(0, 1.425, 20)}
    pool_grid: ClassVar[Grid] = {
        "alpha": octaves(-1, 6, 4),
        "beta": [0.25, 0.5, 1.0, 2.0, 3.5, 5.5],
        "gamma": [0.0, 0.1, 0.2, 0.3, 0.45],
        "exponent": steps(-1, -0.25, 4),
    }

    def prepare(self, task: Task) -> None:
        task.require_text_width(self.features, type(self).__name__)
        super().prepare(task)
        self.channels = telling_channels(task, self.keys, self.keep, self.similarity_weight)
        self.keys = unit(self.keys[:, self.channels])
        # How CLIP errs is a matter of image against text, so it uses the original features.
        keys, text = unit(task.keys()[:, self.channels]), unit(self.clip.weights[:, self.channels])
        right = dots(keys, text).softmax(1).gather(1, task.labels[:, None])[:, 0]
        self.surprise = torch.log2((1 + _SMOOTHING) / (right + _SMOOTHING))

    def affinities(self, queries: Features) -> Tensor:
        return super().affinities({self.features: queries[self.features][:, self.channels]})

    def shares_at(self, shape: Settings) -> Tensor:
        return self.shares * torch.exp(shape["gamma"] * self.surprise)


def telling_channels(task: Task, keys: Tensor, keep: float, similarity_weight: float) -> Tensor:
    """The channels in which classes are least alike and their texts vary most."""
    text, counts = unit(task.prototypes), task.counts[:, None]
    centres = (text + counts * task.class_means(keys)) / (counts + 1)
    pairs = task.classes * (task.classes - 1)
    similarity = (centres.sum(0).square() - centres.square().sum(0)) / pairs
    merit = (1 - similarity_weight) * text.var(0) - similarity_weight * similarity
    return merit.topk(max(1, round(keep * len(merit)))).indices.sort().values
