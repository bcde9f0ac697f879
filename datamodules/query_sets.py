"""What a fitted method is scored on: a split, half of its classes, or another dataset."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from lira_pl.errors import LiraError, listed
from lira_pl.images.related.pictures import group_pictures
from lira_pl.sources.items import NO_LABEL, Items
from lira_pl.sources.names import classes_called
from lira_pl.sources.reading import locate
from lira_pl.sources.sampling import subset_rows
from lira_pl.sources.source import Source

log = logging.getLogger(__name__)

Classes = Literal["all", "base", "new"]

_MOST_COMPARED = 100_000  # Reading all of ImageNet would take longer than the run.


@dataclass(eq=False)
class QuerySet:
    """Labelled images of one split, which are scored among their own `class_names` only."""

    source: Source
    split: str
    split_name: str  # With any limits, as the column `split` has it.
    labels: np.ndarray  # For each row of the split. A row with NO_LABEL takes no part.
    class_names: list[str]
    classes: Classes = "all"
    shifted_name: str = ""  # Only for a dataset other than the one that gives the shots.
    columns: list[int] | None = None  # The logits to keep, if the adapter knows further classes.
    items: Items | None = None  # The readable rows, once `read` has found them.

    @classmethod
    def own(cls, source: Source, split: str, classes: Classes) -> Self:
        kept, labels = class_range(source, classes), source.labels[split]
        labels = np.where(np.isin(labels, kept), labels - kept.start, NO_LABEL)
        names = [source.class_names[at] for at in kept]
        return cls(source, split, source.split_name, labels, names, classes)

    @classmethod
    def shifted(cls, source: Source, target: Source, name: str) -> Self:
        """The target's test images, with its classes matched by name to those of the source."""
        _require_same_features(source, target)
        labels = _matched_labels(source, target)
        columns = np.setdiff1d(labels, [NO_LABEL])  # Before --max-test, which may lose a class.
        rows = np.flatnonzero((labels != NO_LABEL) & ~_seen_in_training(source, target))
        if not len(rows):
            raise LiraError(
                f"Every image of --test-data {name} is a training or validation image of "
                f"{source.name}, or is related to one, so a score would prove nothing. Give other "
                "images."
            )
        kept = rows[subset_rows(len(rows), source.reader.max_test)]
        places = np.full(len(labels), NO_LABEL)
        places[kept] = columns.searchsorted(labels[kept])
        names = [source.class_names[at] for at in columns]
        masked = columns.tolist() if len(names) < len(source.class_names) else None
        split_name = target.split_name + f"+test{len(kept)}" * (len(kept) < len(rows))
        return cls(target, "test", split_name, places, names, "all", name, masked)

    @property
    def name(self) -> str:
        """What tells it from the dataset's own test split, in the keys that a module logs."""
        return self.shifted_name or ("new" if self.classes == "new" else "")

    @property
    def identity(self) -> dict[str, Any]:
        """What it adds to the identity of the episodes."""
        if not self.shifted_name:
            return {} if self.classes == "all" else {"classes": self.classes}
        content, split = self.source.identity["content"], self.split_name
        return {"test_dataset": self.shifted_name, "test_content": content, "test_split": split}

    @property
    def listed_rows(self) -> np.ndarray:
        return np.flatnonzero(self.labels != NO_LABEL)

    @property
    def rows(self) -> np.ndarray:
        """Where each image that is scored stands in its split."""
        return self.listed_rows if self.items is None else self.items.rows

    def read(self) -> Items:
        found = self.source.readable(self.split, self.listed_rows)
        return replace(found, labels=self.labels[found.rows], class_names=self.class_names)


def class_range(source: Source, classes: Classes) -> range:
    """As CoOp halves the classes: the first ⌈C/2⌉ labels are base, and the rest are new."""
    count = len(source.class_names)
    half = (count + 1) // 2
    return {"all": range(count), "base": range(half), "new": range(half, count)}[classes]


