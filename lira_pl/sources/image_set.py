"""Labelled images, wherever they came from."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from lira_pl.encoders.prompts import DEFAULT_TEMPLATES
from lira_pl.errors import LiraError
from lira_pl.images.picture import Picture
from lira_pl.images.related.groupings import joined, named_groups, numbered
from lira_pl.images.rules import PixelRules
from lira_pl.sources.leaks import by_split, unleaked_rows
from lira_pl.sources.names import SPLITS
from lira_pl.sources.sampling import SPLIT_SEED, split_rows

log = logging.getLogger(__name__)

DEFAULT_SHARES = (0.5, 0.2)  # Of train and val. The rest is test.


@dataclass(frozen=True)
class Split:
    pictures: list[Picture]
    labels: np.ndarray
    group_names: np.ndarray | None = None  # Text, such as a patient or a video. "" is no group.
    copies: np.ndarray | None = None  # Near-copies share a number, once they have been sought.

    @classmethod
    def of(cls, rows: Iterable[tuple[Picture, int]]) -> "Split":
        pairs = list(rows)
        return cls([picture for picture, _ in pairs], np.array([c for _, c in pairs], np.int64))

    @classmethod
    def concatenate(cls, splits: Sequence["Split"]) -> "Split":
        """The splits of one set, end to end."""

        def column(name: str) -> Any:
            parts = [getattr(split, name) for split in splits]
            return None if parts[0] is None else np.concatenate(parts)

        pictures = [picture for split in splits for picture in split.pictures]
        return cls(pictures, *map(column, ("labels", "group_names", "copies")))

    def take(self, rows: np.ndarray) -> "Split":
        optional = (None if one is None else one[rows] for one in (self.group_names, self.copies))
        return Split([self.pictures[row] for row in rows], self.labels[rows], *optional)

    @property
    def groups(self) -> np.ndarray:
        """Each row's group. Rows that are near-copies, or share a group name, are in one."""
        copies = np.arange(len(self.labels)) if self.copies is None else numbered(self.copies)
        if self.group_names is None:
            return copies
        return joined(copies, named_groups(self.group_names))


@dataclass(frozen=True)
class Cut:
    """How splits were made by seed, so that they can be made again once the groups are known."""

    names: Sequence[str]
    shares: Sequence[float]
    rows: np.ndarray  # Where the rows of those splits, end to end, stood before the cut.


@dataclass(frozen=True)
class ImageSet:
    name: str
    class_names: list[str]
    splits: dict[str, Split]  # "train", and "val" and "test" where there are any.
    split_name: str
    folder: Path | None = None  # The folder that holds nothing but the dataset.
    templates: Sequence[str] = DEFAULT_TEMPLATES
    clap_templates: Sequence[str] = ()  # What CLAP's protocol adds.
    curated: bool = False  # A shipped benchmark is used as it is, copies and all.
    cut: Cut | None = None

    @property
    def pictures(self) -> list[Picture]:
        return [picture for split in self.splits.values() for picture in split.pictures]

    def with_rules(self, rules: PixelRules) -> "ImageSet":
        splits = {
            name: replace(split, pictures=[one.with_rules(rules) for one in split.pictures])
            for name, split in self.splits.items()
        }
        return replace(self, splits=splits)

    def with_test_split(self) -> "ImageSet":
        splits = self.splits
        if "test" in splits:
            return self
        if "val" in splits:
            log.warning("%s has no test split, so its validation images are the test.", self.name)
            splits = {"train": splits["train"], "test": splits["val"]}
            return replace(self, splits=splits, split_name="val-as-test")
        return replace(self.cut_by_seed(DEFAULT_SHARES), split_name=seeded_name(DEFAULT_SHARES))

    def cut_by_seed(self, shares: Sequence[float], names: Sequence[str] = SPLITS) -> "ImageSet":
        """Cut the training split into the splits of these names, by whole groups."""
        whole = self.splits["train"]
        parts = split_rows(whole.labels, shares, groups := whole.groups)
        if len(groups) > groups.max() + 1 and sum(shares) < 1 and not len(parts[-1]):
            raise LiraError(
                f"{self.name} cannot be split: the images of each class are near-copies of one "
                "another, or in one named group. Add images of other scenes or groups."
            )
        splits = self.splits | dict(zip(names, map(whole.take, parts), strict=True))
        return replace(self, splits=splits, cut=Cut(names, shares, np.concatenate(parts)))

    def grouped(self, cache: Path | None = None) -> "ImageSet":
        """Find the near-copies, and keep every group within one split.

        A seeded split is made again by whole groups. In a given split, the test and validation
        images whose group is in an earlier split are left out.
        """
        if self.curated:
            return self
        images = self._uncut()._with_copies(cache)._without_leaks()
        return images.cut_by_seed(self.cut.shares, self.cut.names) if self.cut else images

    def _uncut(self) -> "ImageSet":
        if not self.cut:
            return self
        whole = Split.concatenate([self.splits[name] for name in self.cut.names])
        given = {name: split for name, split in self.splits.items() if name not in self.cut.names}
        splits = {"train": whole.take(self.cut.rows.argsort()), **given}
        return replace(self, splits=splits, cut=None)

    def _with_copies(self, cache: Path | None) -> "ImageSet":
        if self.splits["train"].copies is not None:
            return self
        from lira_pl.images.related.pictures import group_pictures  # Listing needs no torch.

        copies = self._by_split(group_pictures(self.pictures, cache))
        splits = {name: replace(split, copies=copies[name]) for name, split in self.splits.items()}
        return replace(self, splits=splits)

    def _without_leaks(self) -> "ImageSet":
        groups = self._by_split(Split.concatenate([*self.splits.values()]).groups)
        items = {name: [one.name for one in split.pictures] for name, split in self.splits.items()}
        kept = unleaked_rows(self.name, groups, items)
        return replace(self, splits={n: self.splits[n].take(rows) for n, rows in kept.items()})

    def _by_split(self, values: np.ndarray) -> dict[str, np.ndarray]:
        return by_split(values, {name: split.labels for name, split in self.splits.items()})


def seeded_name(shares: Sequence[float]) -> str:
    percents = [round(100 * share) for share in shares]
    return f"seed{SPLIT_SEED}-" + "/".join(map(str, [*percents, 100 - sum(percents)]))
