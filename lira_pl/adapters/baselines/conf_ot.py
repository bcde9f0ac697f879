"""Conf-OT (Silva-Rodríguez et al., 2025): optimal transport, and then split conformal."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lira_pl import conformal
from lira_pl.adapters.base import Adapter, learned, part
from lira_pl.adapters.task import Features, Task
from lira_pl.adapters.zero_shot import ZeroShot

_SINKHORN_STEPS = 3


@dataclass(eq=False)
class ConfOt(Adapter):
    """Scaling each class's total to its share of the labels only adds a bias to CLIP's logits."""

    clip: ZeroShot = part(ZeroShot)
    bias: Tensor = learned()
    scores: Tensor = learned()  # Of the support images, which it treats like the unlabelled ones.

    learns_from_unlabelled = needs_unlabelled = True

    def fit(self, task: Task) -> None:
        self.clip.fit(task)
        assert task.unlabelled
        plan = torch.cat([self.clip.logits(task.as_queries), self.clip.logits(task.unlabelled)])
        log_shares = (task.counts / task.counts.sum()).log()
        bias = torch.zeros_like(log_shares)
        for _ in range(_SINKHORN_STEPS):
            step = log_shares - plan.logsumexp(0)
            bias, plan = bias + step, (plan + step).log_softmax(1)
        self.bias = bias - bias.mean()
        self.scores = conformal.of_labels(conformal.lac(self.logits(task.as_queries)), task.labels)

    def logits(self, queries: Features) -> Tensor:
        return self.clip.logits(queries) + self.bias

    def prediction_sets(self, queries: Features, coverage: float) -> Tensor:
        threshold = conformal.split_threshold(self.scores, coverage)
        return conformal.lac(self.logits(queries)) <= threshold
