"""Everything that a classifier is fitted on, wherever it came from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lira_pl.adapters.task import Features, take
from lira_pl.encoders.encoder_adapter import EncoderAdapter
from lira_pl.sources.origin import FeatureOrigin


@dataclass(frozen=True)
class Examples:
    """Labelled images. The group numbers of a support set and its validation set are shared."""

    features: Features  # Images × views × D, where view 0 is the plain one.
    labels: Tensor
    items: Sequence[str]  # What to call each image.
    copies: np.ndarray  # Images with the same bytes, or the same features, share a number.
    groups: np.ndarray  # So do related images, such as a burst's frames or a patient's scans.

    def __len__(self) -> int:
        return len(self.items)

    def take(self, rows: np.ndarray) -> "Examples":
        """By index or by mask."""
        rows = np.arange(len(self))[rows]
        index = torch.from_numpy(rows)
        return Examples(
            take(self.features, index),
            self.labels[index],
            [self.items[row] for row in rows],
            self.copies[rows],
            self.groups[rows],
        )

    @property
    def plain_views(self) -> Tensor:
        return self.features["original"][:, 0]


@dataclass(frozen=True)
class TrainingData:
    classes: list[Any]
    text: Tensor  # Classes × prompts × D.
    logit_scale: float
    origin: FeatureOrigin = field(default_factory=FeatureOrigin)
    support: Examples | None = None  # Without any, the classifier is zero-shot.
    validation: Examples | None = None
    unlabelled: Features | None = None  # Images × D, like `none_of_these`.
    none_of_these: Features | None = None  # Images that are known to be of no class.
    encoder_adapter: EncoderAdapter | None = None
    raw_prototypes: bool = False  # CLAP's rule for averaging a class's prompts.
