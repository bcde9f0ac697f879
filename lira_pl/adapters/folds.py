"""Which support images each fold of a cross-validation holds out."""

import numpy as np
import torch
from torch import Tensor


def held_out_images(labels: Tensor, count: int) -> Tensor:
    """A folds × N mask. Each class's images go round the folds, but a class's only image stays."""
    counts, order = labels.bincount(), labels.argsort(stable=True)
    rank = order.argsort() - (counts.cumsum(0) - counts)[labels]
    folds = torch.arange(count, device=labels.device)
    return (rank % count == folds[:, None]) & (counts[labels] > 1)


def held_out_groups(labels: Tensor, groups: Tensor, count: int) -> Tensor:
    """The same for whole groups, which may span classes. No fold takes all of a class."""
    classes_of: dict[int, set[int]] = {}
    for group, label in zip(groups.tolist(), labels.tolist(), strict=True):
        classes_of.setdefault(group, set()).add(label)
    taken = np.zeros((len(labels.bincount()), count), int)  # The groups of a class in a fold.
    fold_of = {}
    for group, classes in classes_of.items():
        fold_of[group] = int(taken[list(classes)].sum(0).argmin())
        taken[list(classes), fold_of[group]] += 1
    at_risk = set(np.flatnonzero((taken > 0).sum(1) == 1).tolist())
    for group, classes in classes_of.items():
        if classes & at_risk:
            fold_of[group] = -1  # It is never held out.
            at_risk -= classes
    fold = labels.new_tensor([fold_of[group] for group in groups.tolist()])
    return fold == torch.arange(count, device=labels.device)[:, None]
