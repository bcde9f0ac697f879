"""An image set seen through an encoder."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from lira_pl.adapters import Features
from lira_pl.adapters.task import first_views
from lira_pl.encoders.extractor import FeatureExtractor
from lira_pl.images.picture import Picture
from lira_pl.images.views import CENTRE, View
from lira_pl.sources.image_set import ImageSet
from lira_pl.sources.origin import FeatureOrigin
from lira_pl.sources.source import EvaluationProtocol, Limits, Source
from lira_pl.storage.hashing import fingerprint

# Reading all of ImageNet to name a run would take longer than the run, so beyond this many
# training images each counts by its size.
_MOST_HASHED = 100_000


class EncodedImages(Source):
    def __init__(
        self,
        images: ImageSet,
        extractor: FeatureExtractor,
        origin: FeatureOrigin,
        templates: Sequence[str],
        sentences: Callable[[], list[list[str]]],
        protocol: EvaluationProtocol,
        limits: Limits,
    ):
        """`sentences` gives each class's prompts, and its descriptions if there are any."""
        whole = {name: split for name, split in images.splits.items() if split.pictures}
        self.splits = {n: split.take(limits.rows(n, split.labels)) for n, split in whole.items()}
        self.split_name = limits.split_name(images.split_name, {n: whole[n].labels for n in whole})
        self.name, self.class_names = images.name, images.class_names
        self.extractor, self.origin, self.backbone = extractor, origin, extractor.name
        self.templates, self._sentences, self.protocol = list(templates), sentences, protocol
        splits = self.splits.items()
        self.labels = {name: split.labels for name, split in splits}
        self.items = {name: [picture.name for picture in split.pictures] for name, split in splits}
        self.group_names = {n: s.group_names for n, s in splits if s.group_names is not None}
        self.copies = {name: split.copies for name, split in splits if split.copies is not None}
        self.unreadable = {}

    @cached_property
    def sentences(self) -> list[list[str]]:
        return self._sentences()

    @cached_property
    def text(self) -> Tensor:
        return self.extractor.text(self.sentences)

    @property
    def logit_scale(self) -> float:
        return self.extractor.logit_scale

    @cached_property
    def identity(self) -> dict[str, Any]:
        content: dict[str, Any] = {
            name: [split.labels.tolist(), _content(split.pictures)]
            for name, split in self.splits.items()
        }
        if "train" in self.groups:
            content["groups"] = self.groups["train"].tolist()
        identity = {
            "content": fingerprint([self.class_names, content]),
            "templates": self.templates,
            **self.extractor.identity,
        }
        if len(self.sentences[0]) > len(self.templates):
            identity["descriptions"] = fingerprint(self.sentences)
        return identity | ({"pixels": str(self.origin.pixels)} if self.origin.pixels.key else {})

    def read(self, split: str, rows: np.ndarray) -> tuple[Features, np.ndarray]:
        pictures = self.splits[split].take(rows).pictures
        features, unreadable = self.extractor.images(pictures, self._views(split))
        self.unreadable |= {(split, int(rows[at])): why for at, why in unreadable.items()}
        readable = np.delete(rows, list(unreadable))
        return features if split == "train" else first_views(features), readable

    def encode_share(self, split: str, rows: np.ndarray, rank: int, ranks: int) -> None:
        pictures = self.splits[split].take(rows[rank::ranks]).pictures
        self.extractor.images(pictures, self._views(split))

    def picture(self, split: str, row: int) -> Picture:
        return self.splits[split].pictures[row]

    def _views(self, split: str) -> Sequence[View]:
        return self.protocol.support_views if split == "train" else CENTRE


def _content(pictures: Sequence[Picture]) -> list[object]:
    if len(pictures) <= _MOST_HASHED:
        return [picture.digest_if_readable() for picture in pictures]
    files = (Path(picture.name) for picture in pictures)
    return [[file.name, file.is_file() and file.stat().st_size] for file in files]
