"""Telling a classifier's bias from a pile whose classes really are uneven."""

import math

from torch import Tensor

from lira_pl.adapters.algebra import centred

_ROUNDS = 12  # Of Sinkhorn's scaling, to even class shares.
_LEAST_SHARE = 0.02  # Of an even share. It bounds one round's step for a class that nobody picks.
# As a share of the largest entropy. An even pile rises by about 0.01, and one of 20 to 1 by 0.2.
_TOLERATED_BLUR = 0.08


def evening_bias(logits: Tensor) -> Tensor:
    """What to add to the M × C logits of a pile to even out its classes, as far as that is safe.

    With few labels, a classifier gives some classes too many images, and undoing that leaves its
    answers as sharp as they were. To even out an uneven pile, a boundary has to cut through a
    large class, which blurs them. So the bias is scaled by exp(−(rise in entropy / 0.08)²).
    """
    classes = logits.shape[1]
    bias = logits.new_zeros(classes)
    for _ in range(_ROUNDS):
        bias -= (classes * (logits + bias).softmax(1).mean(0) + _LEAST_SHARE).log()
    blur = max(_entropy(logits + bias) - _entropy(logits), 0.0) / math.log(max(classes, 2))
    return centred(bias) * math.exp(-((blur / _TOLERATED_BLUR) ** 2))


def _entropy(logits: Tensor) -> float:
    return float(-(logits.softmax(1) * logits.log_softmax(1)).sum(1).mean())
