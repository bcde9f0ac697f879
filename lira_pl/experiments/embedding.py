"""Images to a feature bank."""

from pathlib import Path
from typing import Any

import numpy as np
from lightning.fabric import Fabric

from lira_pl.adapters.task import Features
from lira_pl.errors import LiraError
from lira_pl.images.picture import report_unreadable
from lira_pl.images.survey import settled_rules
from lira_pl.modules.processes import wait_for_all
from lira_pl.sources.bank_file import array_name, write_bank
from lira_pl.sources.encoded_images import EncodedImages
from lira_pl.sources.listing import pictures_in
from lira_pl.sources.opening import SourceReader


def embed_dataset(
    reader: SourceReader, data: str, out: Path, fabric: Fabric, skip_unreadable: bool = False
) -> str | None:
    """Write a bank that `eval` and `adapt` read. The first process returns what it holds."""
    source = reader.open(data)
    if not isinstance(source, EncodedImages):
        raise LiraError(f"{data} is a bank already. Give --data a set of images.")
    arrays: dict[str, Any] = {
        "class_names": source.class_names,
        "text_features": source.text.squeeze(1).numpy(),  # A bad prompt shows before the encoding.
        "logit_scale": source.logit_scale,
        "templates": source.templates,
        "crop_area": source.protocol.crop_area,
        "split": source.split_name,
    }
    if fabric.world_size > 1:
        for split, labels in source.labels.items():
            rows = np.arange(len(labels))
            source.encode_share(split, rows, fabric.global_rank, fabric.world_size)
        wait_for_all(fabric)
    if not fabric.is_global_zero:
        return None
    splits = {split: source.read_all(split) for split in source.labels}
    report_unreadable(source.unreadable_items, skip_unreadable)
    source.require_every_class()
    for split, (features, rows) in splits.items():
        if len(rows):
            arrays |= _feature_arrays(split, features)
            arrays |= _row_arrays(source, split, rows)
    write_bank(out, source.origin, arrays)
    sizes = ", ".join(f"{len(rows)} {split}" for split, (_, rows) in splits.items())
    return f"{len(source.class_names)} classes; {sizes} images"


def embed_unlabelled(
    reader: SourceReader, pile: Path, out: Path, fabric: Fabric, skip_unreadable: bool = False
) -> str | None:
    """Write a bank of test features alone, which `predict` and `adapt --unlabelled` read."""
    asked = reader.pixel_rules(published=False)
    pictures = list(pictures_in([pile], asked, reader.columns))
    rules = settled_rules(pictures, asked)
    pictures = [picture.with_rules(rules) for picture in pictures]
    if fabric.world_size > 1:
        reader.extractor.images(pictures[fabric.global_rank :: fabric.world_size])
        wait_for_all(fabric)
    if not fabric.is_global_zero:
        return None
    features, unreadable = reader.extractor.images(pictures)
    report_unreadable({pictures[row].name: why for row, why in unreadable.items()}, skip_unreadable)
    if not (paths := [one.name for row, one in enumerate(pictures) if row not in unreadable]):
        raise LiraError(f"There are no readable images in {pile}.")
    arrays = _feature_arrays("test", features) | {"test_paths": paths}
    write_bank(out, reader.origin(rules), arrays)
    return f"{len(paths)} images with no labels"


def _feature_arrays(split: str, features: Features) -> dict[str, Any]:
    """A single view needs no dimension of its own."""
    arrays = {
        array_name(split, name): (values.squeeze(1) if values.ndim == 3 else values).numpy()
        for name, values in features.items()
    }
    return arrays | {"feature_sets": list(features)}


def _row_arrays(source: EncodedImages, split: str, rows: np.ndarray) -> dict[str, np.ndarray]:
    columns = {
        "labels": source.labels[split],
        "paths": np.array(source.items[split]),
        "groups": source.group_names.get(split),
        "copies": source.copies.get(split),
    }
    return {
        f"{split}_{name}": values[rows] for name, values in columns.items() if values is not None
    }
