"""A classifier's prediction sets, and what can be promised of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor

from lira_pl import conformal
from lira_pl.adapters.calibrators import scores_expected_by
from lira_pl.errors import LiraError, listed


@dataclass(frozen=True)
class SetEvidence:
    """The LAC scores of separate labelled images, each from a classifier that had not seen it."""

    scores: list[float]
    labels: list[int]
    is_validation: bool  # Or else they are support images, which were held out in folds.
    expected: list[float] = field(default_factory=list)  # A prior, for support images only.

    @classmethod
    def of(cls, logits: Tensor, labels: Tensor, is_validation: bool) -> Self:
        logits, labels = logits.cpu(), labels.cpu()
        scores = conformal.lac(logits)
        expected = [] if is_validation else scores_expected_by(logits, labels, scores).tolist()
        own = conformal.of_labels(scores, labels)
        return cls(own.tolist(), labels.tolist(), is_validation, expected)

    def thresholds(self, classes: int, coverage: float) -> Tensor:
        scores = torch.tensor(self.scores, dtype=torch.float64)
        if self.is_validation:
            level = conformal.with_margin(len(scores), coverage)
            return scores.new_full([classes], conformal.split_threshold(scores, level))
        labels = torch.tensor(self.labels, dtype=torch.long)
        expected = scores.new_tensor(self.expected)
        return conformal.support_thresholds(scores, labels, classes, coverage, expected)


class SetRule:
    """From logits to sets at one coverage. Each set holds at least the likeliest class."""

    def __init__(self, evidence: SetEvidence | None, classes: Sequence[Any], coverage: float):
        if not (isinstance(coverage, float) and 0 < coverage < 1):
            raise LiraError(f"coverage is a fraction such as 0.95 for 95%, and not {coverage!r}.")
        self.evidence, self.classes, self.coverage = evidence, classes, coverage
        self.thresholds = evidence.thresholds(len(classes), coverage) if evidence else None

    def __call__(self, logits: Tensor) -> Tensor:
        logits = logits.cpu()
        if self.thresholds is None:  # The likeliest classes, until their probabilities add up.
            return conformal.aps(logits, torch.zeros(len(logits))) < self.coverage
        sets = conformal.lac(logits) <= self.thresholds
        return sets.scatter(1, logits.argmax(1, keepdim=True), True)

    def caveat(self, differences: Sequence[str]) -> str:
        """What falls short, for a batch with these `differences` from the familiar images."""
        level = f"{100 * self.coverage:g}%"
        if not self.evidence or self.thresholds is None:
            return (
                f"The sets carry no guarantee of {level}, and only add up the classifier's own "
                "probabilities. It keeps no scores of held-out images: older files have none, and "
                "the answers of `lira label` are no random sample. For a guarantee, give `lira "
                "adapt` a random sample of labelled images as --validation."
            )
        always = [n for n, at in zip(self.classes, self.thresholds, strict=True) if at.isinf()]
        if len(always) == len(self.classes):
            return (
                f"There are too few labels for a guarantee of {level}, so every set holds every "
                f"class. It takes at least {conformal.fewest_labels(self.coverage)} separate "
                f"images that can be held out, and there are {len(self.evidence.scores)}. Add "
                "validation images, or more images of every class."
            )
        if differences:
            return (
                f"The sets' promise of {level} does not hold for this batch, which is unlike the "
                f"images that it was made for. {' '.join(differences)}"
            )
        if always:
            return (
                f"These classes have too few labels for a guarantee of {level}, so they are in "
                f"every set: {listed(always)}. Add images of them."
            )
        return ""

    def promise(self, differences: Sequence[str]) -> str:
        if (caveat := self.caveat(differences)) or not self.evidence:
            return caveat
        claim = f"On average, at least {100 * self.coverage:g}% of the sets hold the true class"
        count = len(self.evidence.scores)
        if self.evidence.is_validation:
            return (
                f"{claim}. That is guaranteed for images drawn like the {count} validation images."
            )
        return (
            f"{claim}, for images like the support images. This is an estimate from {count} of "
            "them that were held out, and validation images would make it a guarantee."
        )
