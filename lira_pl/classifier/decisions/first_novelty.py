"""The novelty score of classifiers in version 1 of the file format. It is loaded, never fitted."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lira_pl.adapters.algebra import unit
from lira_pl.adapters.base import Fitted, learned
from lira_pl.adapters.lira.generative_head import GenerativeHead
from lira_pl.adapters.task import Features
from lira_pl.matrices import dots


@dataclass(eq=False)
class NoveltyV1(Fitted):
    """An image is unknown when its score is above `threshold`."""

    threshold: float = learned()
    folds: int = learned()  # Each has a generative head. With none, the score is a distance.
    keys: Tensor = learned()
    usual_distance: float = learned()
    text: Tensor = learned()
    mean: Tensor = learned()  # Of the three signs, on held-out images.
    deviation: Tensor = learned()

    feature_sets = ("original",)

    def score(self, queries: Features) -> Tensor:
        x = queries["original"]
        if not self.folds:
            return (1 - dots(unit(x), self.keys).amax(1)) / self.usual_distance
        named = dots(unit(x), self.text).amax(1)
        signs = []
        for fold in range(self.folds):
            classes, background = getattr(self, f"head{fold}").log_likelihoods(x)
            best = classes.amax(1)
            signs.append(-torch.stack([best, best - background[:, 0], named], 1))
        standard = (torch.stack(signs).mean(0) - self.mean) / (self.deviation + 1e-9)
        unlikely, unspecific, unnamed = standard.unbind(1)
        return torch.maximum(unlikely - 1, (unspecific + unnamed / 2) / 1.2)

    def new_part(self, name: str) -> GenerativeHead:
        return GenerativeHead()
