"""What an earlier classifier says of a pile. The answers decide how far it is believed."""

from typing import NamedTuple

import torch
from torch import Tensor


class Opinion(NamedTuple):
    logits: Tensor  # images × the earlier classes
    is_unknown: Tensor  # Marks the images that are like those it was taught as "none of these".
    successors: Tensor  # The outcome that each earlier class has become, or -1 if it was deleted.

    def as_outcomes(self, chances: Tensor, outcomes: int) -> Tensor:
        """From the earlier classes' probabilities. Classes that were merged add up."""
        now = chances @ (self.successors[:, None] == torch.arange(outcomes)).float()
        return torch.eye(outcomes)[-1].where(self.is_unknown[:, None], now)

    def knows(self, classes: int) -> Tensor:
        """Marks those of today's classes that it has."""
        return torch.isin(torch.arange(classes), self.successors)
