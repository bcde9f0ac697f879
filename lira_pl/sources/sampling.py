"""Seeded draws of rows. NumPy keeps RandomState's stream the same in every release."""

from collections.abc import Collection, Sequence

import numpy as np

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


def split_rows(labels: np.ndarray, shares: Sequence[float]) -> list[np.ndarray]:
    """Cut each class into parts of these shares, and the rest. The first is never left empty."""
    parts = []
    for rows in shuffled_classes(labels, SPLIT_SEED):
        sizes = [round(share * len(rows)) for share in shares]
        parts.append(np.split(rows, np.cumsum([max(1, sizes[0]), *sizes[1:]])))
    return [np.sort(np.concatenate(part)) for part in zip(*parts, strict=True)]
