"""From the rows that a folder or a manifest lists to a set of images."""

import logging
import re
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
    trained = [row.label for row in rows if row.split == "train"]
    spellings = _usual_spellings(Counter([*trained, *empty_classes]))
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


def _usual_spellings(uses: Counter[str]) -> dict[str, str]:
    """Cat and cat are one class, under the commoner name. The lone letters A and a are two."""
    usual: dict[str, str] = {}
    spellings = {}
    for name in sorted(uses, key=lambda name: (-uses[name], name)):
        key = re.sub(r"[^\W\d_]{2,}", lambda word: word[0].casefold(), tidy(name))
        spellings[name] = usual.setdefault(key, tidy(name))
    if changed := [f"{name} as {new}" for name, new in spellings.items() if tidy(name) != new]:
        log.warning(
            "Names that differ only in letter case are one class. Read %s.", listed(changed)
        )
    return spellings
