"""Seeded draws of rows. NumPy keeps RandomState's stream the same in every release."""

from collections.abc import Collection, Sequence

import numpy as np

from lira_pl.images.related.groupings import numbered

SPLIT_SEED = 0


def shuffled_classes(
    labels: np.ndarray, seed: int, without: Collection[int] = ()
) -> list[np.ndarray]:
    """The rows of each label from 0 up, in an order that depends on no other class."""
    order = np.argsort(labels, kind="stable")
    classes = np.split(order, np.bincount(labels).cumsum()[:-1])
    generator, shuffled = np.random.RandomState(), []
    for label, rows in enumerate(classes):
        generator.seed([seed, label])
        rows = generator.permutation(rows)
        shuffled.append(rows[~np.isin(rows, list(without))] if without else rows)
    return shuffled


def support_rows(
    labels: np.ndarray, shots: int, seed: int, without: Collection[int] = ()
) -> np.ndarray:
    """Up to `shots` rows of each class. A seed's larger sets contain its smaller ones."""
    return np.concatenate([rows[:shots] for rows in shuffled_classes(labels, seed, without)])


def subset_rows(count: int, limit: int | None) -> np.ndarray:
    return np.sort(np.random.RandomState(SPLIT_SEED).permutation(count)[:limit])


def split_rows(
    labels: np.ndarray, shares: Sequence[float], groups: np.ndarray | None = None
) -> list[np.ndarray]:
    """Cut each class into parts of these shares, and the rest. The first part has every class.

    With `groups`, the shares are of each class's groups, and a group goes whole into one part.
    """
    groups = np.arange(len(labels)) if groups is None else numbered(groups)
    any_shared = groups.max(initial=-1) + 1 < len(groups)
    parts = np.zeros(groups.max(initial=-1) + 1, np.int64)
    for members in shuffled_classes(_rarest_labels(labels, groups), SPLIT_SEED):
        sizes = [round(share * len(members)) for share in shares]
        ends = np.cumsum([max(1, sizes[0]), *sizes[1:]])
        if any_shared and sum(shares) < 1:  # Three long videos of a class must leave one to test.
            ends = ends.clip(max=max(1, len(members) - 1))
        parts[members] = ends.searchsorted(np.arange(len(members)), "right")
    for label in np.setdiff1d(labels, labels[parts[groups] == 0]):
        its_groups = groups[labels == label]  # Each of them was cut as part of another class.
        parts[its_groups[parts[its_groups].argmin()]] = 0
    return [np.flatnonzero(parts[groups] == part) for part in range(len(shares) + 1)]


def _rarest_labels(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each group, the one of its classes that has the fewest rows in the whole set."""
    order = np.lexsort((labels, np.bincount(labels)[labels], groups))
    return labels[order[np.unique(groups[order], return_index=True)[1]]]
