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


def noisy_labels(labels: np.ndarray, share: float, seed: int) -> np.ndarray:
    """Random pairs of images of different classes exchange labels, so no class changes its size.

    The number of pairs is rounded at random, so `share` is the expected share of wrong labels.
    """
    generator, noisy = np.random.RandomState([seed, *_NOISE]), labels.copy()
    pairs = int(share * len(labels) / 2 + generator.uniform())
    unpaired: list[int] = []  # They are always of one class.
    for row in generator.permutation(len(labels)).tolist():
        if not pairs:
            break
        if unpaired and labels[unpaired[-1]] != labels[row]:
            other, pairs = unpaired.pop(), pairs - 1
            noisy[[row, other]] = labels[[other, row]]
        else:
            unpaired.append(row)
    if pairs:
        wrong = int((noisy != labels).sum())
        log.warning("--label-noise could change only %d of %d labels.", wrong, len(labels))
    return noisy
