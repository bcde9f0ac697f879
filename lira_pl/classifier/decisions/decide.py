"""The one rule for `accept`, `unsure` and `unknown`, in tensors that an export can trace."""

import torch
from torch import Tensor

DECISIONS = ("accept", "unsure", "unknown")
ACCEPT, UNSURE, UNKNOWN = range(len(DECISIONS))
LEAST_CONFIDENCE = 0.5  # Below this, an answer is more likely wrong than right.


def decide(confidence: Tensor, novelty: Tensor | None, threshold: float | Tensor) -> Tensor:
    """Each image's index into `DECISIONS`. A novelty above 0 is unknown, however confident."""
    is_sure = (confidence >= threshold) & (confidence >= LEAST_CONFIDENCE)
    decision = torch.where(is_sure, ACCEPT, UNSURE)
    return decision if novelty is None else torch.where(novelty <= 0, decision, UNKNOWN)
