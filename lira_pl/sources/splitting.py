"""Giving each row its split, so that no group of images lies in two."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from lira_pl.errors import LiraError, listed
from lira_pl.sources.items import Cut, Items
from lira_pl.sources.names import SPLITS
from lira_pl.sources.sampling import SPLIT_SEED, split_rows, subset_rows, support_rows

log = logging.getLogger(__name__)

DEFAULT_SHARES = (0.5, 0.2)  # Of train and val. The rest is test.


def with_test_split(items: Items) -> Items:
    if "test" in items.splits:
        return items
    if "val" not in items.splits:
        return cut_by_seed(items, Cut(SPLITS, DEFAULT_SHARES), seeded_name(DEFAULT_SHARES))
    log.warning("%s has no test split, so its validation images are the test.", items.name)
    split = np.where(items.is_in("val"), "test", "train")
    return replace(items, split=split, split_name="val-as-test")


def cut_by_seed(items: Items, cut: Cut, split_name: str) -> Items:
    """Cut the training split into several, by whole groups."""
    whole, rows = items.splits["train"], np.flatnonzero(items.is_in("train"))
    parts = split_rows(whole.labels, cut.shares, whole.groups)
    if whole.has_groups and sum(cut.shares) < 1 and not len(parts[-1]):
        raise LiraError(
            f"{items.name} cannot be split: the images of each class are all related, or in one "
            "named group. Add images of other scenes or groups."
        )
    split = np.full(len(items), "train") if items.split is None else items.split.copy()
    for name, part in zip(cut.names, parts, strict=True):
        split[rows[part]] = name
    return replace(items, split=split, split_name=split_name, cut=cut)


def seeded_name(shares: tuple[float, ...]) -> str:
    percents = [round(100 * share) for share in shares]
    return f"seed{SPLIT_SEED}-" + "/".join(map(str, [*percents, 100 - sum(percents)]))


def grouped(items: Items, cache: Path | None = None) -> Items:
    """Find the related images, and keep every group within one split.

    A seeded split is made again by whole groups. In a given split, the test and validation
    images whose group is in an earlier split are left out.
    """
    from lira_pl.images.related.pictures import group_pictures  # Listing needs no torch.

    if items.curated:
        return items
    if items.related is None:
        items = replace(items, related=group_pictures(items.pictures, cache))
    if not (cut := items.cut):
        return without_leaks(items)
    whole = replace(items, split=np.where(items.is_in(*cut.names), "train", "test"))
    return cut_by_seed(without_leaks(whole), cut, items.split_name)


def without_leaks(items: Items) -> Items:
    """Without the rows whose group is in an earlier split. The order is train, test, val."""
    earlier, leaked = items.is_in("train"), np.zeros(len(items), bool)
    for place, split in enumerate(split for split in ("test", "val") if split in items.splits):
        its = items.is_in(split)
        leaked |= its & np.isin(items.groups, items.groups[earlier])
        earlier = earlier | its
        if place == 0 and leaked[its].all():
            raise LiraError(
                f"Every {split} image of {items.name} is related to a training image, so a score "
                f"would prove nothing. Give other images, or remove the {split} split."
            )
    if leaked.any():
        log.warning(
            "Left out %d test or validation images, as they are related to images in another "
            "split: %s",
            *(leaked.sum(), listed(items.take(leaked).paths)),
        )
    return items.take(~leaked)


def limited(items: Items, per_class: int | None, val: int | None, test: int | None) -> Items:
    """A fixed random subset. The split's name gains each limit that leaves something out."""
    limits, kept = {"train": per_class, "val": val, "test": test}, np.ones(len(items), bool)
    name = items.split_name
    for split, its in items.splits.items():
        if (limit := limits[split]) is None or not its:
            continue
        is_train = split == "train"
        rows = (
            support_rows(its.labels, limit, SPLIT_SEED)
            if is_train
            else subset_rows(len(its), limit)
        )
        if len(rows) < len(its):
            kept[np.delete(np.flatnonzero(items.is_in(split)), rows)] = False
            name += f"+{split}{limit}{'-a-class' * is_train}"
    return replace(items.take(kept), split_name=name)
