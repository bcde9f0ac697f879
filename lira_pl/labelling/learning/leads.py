"""A guess's lead: the log odds that it is right on a typical pile, from a few signs."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from lira_pl.labelling.learning.geometry import Geometry
from lira_pl.labelling.learning.scoring import OutcomeScores

# A logistic regression on the design piles of docs/measurements.md: `benchmarks.labelling_weights`.
WEIGHTS = {
    "constant": 1.62,
    "margin": 2.82,
    "score": 0.99,
    "neighbours": 1.97,
    "early_name": 4.27,
    "early": -5.96,
    "familiarity": -5.04,
    "new_class": 1.67,
    "unseen_classes": -0.47,
}
# An earlier classifier saw the same features, so its errors are the process's too, and its backing
# makes a guess look surer than it is. This keeps the promise as often as a fresh start does.
_SHARED_ERRORS = {"earlier": -0.5}

SHARPNESS = 10.0  # Turns scores into odds among the outcomes.

_EARLY_LABELS, _NEW_CLASS_LABELS = 20, 5  # The k of two signs k / (k + labels).
_MOST_FAMILIAR = 0.75  # The design piles go no further, so nor does the sign.


def signs(
    scores: OutcomeScores, guesses: Tensor, rows: Tensor, labels: Tensor, geometry: Geometry
) -> dict[str, Tensor]:
    """Each is one number an image. `rows` are the labelled images, and `labels` their outcomes."""
    outcomes, constant = scores.final.shape[1], torch.ones(len(guesses))
    votes = (SHARPNESS * scores.final).softmax(1)
    votes[rows] = F.one_hot(labels, outcomes).float()
    early = _EARLY_LABELS / (_EARLY_LABELS + len(rows))
    class_labels = labels.bincount(minlength=outcomes)
    return {
        "constant": constant,
        # 2m − m², which levels off at m = 1: the margin of a one-hot label.
        "margin": 1 - (1 - margin(scores.final, guesses).clamp(max=1)) ** 2,
        "score": _at(scores.final, guesses),
        "neighbours": _at(geometry.around(votes), guesses),
        "early_name": early * _at(scores.named, guesses),
        "early": early * constant,
        # Where a few labels seem to cover the whole pile, scores are high, right or wrong.
        "familiarity": min(scores.familiarity, _MOST_FAMILIAR) * constant,
        # Scores are low in a class that has few labels, right or wrong.
        "new_class": _NEW_CLASS_LABELS / (_NEW_CLASS_LABELS + class_labels[guesses]),
        # A class with no label yet may be hiding inside another.
        "unseen_classes": (class_labels[:-1] == 0).float().mean() * constant,
        "earlier": _at(scores.earlier, guesses),
    }


def weigh(signs: dict[str, Tensor]) -> Tensor:
    weights = WEIGHTS | _SHARED_ERRORS
    return torch.stack([weight * signs[name] for name, weight in weights.items()]).sum(0)


def margin(scores: Tensor, outcomes: Tensor) -> Tensor:
    """How far these outcomes' scores are above the best of the others."""
    return _at(scores, outcomes) - scores.scatter(1, outcomes[:, None], -math.inf).amax(1)


def _at(values: Tensor, outcomes: Tensor) -> Tensor:
    return values.gather(1, outcomes[:, None])[:, 0]
