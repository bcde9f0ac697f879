"""A guess's lead: the log odds that it is right on a typical pile, from a few signs."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from lira_pl.labelling.geometry import Geometry
from lira_pl.labelling.scoring import Scores

# A logistic regression on the design piles of docs/labelling.md: `benchmarks.labelling_weights`.
WEIGHTS = {
    "constant": 1.57,
    "margin": 2.8,
    "score": 1.18,
    "neighbours": 2.02,
    "early_name": 5.39,
    "early": -6.82,
    "familiarity": -4.51,
    "new_class": 1.62,
    "class_size": -0.38,
}

SHARPNESS = 10.0  # Turns scores into odds among the outcomes.

_EARLY_LABELS, _NEW_CLASS_LABELS = 20, 5  # The labels by which these two signs have halved.
_SMALLEST_SIZE, _MOST_FAMILIAR = -2.0, 0.75  # The design piles go no further, so nor do the signs.


def signs(
    scores: Scores, guesses: Tensor, rows: Tensor, labels: Tensor, geometry: Geometry
) -> dict[str, Tensor]:
    """Each is one number an image. `rows` are the labelled images, and `labels` their outcomes."""
    outcomes, constant = scores.final.shape[1], torch.ones(len(guesses))
    votes = (SHARPNESS * scores.final).softmax(1)
    votes[rows] = F.one_hot(labels, outcomes).float()
    early = _EARLY_LABELS / (_EARLY_LABELS + len(rows))
    class_labels = labels.bincount(minlength=outcomes)[guesses]
    log_sizes = guesses.bincount()[guesses].log()
    return {
        "constant": constant,
        # A margin of 1 is a label's own. Nearing it says less and less.
        "margin": 1 - (1 - margin(scores.final, guesses).clamp(max=1)) ** 2,
        "score": _at(scores.final, guesses),
        "neighbours": _at(geometry.around(votes), guesses),
        "early_name": early * _at(scores.named, guesses),
        "early": early * constant,
        # Where a few labels seem to cover the whole pile, scores are high, right or wrong.
        "familiarity": min(scores.familiarity, _MOST_FAMILIAR) * constant,
        # Scores are low in a class that has few labels, right or wrong.
        "new_class": _NEW_CLASS_LABELS / (_NEW_CLASS_LABELS + class_labels),
        # A class that has grown larger than the others has often swallowed a part of one.
        "class_size": (log_sizes - log_sizes.mean()).clamp(min=_SMALLEST_SIZE),
    }


def weigh(signs: dict[str, Tensor]) -> Tensor:
    return torch.stack([weight * signs[name] for name, weight in WEIGHTS.items()]).sum(0)


def margin(scores: Tensor, outcomes: Tensor) -> Tensor:
    """How far these outcomes' scores are above the best of the others."""
    return _at(scores, outcomes) - scores.scatter(1, outcomes[:, None], -math.inf).amax(1)


def _at(values: Tensor, outcomes: Tensor) -> Tensor:
    return values.gather(1, outcomes[:, None])[:, 0]
