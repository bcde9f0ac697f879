"""The metrics as torchmetrics classes: `update(logits, labels)`, then `compute()`."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric, MetricCollection
from torchmetrics.functional.classification import binary_auroc, multiclass_f1_score
from torchmetrics.utilities import dim_zero_cat

from lira_pl.metrics import functional
from lira_pl.metrics.functional import BINS, Outcomes

_UNITS = 2**36  # Probabilities are summed as whole numbers of these, which no order can change.


class OutcomeMetric(Metric):
    """Keeps a few numbers for each image, so that batching cannot change the result."""

    full_state_update = False
    is_differentiable = False
    higher_is_better: bool | None = False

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


class FailureAUROC(OutcomeMetric):
    higher_is_better = True

    def measure(self, seen: Outcomes) -> float:
        if seen.correct.all() or not seen.correct.any():
            return math.nan
        return float(binary_auroc(seen.confidence, seen.correct, validate_args=False))


class MacroF1(OutcomeMetric):
    higher_is_better = True

    def measure(self, seen: Outcomes) -> float:
        classes = int(torch.maximum(seen.predicted, seen.label).max()) + 1
        return float(multiclass_f1_score(seen.predicted, seen.label, classes, validate_args=False))


class SignedGap(OutcomeMetric):
    higher_is_better = None

    def measure(self, seen: Outcomes) -> float:
        return functional.mean(seen.confidence) - functional.mean(seen.correct)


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


class ClasswiseECE(Metric):
    """The mean, over the classes, of the ECE of that class's probability."""

    full_state_update = is_differentiable = higher_is_better = False
    gaps: Tensor
    images: Tensor

    def __init__(self, classes: int, bins: int = BINS, **kwargs: Any):
        super().__init__(**kwargs)
        self.add_state("gaps", torch.zeros(classes, bins, dtype=torch.long), "sum")
        self.add_state("images", torch.tensor(0), "sum")

    def update(self, logits: Tensor, labels: Tensor) -> None:
        chances = logits.to(torch.promote_types(logits.dtype, torch.float32)).softmax(1)
        bins, labels = self.gaps.shape[1], labels.long()
        edges = torch.arange(1, bins, dtype=torch.float64, device=logits.device) / bins
        units = (chances * _UNITS).round_()
        # All but a few of an image's probabilities are in the first bin, so only those are moved.
        self.gaps[:, 0] += units.sum(0, dtype=torch.float64).long()
        rows, classes = (chances >= 1 / bins).nonzero(as_tuple=True)
        moved = units[rows, classes].long()
        self.gaps[:, 0].index_add_(0, classes, -moved)
        places = torch.bucketize(chances[rows, classes].double(), edges)
        self.gaps.index_put_((classes, places), moved, accumulate=True)
        own = torch.bucketize(chances.gather(1, labels[:, None])[:, 0].double(), edges)
        self.gaps.index_put_((labels, own), torch.full_like(labels, -_UNITS), accumulate=True)
        self.images += len(labels)

    def compute(self) -> Tensor:
        return self.gaps.abs().sum(1).double().mean() / _UNITS / self.images


class SetQuality(Metric):
    """Of prediction sets that promise `coverage`. It takes images × classes booleans and labels."""

    PARTS = "coverage", "size", "class_gap"

    full_state_update = is_differentiable = False
    totals: Tensor  # For each class: its images, those that were covered, and their sets' sizes.

    def __init__(self, classes: int, coverage: float, **kwargs: Any):
        super().__init__(**kwargs)
        self.coverage = coverage
        self.add_state("totals", torch.zeros(classes, 3, dtype=torch.long), "sum")

    def update(self, sets: Tensor, labels: Tensor) -> None:
        covered = sets.gather(1, labels[:, None])[:, 0].long()
        counts = torch.stack([torch.ones_like(covered), covered, sets.sum(1)], 1)
        self.totals.index_add_(0, labels, counts)

    def compute(self) -> dict[str, Tensor]:
        images, covered, sizes = self.totals.double().T
        gap = (covered / images - self.coverage).abs().nanmean()
        values = covered.sum() / images.sum(), sizes.sum() / images.sum(), gap
        return dict(zip(self.PARTS, values, strict=True))


def standard_metrics(
    classes: int | None = None, bins: Sequence[int] = (), **kwargs: Any
) -> MetricCollection:
    """The metrics of results.csv. Class-wise ECE needs `classes`, and `bins` adds more ECEs."""
    counts = {"": BINS} | {str(count): count for count in bins}
    metrics: dict[str, Metric | MetricCollection] = {
        "accuracy": Accuracy(**kwargs),
        "balanced_accuracy": BalancedAccuracy(**kwargs),
        **{f"ece{end}": ECE(count, **kwargs) for end, count in counts.items()},
        **{f"aece{end}": AECE(count, **kwargs) for end, count in counts.items()},
        "nll": NLL(**kwargs),
        "brier": Brier(**kwargs),
        "aurc": AURC(**kwargs),
        "sel95": ReliableCoverage(0.95, **kwargs),
        "sel99": ReliableCoverage(0.99, **kwargs),
        "sel95_accuracy": SelectedAccuracy(0.95, **kwargs),
        "sel99_accuracy": SelectedAccuracy(0.99, **kwargs),
        "failure_auroc": FailureAUROC(**kwargs),
        "macro_f1": MacroF1(**kwargs),
        "signed_gap": SignedGap(**kwargs),
    }
    groups = [list(metrics)]  # These share one state.
    for end, count in counts.items() if classes else ():
        metrics[f"classwise_ece{end}"] = ClasswiseECE(classes or 0, count, **kwargs)
        groups.append([f"classwise_ece{end}"])
    return MetricCollection(metrics, compute_groups=groups)
