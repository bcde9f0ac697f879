"""Adapters as users write them. Files in tests/stored/v2/adapters name these classes."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn

from lira_pl.adapters import Adapter, TrainableAdapter, create_adapter
from lira_pl.adapters.base import learned


@dataclass
class NearestMean(Adapter):
    text_share: float = 0.5
    weights: torch.Tensor = learned()

    def fit(self, task):
        means = F.normalize(task.class_means(task.keys()))
        self.weights = F.normalize(means.lerp(F.normalize(task.prototypes), self.text_share))
        self.scale = task.logit_scale

    def logits(self, queries):
        return self.scale * F.normalize(queries["original"]) @ self.weights.T


@dataclass
class Residual(TrainableAdapter):
    epochs: int = 3
    hidden: int = 4

    def prepare(self, task):
        width = task.text.shape[2]
        self.network = nn.Sequential(
            nn.Linear(width, self.hidden), nn.ReLU(), nn.Linear(self.hidden, width)
        )
        self.text = task.logit_scale * F.normalize(task.prototypes)

    def logits(self, queries):
        features = F.normalize(queries["original"])
        return F.normalize(features + 0.2 * self.network(features)) @ self.text.T


class HeadInFit(Adapter):
    def __init__(self, rate=1.0):
        self.rate = rate

    def fit(self, task):
        self.head = nn.Linear(task.text.shape[2], task.classes)
        F.cross_entropy(self.head(task.keys()), task.labels).backward()
        self.head.weight.data -= self.rate * self.head.weight.grad

    def logits(self, queries):
        return self.head(queries["original"])


class Wrapper(Adapter):
    def fit(self, task):
        self.inner = create_adapter("lira-plus")
        self.inner.fit(task)

    def logits(self, queries):
        return self.inner(queries) / 2
