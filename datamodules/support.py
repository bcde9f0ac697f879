"""Support sets that are harder than K right labels for every class."""

import logging

import numpy as np

log = logging.getLogger(__name__)

# A class's rows are shuffled by [seed, label], so these streams have a key of another length.
_RANKS, _NOISE = (0, 1), (0, 2)


def uneven_shots(classes: int, shots: int, imbalance: float, seed: int) -> np.ndarray:
    """The usual long tail: the class of rank r has K·imbalance^(−r/(C − 1)) images, at least 1."""
    ranks = np.random.RandomState([seed, *_RANKS]).permutation(classes)
    return np.rint(shots * imbalance ** (-ranks / (classes - 1))).astype(np.int64).clip(min=1)


def noisy_order(labels: np.ndarray, share: float, seed: int) -> np.ndarray:
    """The image that each label goes to. Random pairs of different classes exchange places.

    The labels stay where they are, since an image's place would otherwise tell its true class.
    The number of pairs is rounded at random, so `share` is the expected share of wrong labels.
    """
    generator, order = np.random.RandomState([seed, *_NOISE]), np.arange(len(labels))
    pairs = int(share * len(labels) / 2 + generator.uniform())
    unpaired: list[int] = []  # They are always of one class.
    for row in generator.permutation(len(labels)).tolist():
        if not pairs:
            break
        if unpaired and labels[unpaired[-1]] != labels[row]:
            other, pairs = unpaired.pop(), pairs - 1
            order[[row, other]] = other, row
        else:
            unpaired.append(row)
    if pairs:
        wrong = int((labels[order] != labels).sum())
        log.warning("--label-noise could change only %d of %d labels.", wrong, len(labels))
    return order
