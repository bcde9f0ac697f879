"""An image set seen through an encoder."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from lira_pl.adapters import Features
from lira_pl.adapters.task import first_views
from lira_pl.encoders.backbone import display_name
from lira_pl.encoders.encoder import Encoder, encode_sets
from lira_pl.encoders.prompts import class_prompts
from lira_pl.images.picture import Picture
from lira_pl.images.views import CENTRE, View
from lira_pl.sources.image_set import ImageSet
from lira_pl.sources.source import EvaluationProtocol, Limits, Source
from lira_pl.storage.hashing import fingerprint

# Reading all of ImageNet to name a run would take longer than the run, so beyond this many
# training images each counts by its size.
_MOST_HASHED = 100_000


class EncodedImages(Source):
    def __init__(
        self,
        images: ImageSet,
        encoders: Mapping[str, Encoder],
        templates: Sequence[str],
        protocol: EvaluationProtocol,
        limits: Limits,
    ):
        whole = {name: split for name, split in images.splits.items() if split.pictures}
        self.splits = {n: split.take(limits.rows(n, split.labels)) for n, split in whole.items()}
        self.split_name = limits.split_name(images.split_name, {n: whole[n].labels for n in whole})
        self.encoders, self.encoder = encoders, encoders["original"]
        self.name, self.class_names = images.name, images.class_names
        self.backbone = display_name(self.encoder.backbone.name)
        self.templates, self.protocol = list(templates), protocol
        self.prompts = class_prompts(self.class_names, templates, protocol.underscores)
        adapter = encoders["adapted"].adapter if "adapted" in encoders else None
        self.encoder_adapter = adapter.fingerprint if adapter else None
        self.labels = {name: split.labels for name, split in self.splits.items()}
        self.items = {name: [p.name for p in split.pictures] for name, split in self.splits.items()}
        self.unreadable = {}

    @cached_property
    def text(self) -> Tensor:
        return self.encoder.text(self.prompts)

    @property
    def logit_scale(self) -> float:
        return self.encoder.logit_scale

    @cached_property
    def identity(self) -> dict[str, Any]:
        content = {
            name: [split.labels.tolist(), _content(split.pictures)]
            for name, split in self.splits.items()
        }
        return {
            "content": fingerprint([self.class_names, content]),
            "templates": self.templates,
            **self.encoder.identity,
        }

    def read(self, split: str, rows: np.ndarray) -> tuple[Features, np.ndarray]:
        pictures = self.splits[split].take(rows).pictures
        features, unreadable = encode_sets(self.encoders, pictures, self._views(split))
        self.unreadable |= {(split, int(rows[at])): why for at, why in unreadable.items()}
        if split != "train":
            features = first_views(features)
        return features, np.delete(rows, list(unreadable))

    def encode_share(self, split: str, rows: np.ndarray, rank: int, ranks: int) -> None:
        encode_sets(
            self.encoders, self.splits[split].take(rows[rank::ranks]).pictures, self._views(split)
        )

    def picture(self, split: str, row: int) -> Picture:
        return self.splits[split].pictures[row]

    def _views(self, split: str) -> Sequence[View]:
        return self.protocol.support_views if split == "train" else CENTRE


def _content(pictures: Sequence[Picture]) -> list[object]:
    if len(pictures) <= _MOST_HASHED:
        return [picture.digest_if_readable() for picture in pictures]
    files = (Path(picture.name) for picture in pictures)
    return [[file.name, file.is_file() and file.stat().st_size] for file in files]
