"""Features by split and row: the one form in which episodes see any dataset."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

from lira_pl.adapters import Features
from lira_pl.errors import LiraError, listed
from lira_pl.images.picture import Picture
from lira_pl.images.related.groupings import joined, named_groups, numbered
from lira_pl.images.views import View, augmented_views
from lira_pl.sources.origin import FeatureOrigin
from lira_pl.sources.sampling import SPLIT_SEED, subset_rows, support_rows

log = logging.getLogger(__name__)

_LIMITED = "+"  # In the name of a split, this comes before each limit.


@dataclass(frozen=True)
class EvaluationProtocol:
    """An entry of configs/protocols.yaml."""

    views: int
    crop_area: float
    centre_crop: bool
    raw_prototypes: bool
    underscores: bool

    @property
    def support_views(self) -> tuple[View, ...]:
        return augmented_views(self.views, self.crop_area, self.centre_crop)


@dataclass(frozen=True)
class Limits:
    per_class: int | None = None
    val: int | None = None
    test: int | None = None

    def rows(self, split: str, labels: np.ndarray) -> np.ndarray:
        if split != "train":
            return subset_rows(len(labels), getattr(self, split))
        return np.sort(support_rows(labels, self.per_class or len(labels), SPLIT_SEED))

    def split_name(self, whole: str, labels: Mapping[str, np.ndarray]) -> str:
        """The split's name, with each limit that leaves something out."""
        limits = {"train": f"{self.per_class}-a-class", "val": self.val, "test": self.test}
        cut = [s for s, values in labels.items() if len(self.rows(s, values)) < len(values)]
        return whole + "".join(f"{_LIMITED}{split}{limits[split]}" for split in cut)


class Source(ABC):
    name: str
    backbone: str
    split_name: str
    class_names: list[str]
    protocol: EvaluationProtocol
    origin: FeatureOrigin
    labels: dict[str, np.ndarray]  # By split: "train", and "val" and "test" where there are any.
    items: dict[str, Sequence[str]]  # What to call each row.
    group_names: dict[str, np.ndarray]  # Each row's patient or the like, for the splits that say.
    copies: dict[str, np.ndarray]  # Near-copies share a value, where they have been sought.
    unreadable: dict[tuple[str, int], str]  # The reason, by split and row, as far as is known.

    @property
    @abstractmethod
    def text(self) -> Tensor: ...

    @property
    @abstractmethod
    def logit_scale(self) -> float: ...

    @property
    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """Everything about the data and the encoder that changes the original features."""

    @property
    def encoder_adapter(self) -> str | None:
        """The fingerprint of what made the adapted features, if there are any."""
        return self.origin.encoder_adapter

    @cached_property
    def groups(self) -> dict[str, np.ndarray]:
        """Each row's group, for the splits in which some rows belong together."""
        found = {}
        for split, labels in self.labels.items():
            groupings = [named_groups(self.group_names[split])] if split in self.group_names else []
            groupings += [numbered(self.copies[split])] if split in self.copies else []
            if groupings and (groups := joined(*groupings)).max() + 1 < len(labels):
                found[split] = groups
        return found

    def identity_for(self, adapted: bool) -> dict[str, Any]:
        return self.identity | ({"encoder_adapter": self.encoder_adapter} if adapted else {})

    @abstractmethod
    def read(self, split: str, rows: np.ndarray) -> tuple[Features, np.ndarray]:
        """The features of those rows that can be read, and those rows.

        Training features are rows × views × D, and the others rows × D.
        """

    def read_all(self, split: str) -> tuple[Features, np.ndarray]:
        return self.read(split, np.arange(len(self.labels[split])))

    def read_support(self, shots: int, seed: int) -> tuple[Features, np.ndarray]:
        """An unreadable image gives its place to the next one of its class."""
        while True:
            wanted = self.support_rows(shots, seed)
            features, rows = self.read("train", wanted)
            if len(rows) == len(wanted):
                return features, rows

    def support_rows(self, shots: int, seed: int) -> np.ndarray:
        return support_rows(self.labels["train"], shots, seed, self.unreadable_rows("train"))

    def unreadable_rows(self, split: str) -> list[int]:
        return [row for its_split, row in self.unreadable if its_split == split]

    def encode_share(self, split: str, rows: np.ndarray, rank: int, ranks: int) -> None:  # noqa: B027
        """Do this rank's part of the work that `read` would need, if there is any."""

    def picture(self, split: str, row: int) -> Picture | None:
        return None

    @property
    def is_test_subset(self) -> bool:
        """Whether a limit left test images out, now or when a bank was made."""
        return _LIMITED + "test" in self.split_name

    @property
    def unreadable_items(self) -> dict[str, str]:
        return {
            self.items[split][row]: why for (split, row), why in sorted(self.unreadable.items())
        }

    def require_every_class(self, unless_empty: bool = False) -> None:
        """With `unless_empty`, a class may have no image at all, but not only unreadable ones."""
        if len(self.class_names) < 2:
            raise LiraError(f"{self.name} has only one class. Classifying takes at least two.")
        listed_sizes = np.bincount(self.labels["train"], minlength=len(self.class_names))
        empty = [name for name, n in zip(self.class_names, listed_sizes, strict=True) if not n]
        allowed = empty if unless_empty else []
        if allowed:
            log.warning("These classes have no image, and rely on their names: %s", listed(empty))
        if absent := [name for name, n in self._class_sizes() if not n and name not in allowed]:
            raise LiraError(
                f"{self.name} has no readable training image of: {listed(absent)}. "
                "Add one, or remove the class."
            )

    def report_short_classes(self, shots: int) -> None:
        if short := [f"{name} ({count})" for name, count in self._class_sizes() if count < shots]:
            log.warning(
                "%s: classes with fewer than %d training images give all that they have: %s",
                *(self.name, shots, listed(short, 100)),
            )

    def _class_sizes(self) -> Iterator[tuple[str, int]]:
        labels = np.delete(self.labels["train"], self.unreadable_rows("train"))
        counts = np.bincount(labels, minlength=len(self.class_names))
        return zip(self.class_names, counts.tolist(), strict=True)
