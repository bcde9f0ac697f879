"""Labelled images, wherever they came from."""

import logging
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from lira_pl.encoders.prompts import DEFAULT_TEMPLATES
from lira_pl.errors import LiraError, listed
from lira_pl.images.picture import Picture
from lira_pl.sources.sampling import SPLIT_SEED, split_rows

log = logging.getLogger(__name__)

SPLITS = ("train", "val", "test")
SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
DEFAULT_SHARES = (0.5, 0.2)  # Of train and val. The rest is test.


@dataclass(frozen=True)
class Split:
    pictures: list[Picture]
    labels: np.ndarray

    @classmethod
    def of(cls, rows: Iterable[tuple[Picture, int]]) -> "Split":
        pairs = list(rows)
        return cls([picture for picture, _ in pairs], np.array([c for _, c in pairs], np.int64))

    def take(self, rows: np.ndarray) -> "Split":
        return Split([self.pictures[row] for row in rows], self.labels[rows])

    def cut(self, shares: Sequence[float], names: Sequence[str] = SPLITS) -> dict[str, "Split"]:
        return dict(zip(names, map(self.take, split_rows(self.labels, shares)), strict=True))


@dataclass(frozen=True)
class ImageSet:
    name: str
    class_names: list[str]
    splits: dict[str, Split]  # "train", and "val" and "test" where there are any.
    split_name: str
    folder: Path | None = None  # The folder that holds nothing but the dataset.
    templates: Sequence[str] = DEFAULT_TEMPLATES
    clap_templates: Sequence[str] = ()  # What CLAP's protocol adds.
    curated: bool = False  # A published split is used as it is, copies and all.

    def with_test_split(self) -> "ImageSet":
        splits = self.splits
        if "test" in splits:
            return self
        if "val" in splits:
            log.warning("%s has no test split, so its validation images are the test.", self.name)
            splits = {"train": splits["train"], "test": splits["val"]}
            return replace(self, splits=splits, split_name="val-as-test")
        cut = splits["train"].cut(DEFAULT_SHARES)
        return replace(self, splits=cut, split_name=seeded_name(DEFAULT_SHARES))

    def without_copies(self) -> "ImageSet":
        """Drop the test and validation images that an earlier split also has."""
        if self.curated:
            return self
        seen: set[str | None] = set()
        splits: dict[str, Split] = {}
        for name in (name for name in ("train", "test", "val") if name in self.splits):
            pictures = self.splits[name].pictures
            digests = [picture.digest_if_readable() for picture in pictures]
            copied = np.array([digest in seen for digest in digests], bool)
            if copied.any():
                names = listed(pictures[row].name for row in np.flatnonzero(copied))
                log.warning("Left out of %s, as copies of images in another split: %s", name, names)
            splits[name] = self.splits[name].take(np.flatnonzero(~copied))
            seen |= set(digests) - {None}
        return replace(self, splits=splits)


def seeded_name(shares: Sequence[float]) -> str:
    percents = [round(100 * share) for share in shares]
    return f"seed{SPLIT_SEED}-" + "/".join(map(str, [*percents, 100 - sum(percents)]))


def tidy(name: str) -> str:
    """macOS stores accents as separate characters, and spreadsheets leave spaces."""
    return unicodedata.normalize("NFC", name).strip()


def match_classes(names: Iterable[str], class_names: Sequence[str], where: str) -> list[int]:
    """Each name's label. Letter case is ignored, unless it is all that parts two classes."""
    exact = {name: label for label, name in enumerate(class_names)}
    folded: dict[str, list[int]] = {}
    for name, label in exact.items():
        folded.setdefault(name.casefold(), []).append(label)
    tidied = [tidy(name) for name in names]
    found = [[exact[n]] if n in exact else folded.get(n.casefold(), []) for n in tidied]
    if unknown := sorted({n for n, labels in zip(tidied, found, strict=True) if len(labels) != 1}):
        raise LiraError(
            f"{where} has classes with no training images: {listed(unknown)}. "
            "Add images of them, correct their names, or remove them."
        )
    return [labels[0] for labels in found]


def from_named_rows(
    name: str, rows: Mapping[str, Sequence[tuple[Path, str]]], folder: Path | None
) -> ImageSet:
    """Make a set from each split's (path, class name) pairs."""
    rows = {split: pairs for split, pairs in rows.items() if pairs}
    if "train" not in rows:
        raise LiraError(f"{name} has no training images. Add a train split, or have no splits.")
    class_names = sorted({tidy(label) for _, label in rows["train"]})
    folded = [class_name.casefold() for class_name in class_names]
    if len(set(folded)) < len(folded):
        alike = [n for n in class_names if folded.count(n.casefold()) > 1]
        log.warning(
            "Kept as separate classes, though only letter case parts them: %s", listed(alike)
        )
    splits = {}
    for split, pairs in rows.items():
        labels = match_classes(
            (label for _, label in pairs), class_names, f"{name}'s {split} split"
        )
        splits[split] = Split.of(zip((Picture.at(path) for path, _ in pairs), labels, strict=True))
    return ImageSet(name, class_names, splits, "given", folder)
