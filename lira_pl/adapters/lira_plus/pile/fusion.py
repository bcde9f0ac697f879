"""Weighing an image's own logits against what the pile says of it."""

import torch
from torch import Tensor

from lira_pl.adapters.lira_plus.correction import hedged

STREAMS = ("own", "neighbours", "evening", "shares")
TERMS = (*STREAMS, "doubt")  # What the coefficients set.


def term_values(exponents: Tensor, trust: Tensor | float) -> Tensor:
    """The streams' weights and the doubt, from their … × TERMS linear predictions.

    With no trust in the pile, they leave an image's own logits as they are.
    """
    own, from_pile, doubt = exponents.split([1, len(STREAMS) - 1, 1], -1)
    return torch.cat([(trust * own).exp(), trust * from_pile.exp(), trust * doubt.sigmoid()], -1)


def fused(streams: Tensor, values: Tensor) -> Tensor:
    """… × STREAMS × Q × C, with … × TERMS `term_values`, to … × Q × C log-probabilities."""
    weights, doubt = values[..., :-1, None, None], values[..., -1:, None]
    logits = (weights * streams).sum(-3)
    return hedged(logits.movedim(-1, 1), doubt).movedim(1, -1)
