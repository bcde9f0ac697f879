"""An open dataset: its table of images, the features of any of its rows, and its classes' text."""

import logging
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from lira_pl.adapters.task import RawInputs
from lira_pl.encoders.prompts import DEFAULT_TEMPLATES
from lira_pl.errors import LiraError, listed
from lira_pl.images.picture import Picture, report_unreadable
from lira_pl.images.views import CENTRE, View, augmented_views
from lira_pl.sources.items import Items
from lira_pl.sources.origin import FeatureOrigin
from lira_pl.sources.sampling import support_rows
from lira_pl.storage.hashing import fingerprint

if TYPE_CHECKING:
    from lira_pl.sources.opening import SourceReader

log = logging.getLogger(__name__)

# Reading all of ImageNet to name a run would take longer than the run, so beyond this many
# training images each counts by its size.
_MOST_HASHED = 100_000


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


class Source:
    """`splits` lists the images, and `read` gives their features. Nothing is encoded before."""

    def __init__(self, table: Items, origin: FeatureOrigin, backbone: str, reader: "SourceReader"):
        self.name, self.split_name, self.class_names = (
            table.name,
            table.split_name,
            table.class_names,
        )
        self.templates, self.protocol = list(table.templates), reader.evaluation_protocol
        self.origin, self.backbone, self.reader = origin, backbone, reader
        self.splits = {split: its.numbered() for split, its in table.splits.items() if its}
        self.labels = {split: its.labels for split, its in self.splits.items()}
        self._unreadable: dict[str, dict[int, str]] = {split: {} for split in self.splits}

    @cached_property
    def sentences(self) -> list[list[str]]:
        return self.reader.class_sentences(self.class_names, self.templates)

    @cached_property
    def text(self) -> Tensor:
        """classes × prompts × D"""
        return self.reader.extractor.text(self.sentences)

    @cached_property
    def logit_scale(self) -> float:
        return self.reader.extractor.logit_scale

    @cached_property
    def raw_inputs(self) -> RawInputs | None:
        """With all the training images. None for a bank that names no backbone."""
        towers, train = self.reader.towers(self.origin), self.splits["train"]
        template = (self.templates or DEFAULT_TEMPLATES)[0]  # A bank need not have any.
        return RawInputs(towers, self.class_names, template, train.pictures) if towers else None

    @cached_property
    def identity(self) -> dict[str, Any]:
        """Everything about the data and the encoder that changes the original features."""
        content: dict[str, Any] = {
            split: [its.labels.tolist(), _content(its.pictures)]
            for split, its in self.splits.items()
        }
        if "train" in self.splits and self.splits["train"].has_groups:
            content["groups"] = self.splits["train"].groups.tolist()
        identity = {
            "content": fingerprint([self.class_names, content]),
            "templates": self.templates,
            **self.reader.extractor.identity,
        }
        if len(self.sentences[0]) > len(self.templates):
            identity["descriptions"] = fingerprint(self.sentences)
        return identity | ({"pixels": str(self.origin.pixels)} if self.origin.pixels.key else {})

    @property
    def encoder_adapter(self) -> str | None:
        """The fingerprint of what made the adapted features, if there are any."""
        return self.origin.encoder_adapter

    @property
    def is_test_subset(self) -> bool:
        """Whether a limit left test images out, now or when a bank was made."""
        return "+test" in self.split_name

    def read(self, split: str, rows: Any = None, sets: Collection[str] | None = None) -> Items:
        """A split, or these rows of it, with the features of these sets or of all.

        An unreadable image is an error, unless the data was opened with `skip_unreadable`.
        """
        if split not in self.splits:
            raise LiraError(f"{self.name} has no split {split!r}. It has {listed(self.splits)}.")
        its, found = self.splits[split], self.readable(split, rows, sets)
        lost = np.setdiff1d(its.rows if rows is None else its.rows[rows], found.rows).tolist()
        reasons = its.by_path({row: self._unreadable[split][row] for row in lost})
        report_unreadable(reasons, self.reader.skip_unreadable, "set skip_unreadable=True")
        return found

    def readable(self, split: str, rows: Any = None, sets: Collection[str] | None = None) -> Items:
        """Like `read`, but unreadable images are only noted, so that one message can name all."""
        wanted = self.splits[split] if rows is None else self.splits[split].take(rows)
        if wanted.view_features:
            return wanted
        views = self.protocol.support_views if split == "train" else CENTRE
        found, reasons = wanted.encoded(self.reader.extractor, views, sets=sets)
        self._unreadable[split] |= {int(wanted.rows[at]): why for at, why in reasons.items()}
        return found

    def read_support(self, shots: int, seed: int) -> Items:
        """An unreadable image gives its place to the next one of its class."""
        while True:
            wanted = self.support_rows(shots, seed)
            if len(support := self.readable("train", wanted)) == len(wanted):
                return support

    def support_rows(self, shots: int, seed: int) -> np.ndarray:
        return support_rows(self.labels["train"], shots, seed, self.unreadable_rows("train"))

    def encode_share(self, split: str, rows: np.ndarray | None, rank: int, ranks: int) -> None:
        """Put one process's share of these rows' features into the cache."""
        wanted = self.splits[split].rows if rows is None else rows
        noted = dict(self._unreadable[split])  # Every process must go on to draw the same rows.
        self.readable(split, wanted[rank::ranks])
        self._unreadable[split] = noted

    def unreadable_rows(self, split: str) -> list[int]:
        return list(self._unreadable[split])

    @property
    def unreadable(self) -> dict[str, str]:
        """The reason by path, as far as is known."""
        each = (self.splits[split].by_path(its) for split, its in self._unreadable.items())
        return {path: reason for reasons in each for path, reason in reasons.items()}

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


def _content(pictures: Sequence[Picture]) -> list[object]:
    if len(pictures) <= _MOST_HASHED:
        return [picture.digest_if_readable() for picture in pictures]
    files = (Path(picture.name) for picture in pictures)
    return [
        [file.name, file.stat().st_size] if file.is_file() else picture.digest_if_readable()
        for file, picture in zip(files, pictures, strict=True)
    ]
