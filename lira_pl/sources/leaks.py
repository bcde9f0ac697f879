"""Keeping each group of images within one of the splits that a user has given."""

import logging
from collections.abc import Mapping, Sequence, Sized

import numpy as np

from lira_pl.errors import LiraError, listed

log = logging.getLogger(__name__)


def by_split(values: np.ndarray, splits: Mapping[str, Sized]) -> dict[str, np.ndarray]:
    """Part the values of all the splits' rows, which stand end to end."""
    ends = np.cumsum([*map(len, splits.values())])
    return dict(zip(splits, np.split(values, ends[:-1]), strict=True))


def unleaked_rows(
    name: str, groups: Mapping[str, np.ndarray], items: Mapping[str, Sequence[str]]
) -> dict[str, np.ndarray]:
    """Each split's rows whose group is in no earlier split. A split with none is left out."""
    seen, left_out = groups["train"], []
    kept: dict[str, np.ndarray] = {"train": np.arange(len(seen))}
    for split in (split for split in ("test", "val") if split in groups):
        leaked = np.isin(groups[split], seen)
        left_out += [items[split][row] for row in np.flatnonzero(leaked).tolist()]
        seen = np.concatenate([seen, groups[split]])
        if not leaked.all():
            kept[split] = np.flatnonzero(~leaked)
        elif len(leaked) and "test" not in kept:
            raise LiraError(
                f"Every {split} image of {name} is a near-copy of a training image, or shares a "
                "named group with one, so a score would prove nothing. Give other images, or "
                f"remove the {split} split."
            )
    if left_out:
        log.warning(
            "Left out %d test or validation images, as near-copies of images in another split "
            "or members of a group there: %s",
            *(len(left_out), listed(left_out)),
        )
    return kept