def open_targets(source: Source, data: Any, test_data: Sequence[Any]) -> list[Source]:
    """`source` was opened from `data`. It is tested anyway, so it is no target of its own."""

    def place(one: Any) -> object:
        path = locate(one, source.reader.root)
        return path.resolve() if path else one if isinstance(one, str) else id(one)

    others = {place(one): one for one in test_data if place(one) != place(data)}
    return [
        one if isinstance(one, Source) else source.reader.open_test(one, source.origin)
        for one in others.values()
    ]


def shifted_sets(source: Source, targets: Sequence[Source]) -> list[QuerySet]:
    """Datasets of one name, such as two folders called `images`, are told apart by a number."""
    names = [source.name]
    for target in targets:
        numbered = (f"{target.name} ({number})" for number in range(2, len(names) + 2))
        names.append(next(name for name in (target.name, *numbered) if name not in names))
    return [QuerySet.shifted(source, *pair) for pair in zip(targets, names[1:], strict=True)]


def _matched_labels(source: Source, target: Source) -> np.ndarray:
    """Each test image's class as a label of the source, or as NO_LABEL."""
    ours, theirs = source.class_names, target.class_names
    # ImageNet has two classes called "missile", so namesakes are matched in their order.
    namesakes = {name: iter(classes_called(name, ours)) for name in set(theirs)}
    places = np.array([next(namesakes[name], NO_LABEL) for name in theirs])
    present = np.unique(target.labels["test"])
    if len(np.setdiff1d(places[present], [NO_LABEL])) < 2:
        raise LiraError(
            f"--test-data {target.name} shares fewer than two classes with {source.name}. Classes "
            f"are matched by name, and it has {listed(theirs)}. Name them like {listed(ours)}."
        )
    if unknown := [theirs[at] for at in present if places[at] == NO_LABEL]:
        log.warning(
            "%s lacks these classes of %s, so their images are left out: %s",
            *(source.name, target.name, listed(unknown)),
        )
    return places[target.labels["test"]]


def _require_same_features(source: Source, target: Source) -> None:
    """Images are encoded as the source's were, but a bank may have been made in another way."""
    if "test" not in target.splits:
        raise LiraError(f"--test-data {target.name} has no test images. Add some.")
    source.origin.require_same(f"--test-data {target.name}", target.origin)
    ours, theirs = source.splits["train"].view_features, target.splits["test"].view_features
    if theirs and any(n not in theirs or theirs[n].shape[2] != x.shape[2] for n, x in ours.items()):
        raise LiraError(
            f"--test-data {target.name} has other features than {source.name}. Embed both with "
            "one backbone."
        )


def _seen_in_training(source: Source, target: Source) -> np.ndarray:
    """For each test image of the target. A bank has no pixels, so only equal features tell.

    Validation images count too, since their labels tune a method and choose among a sweep.
    """
    train, test = source.splits["train"], target.splits["test"]
    used = [source.splits[split] for split in ("train", "val") if split in source.splits]
    is_trusted = train.curated and (test.curated or len(train) > _MOST_COMPARED)
    if train.view_features and test.view_features:
        known = {row.tobytes() for its in used for row in its.features["original"].numpy()}
        seen = np.array([row.tobytes() in known for row in test.features["original"].numpy()])
    elif train.pictures and test.pictures and not is_trusted:
        pictures = [picture for its in (*used, test) for picture in its.pictures]
        groups = group_pictures(pictures, source.reader.cache)
        seen = np.isin(groups[-len(test) :], groups[: -len(test)])
    else:
        seen = np.isin(test.paths, [path for its in used for path in its.paths])
    if seen.any():
        log.warning(
            "Left out %d images of %s that are related to training or validation images of %s: %s",
            *(seen.sum(), target.name, source.name, listed(test.take(seen).paths)),
        )
    return seen
