"""The metrics as torchmetrics classes: `update(logits, labels)`, then `compute()`."""

from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric, MetricCollection
from torchmetrics.utilities import dim_zero_cat

from lira_pl.metrics import functional
from lira_pl.metrics.functional import BINS, Outcomes


class OutcomeMetric(Metric):
    """Keeps a few numbers for each image, so that batching cannot change the result."""

    full_state_update = False
    is_differentiable = False
    higher_is_better = False

    def __init__(self, **kwargs: Any):
        super().__init__(**kwargs)
        for name in Outcomes._fields:
            self.add_state(name, [], dist_reduce_fx="cat")

    def update(self, logits: Tensor, labels: Tensor) -> None:
        for name, values in functional.outcomes(logits, labels)._asdict().items():
            parts = getattr(self, name)
            # Many small, lasting tensors would pin gigabytes of freed logits in the heap.
            while parts and len(parts[-1]) <= len(values):
                values = torch.cat([parts.pop(), values])
            parts.append(values)

    def sync(self, *args: Any, **kwargs: Any) -> None:
        if not self.update_called:  # For a rank with no images, torchmetrics sends wrong types.
            no_logits = torch.empty(0, 1, device=self.device)
            self.update(no_logits, no_logits[:, 0].long())
        super().sync(*args, **kwargs)

    @property
    def outcomes(self) -> Outcomes:
        return Outcomes(*(dim_zero_cat(getattr(self, name)).cpu() for name in Outcomes._fields))

    def compute(self) -> Tensor:
        return torch.tensor(self.measure(self.outcomes), dtype=torch.float64)

    @abstractmethod
    def measure(self, seen: Outcomes) -> float: ...


class Accuracy(OutcomeMetric):
    higher_is_better = True

    def measure(self, seen: Outcomes) -> float:
        return functional.mean(seen.correct)


class BalancedAccuracy(OutcomeMetric):
    higher_is_better = True

    def measure(self, seen: Outcomes) -> float:
        return functional.balanced_accuracy(seen.label, seen.correct)


class NLL(OutcomeMetric):
    def measure(self, seen: Outcomes) -> float:
        return functional.mean(seen.nll)


class Brier(OutcomeMetric):
    def measure(self, seen: Outcomes) -> float:
        return functional.mean(seen.brier)


class AURC(OutcomeMetric):
    def measure(self, seen: Outcomes) -> float:
        return functional.aurc(seen.confidence, seen.correct)


class ECE(OutcomeMetric):
    def __init__(self, bins: int = BINS, **kwargs: Any):
        if bins < 1:
            raise ValueError(f"bins must be at least 1, not {bins}.")
        super().__init__(**kwargs)
        self.bins = bins

    def measure(self, seen: Outcomes) -> float:
        return functional.ece(seen.confidence, seen.correct, self.bins)


class AECE(ECE):
    def measure(self, seen: Outcomes) -> float:
        return functional.aece(seen.confidence, seen.correct, self.bins)


class ReliableCoverage(OutcomeMetric):
    higher_is_better = True

    def __init__(self, level: float, **kwargs: Any):
        if not 0 < level <= 1:
            raise ValueError(f"level must be a fraction such as 0.95, not {level}.")
        super().__init__(**kwargs)
        self.level = level

    def measure(self, seen: Outcomes) -> float:
        return functional.reliable_coverage(seen.confidence, seen.correct, self.level)


class SelectedAccuracy(ReliableCoverage):
    def measure(self, seen: Outcomes) -> float:
        return functional.selected_accuracy(seen.confidence, seen.correct, self.level)


def standard_metrics(**kwargs: Any) -> MetricCollection:
    """Every metric of results.csv, sharing one state."""
    metrics: dict[str, Metric | MetricCollection] = {
        "accuracy": Accuracy(**kwargs),
        "balanced_accuracy": BalancedAccuracy(**kwargs),
        "ece": ECE(**kwargs),
        "aece": AECE(**kwargs),
        "nll": NLL(**kwargs),
        "brier": Brier(**kwargs),
        "aurc": AURC(**kwargs),
        "sel95": ReliableCoverage(0.95, **kwargs),
        "sel99": ReliableCoverage(0.99, **kwargs),
        "sel95_accuracy": SelectedAccuracy(0.95, **kwargs),
        "sel99_accuracy": SelectedAccuracy(0.99, **kwargs),
    }
    return MetricCollection(metrics, compute_groups=[list(metrics)])
