"""From the rows that a folder or a manifest lists to a set of images."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lira_pl.errors import LiraError, listed
from lira_pl.images.picture import Picture
from lira_pl.sources.image_set import ImageSet, Split
from lira_pl.sources.names import SPLITS, match_classes, tidy

log = logging.getLogger(__name__)


class Row(NamedTuple):
    path: Path
    label: str = ""  # The class's name, if it is known.
    split: str = "train"
    group: str = ""


def image_set(
    name: str, rows: Sequence[Row], folder: Path | None, empty_classes: Iterable[str] = ()
) -> ImageSet:
    labels = {row.label for row in rows if row.split == "train"}
    if not (class_names := sorted({tidy(label) for label in (*labels, *empty_classes)})):
        raise LiraError(f"{name} has no training images. Add a train split, or have no splits.")
    spellings = Counter(class_name.casefold() for class_name in class_names)
    if alike := [one for one in class_names if spellings[one.casefold()] > 1]:
        log.warning(
            "Kept as separate classes, though only letter case parts them: %s", listed(alike)
        )
    has_groups = any(row.group for row in rows)

    def split_of(split: str) -> Split:
        its = [row for row in rows if row.split == split]
        labels = match_classes((row.label for row in its), class_names, f"{name}'s {split} split")
        groups = np.array([tidy(row.group) for row in its], str) if has_groups else None
        return Split([Picture.at(row.path) for row in its], np.array(labels, np.int64), groups)

    present = {"train", *(row.split for row in rows)}
    splits = {split: split_of(split) for split in SPLITS if split in present}
    return ImageSet(name, class_names, splits, "given", folder)
