"""Making sure that copies count once, and that no image is tested beside a related one."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from lira_pl.adapters.algebra import unit
from lira_pl.errors import LiraError, listed
from lira_pl.images.related.features import copied_rows, group_features
from lira_pl.images.related.groupings import joined, named_groups, numbered
from lira_pl.images.related.pictures import group_pictures
from lira_pl.sources.items import Items

log = logging.getLogger(__name__)

_NAMES_SHOWN = 5


def grouped_together(sets: Sequence[Items], cache: Path | None) -> list[Items]:
    """Number the `copies` and the `related` images over all the sets, named groups included."""
    plain = [one.features["original"] for one in sets]
    if len({features.shape[1] for features in plain}) > 1:
        raise LiraError("The validation features are of another width. Use the same backbone.")
    starts = np.cumsum([0, *map(len, sets)])
    known = np.concatenate([one.groups + at for one, at in zip(sets, starts, strict=False)])
    if all(one.pictures and not one.curated for one in sets):  # Pixels show more than features.
        pictures = [picture for one in sets for picture in one.pictures]
        copies = numbered(np.array([picture.digest for picture in pictures]))
        is_searched = len(sets) == 1 and sets[0].related is not None
        found = known if is_searched else group_pictures(pictures, cache)
    else:
        copies = copied_rows(torch.cat(plain))
        found = group_features(torch.cat(plain), np.concatenate([one.labels for one in sets]))
    names = [np.full(len(one), "") if one.group_names is None else one.group_names for one in sets]
    related = joined(copies, found, known, named_groups(np.concatenate(names)))
    return [
        replace(one, copies=copies[start:end], related=related[start:end])
        for one, start, end in zip(sets, starts, starts[1:], strict=False)
    ]


def distinct_support(support: Items) -> Items:
    """Every image, but only one of the copies in a class, in an order of their own."""
    support = _shuffled_by_content(support)
    # Folds go by position and by group number, so both come from the images' content.
    support = support.take(np.argsort(support.labels, kind="stable"))
    if support.copies is None:
        return support
    kept = _firsts(np.column_stack([support.copies, support.labels]))
    for shared in np.flatnonzero(np.bincount(support.copies[kept]) > 1):
        twins = support.take(kept & (support.copies == shared))
        log.warning("One image is in two classes: %s", listed(twins.paths))
    return _only(support, kept, "support images, as copies of others in their class")


def independent_validation(validation: Items, support: Items | None) -> Items:
    """One image of each group that has no support image, as a certificate needs separate ones."""
    unseen = ~np.isin(
        np.asarray(validation.related), np.asarray(support.related if support else [])
    )
    if not unseen.any():
        raise LiraError(
            "Every validation image is a support image too, or is related to one: a near-copy, an "
            "edit, a frame of the same burst or a member of the same group. Give other images."
        )
    validation = _only(
        validation, unseen, "validation images, as the support set has seen them or related images"
    )
    validation = _shuffled_by_content(validation)
    first = _firsts(validation.groups)
    return _only(validation, first, "validation images, so that related images count once")


def _firsts(values: np.ndarray) -> np.ndarray:
    """Marks the first row of each value."""
    return np.isin(np.arange(len(values)), np.unique(values, axis=0, return_index=True)[1])


def _shuffled_by_content(images: Items) -> Items:
    """In an order that looks random, and is the same however the images were listed."""
    rows = unit(images.features["original"])
    direction = torch.randn(rows.shape[1], generator=torch.Generator().manual_seed(0))
    return images.take((rows * direction).sum(1).argsort(stable=True).numpy())


def _only(images: Items, kept: np.ndarray, why: str) -> Items:
    if not kept.all():
        names = listed(images.take(~kept).paths, _NAMES_SHOWN)
        log.warning("Left out %d of %d %s: %s", (~kept).sum(), len(kept), why, names)
    return images.take(kept)
