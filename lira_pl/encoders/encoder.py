"""One set of features at a time, on top of `FeatureExtractor`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lira_pl.encoders.encoder_adapter import EncoderAdapter
from lira_pl.encoders.extractor import FeatureExtractor
from lira_pl.images.picture import Picture
from lira_pl.images.views import CENTRE, View


@dataclass(frozen=True)
class Encoded:
    features: Tensor  # pictures × views × D; an unreadable picture's rows are NaN.
    unreadable: dict[int, str]


class Encoder(FeatureExtractor):
    def images(self, pictures: Any, views: Any = CENTRE, keep: bool = True) -> Any:  # type: ignore[override]
        name = "adapted" if self.adapter else "original"
        found, unreadable = super().images(pictures, views, keep, [name])
        features = torch.full((len(pictures), *found[name].shape[1:]), torch.nan)
        features[[row for row in range(len(pictures)) if row not in unreadable]] = found[name]
        return Encoded(features, unreadable)


def named_encoders(
    backbone: str,
    cache: Path | None,
    device: torch.device,
    precision: Any,
    adapter: EncoderAdapter | None,
) -> dict[str, Encoder]:
    """One encoder for each set of image features."""
    adapters = {"original": None} | ({"adapted": adapter} if adapter else {})
    return {name: Encoder(backbone, cache, device, precision, a) for name, a in adapters.items()}


def encode_sets(
    encoders: Mapping[str, Encoder],
    pictures: Sequence[Picture],
    views: Sequence[View] = CENTRE,
    keep: bool = True,
) -> tuple[Mapping[str, Tensor], dict[int, str]]:
    """Each set's features of the pictures that can be read, and the reasons for the others."""
    encoded = {name: encoder.images(pictures, views, keep) for name, encoder in encoders.items()}
    unreadable = {row: why for one in encoded.values() for row, why in one.unreadable.items()}
    rows = [row for row in range(len(pictures)) if row not in unreadable] if unreadable else ...
    return {name: one.features[rows] for name, one in encoded.items()}, unreadable
