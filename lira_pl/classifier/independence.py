"""Making sure that copies count once, and that no image is tested beside a related one."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lira_pl.adapters.algebra import unit
from lira_pl.adapters.task import Features
from lira_pl.classifier.examples import Examples
from lira_pl.errors import LiraError, listed
from lira_pl.images.picture import Picture
from lira_pl.images.related.features import copied_rows, group_features
from lira_pl.images.related.groupings import joined, named_groups, numbered
from lira_pl.images.related.pictures import group_pictures

log = logging.getLogger(__name__)

_NAMES_SHOWN = 5


@dataclass(frozen=True)
class Ungrouped:
    """Labelled images, with whatever can tell which of them belong together."""

    features: Features  # Images × views × D.
    labels: Tensor
    items: Sequence[str]
    pictures: Sequence[Picture] | None = None  # Pixels show relatives better than features do.
    group_names: Sequence[str] | None = None  # Such as patients. "" is no group.
    known_related: Sequence[str] | None = None  # As an earlier search has found them.


def grouped(sets: Sequence[Ungrouped], cache: Path | None) -> list[Examples]:
    """Find the groups over all the sets together."""
    plain = [one.features["original"][:, 0] for one in sets]
    if len({features.shape[1] for features in plain}) > 1:
        raise LiraError("The validation features are of another width. Use the same backbone.")
    sizes = [len(one.items) for one in sets]
    known = _numbered([one.known_related for one in sets], sizes)
    if all(one.pictures is not None for one in sets):
        pictures = [picture for one in sets for picture in one.pictures or ()]
        copies = numbered(np.array([picture.digest for picture in pictures]))
        is_searched = len(sets) == 1 and sets[0].known_related is not None
        found = known if is_searched else group_pictures(pictures, cache)
    else:
        copies = copied_rows(torch.cat(plain))
        found = group_features(torch.cat(plain), torch.cat([one.labels for one in sets]).numpy())
    groups = joined(copies, found, known, _numbered([one.group_names for one in sets], sizes))
    parts = (np.split(numbers, np.cumsum(sizes)[:-1]) for numbers in (copies, groups))
    return [
        Examples(one.features, one.labels, one.items, *numbers)
        for one, *numbers in zip(sets, *parts, strict=True)
    ]


def distinct_support(support: Examples) -> Examples:
    """Every image, but only one of the copies in a class, in an order of their own."""
    support = _in_content_order(support)
    pairs = np.column_stack([support.copies, support.labels.numpy()])
    kept = np.zeros(len(support), bool)
    kept[np.unique(pairs, axis=0, return_index=True)[1]] = True
    support = _only(support, kept, "support images, as copies of others in their class")
    for shared in np.flatnonzero(np.bincount(support.copies) > 1):
        twins = support.take(support.copies == shared)
        log.warning("One image is in two classes: %s", listed(twins.items))
    return support


def independent_validation(validation: Examples, support: Examples | None) -> Examples:
    """One image of each group that has no support image, as a certificate needs separate ones."""
    unseen = ~np.isin(validation.groups, support.groups if support else [])
    if not unseen.any():
        raise LiraError(
            "Every validation image is a support image too, or is related to one: a near-copy, an "
            "edit, a frame of the same burst or a member of the same group. Give other images."
        )
    validation = _only(
        validation, unseen, "validation images, as the support set has seen them or related images"
    )
    validation = validation.take(_shuffled_by_content(validation))
    first = np.zeros(len(validation), bool)
    first[np.unique(validation.groups, return_index=True)[1]] = True
    return _only(validation, first, "validation images, so that related images count once")


def _numbered(names: Sequence[Sequence[str] | None], sizes: Sequence[int]) -> np.ndarray:
    padded = (some or [""] * size for some, size in zip(names, sizes, strict=True))
    return named_groups(np.array([name for some in padded for name in some], str))


def _shuffled_by_content(images: Examples) -> np.ndarray:
    """An order that looks random, and is the same however the images were listed."""
    rows = unit(images.plain_views)
    direction = torch.randn(rows.shape[1], generator=torch.Generator().manual_seed(0))
    return (rows * direction).sum(1).argsort(stable=True).numpy()


def _in_content_order(support: Examples) -> Examples:
    """Folds go by position and by group number, so both come from the images' content."""
    order = _shuffled_by_content(support)
    return support.take(order[np.argsort(support.labels.numpy()[order], kind="stable")])


def _only(images: Examples, kept: np.ndarray, why: str) -> Examples:
    if not kept.all():
        names = listed(images.take(~kept).items, _NAMES_SHOWN)
        log.warning("Left out %d of %d %s: %s", (~kept).sum(), len(kept), why, names)
    return images if kept.all() else images.take(kept)
