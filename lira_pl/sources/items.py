"""The one table of images, which every reader returns and every command works on."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lira_pl.encoders.prompts import DEFAULT_TEMPLATES
from lira_pl.errors import LiraError
from lira_pl.images.picture import Picture
from lira_pl.images.related.groupings import joined, named_groups
from lira_pl.images.rules import PixelRules
from lira_pl.images.views import CENTRE, View
from lira_pl.sources.names import SPLITS, match_classes

if TYPE_CHECKING:  # Listing needs no torch.
    from lira_pl.adapters import Features
    from lira_pl.encoders.extractor import FeatureExtractor

NO_LABEL = -1


class NoLabelsError(LiraError):
    """Data whose images could be predicted, but that does not say what their classes are."""


class Item(NamedTuple):
    """One row, as a reader finds it. An empty text is something that the data does not say."""

    picture: Picture
    label: str = ""
    split: str = ""
    group: str = ""
    columns: Mapping[str, str] = MappingProxyType({})

    @property
    def path(self) -> Path:
        return Path(self.picture.name)


class Cut(NamedTuple):
    """How splits were made by seed, so that they can be made again once the groups are known."""

    names: Sequence[str]
    shares: Sequence[float]  # Of each but the last.


@dataclass(frozen=True, eq=False)
class Items:
    """A row for each image. A column that the data does not have is None."""

    paths: list[str]  # What to call each image.
    labels: np.ndarray  # Places in `class_names`, or NO_LABEL.
    pictures: list[Picture] = field(default_factory=list)  # Features from elsewhere have none.
    split: np.ndarray | None = None  # train, val or test. Without it, every row is train.
    group_names: np.ndarray | None = None  # Text, such as a patient or a video. "" is no group.
    copies: np.ndarray | None = None  # Images of the same content share a number, once known.
    related: np.ndarray | None = None  # Related images share a value, once they have been sought.
    columns: Mapping[str, list[str]] = field(default_factory=dict)  # The data's other columns.
    view_features: "Features" = field(default_factory=dict)  # Rows × views × D by set, once read.
    row_numbers: np.ndarray | None = None  # See `rows`.

    class_names: list[str] = field(default_factory=list)
    name: str = ""
    split_name: str = "given"
    cut: Cut | None = None
    folder: Path | None = None  # The folder that holds nothing but the dataset.
    templates: Sequence[str] = DEFAULT_TEMPLATES
    clap_templates: Sequence[str] = ()  # What CLAP's protocol adds.
    curated: bool = False  # A shipped benchmark is used as it is, related images and all.

    @classmethod
    def of(cls, rows: Iterable[Item]) -> "Items":
        """Each spelling of a label is a class."""
        rows = list(rows)
        pictures, labels, splits, groups, cells = zip(*rows, strict=True) if rows else [()] * 5
        names = sorted(set(labels) - {""})
        places = {name: place for place, name in enumerate(names)} | {"": NO_LABEL}
        columns = dict.fromkeys(name for row in cells for name in row)
        return cls(
            [picture.name for picture in pictures],
            np.array([places[label] for label in labels], np.int64),
            list(pictures),
            np.array([split or "train" for split in splits]) if any(splits) else None,
            np.array(groups) if any(groups) else None,
            columns={name: [row.get(name, "") for row in cells] for name in columns},
            class_names=names,
        )

    def __len__(self) -> int:
        return len(self.paths)

    def take(self, rows: Any) -> "Items":
        """By index, by mask or by slice."""
        if not isinstance(rows, slice):
            rows = np.arange(len(self))[rows]
            if np.array_equal(rows, np.arange(len(self))):
                return self  # A large split's features are not copied.

        def taken(values: Any) -> Any:
            if isinstance(values, Mapping):
                return {name: taken(column) for name, column in values.items()}
            if isinstance(values, list) and isinstance(rows, np.ndarray):
                return [values[row] for row in rows.tolist()] if values else []
            return None if values is None else values[rows]

        return replace(self, **{name: taken(getattr(self, name)) for name in _BY_ROW})

    def is_in(self, *splits: str) -> np.ndarray:
        if self.split is None:
            return np.full(len(self), "train" in splits)
        return np.isin(self.split, splits)

    @cached_property
    def splits(self) -> dict[str, "Items"]:
        """Those that have rows, and train in any case."""
        parts = {name: self.take(self.is_in(name)) for name in SPLITS}
        return {name: part for name, part in parts.items() if part or name == "train"}

    def first_split(self, order: Sequence[str]) -> "Items":
        """The first of these splits that has rows."""
        return next(filter(None, map(self.splits.get, order)), self)

    @property
    def label_names(self) -> list[str]:
        """Each row's class, or "" if it has none."""
        names = [*self.class_names, ""]
        return [names[label] for label in self.labels.tolist()]

    @property
    def class_sizes(self) -> Counter[str]:
        sizes = np.bincount(self.labels[self.labels != NO_LABEL], minlength=len(self.class_names))
        return Counter(dict(zip(self.class_names, sizes.tolist(), strict=True)))

    def numbered(self) -> "Items":
        return replace(self, row_numbers=np.arange(len(self)))

    @property
    def rows(self) -> np.ndarray:
        """Where each row stood when the table was `numbered`."""
        return np.arange(len(self)) if self.row_numbers is None else self.row_numbers

    @cached_property
    def groups(self) -> np.ndarray:
        """Each row's group. Rows that are related, or share a group name, are in one."""
        related = np.arange(len(self)) if self.related is None else self.related
        return joined(
            related, *([] if self.group_names is None else [named_groups(self.group_names)])
        )

    @property
    def has_groups(self) -> bool:
        return self.groups.max(initial=-1) + 1 < len(self)

    @property
    def features(self) -> "Features":
        """Rows × D by set: those of each image's first view."""
        if not self.view_features:
            raise LiraError("These images have not been encoded. Get them from `read`.")
        return {name: views[:, 0] for name, views in self.view_features.items()}

    def with_rules(self, rules: PixelRules) -> "Items":
        return replace(self, pictures=[one.with_rules(rules) for one in self.pictures])

    def with_classes(self, class_names: Sequence[str], where: str) -> "Items":
        """The same labels, as places among these classes."""
        used = np.unique(self.labels[self.labels != NO_LABEL])
        places = np.full(len(self.class_names) + 1, NO_LABEL)  # The last is for NO_LABEL itself.
        places[used] = match_classes((self.class_names[at] for at in used), class_names, where)
        return replace(self, labels=places[self.labels], class_names=list(class_names))

    def cells(self, row: int) -> dict[str, str]:
        return {name: column[row] for name, column in self.columns.items()}

    def by_path(self, by_row: Mapping[int, str]) -> dict[str, str]:
        return {self.paths[row]: text for row, text in sorted(by_row.items())}

    def encoded(
        self, extractor: "FeatureExtractor", views: Sequence[View] = CENTRE, **how: Any
    ) -> tuple["Items", dict[int, str]]:
        """The rows that can be read, with their features, and the reason for each other row.

        `how` is passed to `FeatureExtractor.images`, as `sets` is.
        """
        features, unreadable = extractor.images(self.pictures, views, **how)
        readable = self.take(np.delete(np.arange(len(self)), list(unreadable)))
        return replace(readable, view_features=features), unreadable


_BY_ROW = (
    "paths",
    "labels",
    "pictures",
    "split",
    "group_names",
    "copies",
    "related",
    "columns",
    "view_features",
    "row_numbers",
)
