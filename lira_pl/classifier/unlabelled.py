"""The features of a pile of images that have no labels."""

from pathlib import Path
from typing import Any

import torch

from lira_pl.adapters.task import Features, first_views
from lira_pl.classifier.arrays import are_features, feature_sets, image_inputs
from lira_pl.errors import LiraError
from lira_pl.images.picture import report_unreadable
from lira_pl.sources.bank import QueryBank
from lira_pl.sources.bank_file import is_bank
from lira_pl.sources.listing import pictures_in, require_existing
from lira_pl.sources.opening import SourceReader
from lira_pl.sources.origin import FeatureOrigin


def read_unlabelled(pile: Any, reader: SourceReader, origin: FeatureOrigin) -> Features | None:
    """`pile` is anything that `predict` takes. It is encoded as the labelled images were."""
    if pile is None:
        return None
    if are_features(pile):
        return first_views(feature_sets(pile))
    inputs = list(image_inputs(pile))
    require_existing(item for item in inputs if isinstance(item, Path))
    parts = [_from_bank(item, origin) for item in inputs if is_bank(item)]
    images = (item for item in inputs if not is_bank(item))
    if pictures := list(pictures_in(images, origin.pixels, reader.columns)):
        extractor = reader.like(origin).extractor
        origin.require_same(extractor.name, FeatureOrigin.of(extractor, origin.pixels))
        features, unreadable = extractor.images(pictures)
        reasons = {pictures[row].name: why for row, why in unreadable.items()}
        report_unreadable(reasons, skip=True)  # No label is lost, and `predict` marks them.
        parts.append(first_views(features))
    if not sum(len(part["original"]) for part in parts):
        raise LiraError("There are no readable images among the unlabelled ones.")
    if len(parts) == 1:
        return parts[0]
    shared = [name for name in parts[0] if all(name in part for part in parts)]
    return {name: torch.cat([part[name] for part in parts]) for name in shared}


def _from_bank(path: Path, origin: FeatureOrigin) -> Features:
    bank = QueryBank(path)
    origin.require_same(path, bank.origin)
    return bank.read()[0]
