"""From the rows that a folder or a manifest lists to a set of images."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lira_pl.errors import LiraError
from lira_pl.images.picture import Picture
from lira_pl.sources.image_set import ImageSet, Split
from lira_pl.sources.names import SPLITS, match_classes, tidy, usual_spellings


class Row(NamedTuple):
    path: Path
    label: str = ""  # The class's name, if it is known.
    split: str = "train"
    group: str = ""


def image_set(
    name: str, rows: Sequence[Row], folder: Path | None, empty_classes: Iterable[str] = ()
) -> ImageSet:
    trained = [row.label for row in rows if row.split == "train"]
    spellings = usual_spellings(Counter([*trained, *empty_classes]))
    if not (class_names := sorted(set(spellings.values()))):
        raise LiraError(f"{name} has no training images. Add a train split, or have no splits.")
    has_groups = any(row.group for row in rows)

    def split_of(split: str) -> Split:
        its = [row for row in rows if row.split == split]
        names = (spellings.get(row.label, row.label) for row in its)
        labels = match_classes(names, class_names, f"{name}'s {split} split")
        groups = np.array([tidy(row.group) for row in its], str) if has_groups else None
        return Split([Picture.at(row.path) for row in its], np.array(labels, np.int64), groups)

    present = {"train", *(row.split for row in rows)}
    splits = {split: split_of(split) for split in SPLITS if split in present}
    return ImageSet(name, class_names, splits, "given", folder)
