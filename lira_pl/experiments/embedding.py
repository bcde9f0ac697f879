"""Images to a feature bank."""

from pathlib import Path
from typing import Any

import numpy as np

from lira_pl.adapters.task import Features
from lira_pl.errors import LiraError
from lira_pl.images.picture import report_unreadable
from lira_pl.images.survey import settled_rules
from lira_pl.sources.bank_file import array_name, write_bank
from lira_pl.sources.encoded_images import EncodedImages
from lira_pl.sources.listing import pictures_in
from lira_pl.sources.opening import SourceReader
from lira_pl.sources.sampling import subset_rows


class DatasetEmbedding:
    """Makes a bank that `eval` and `adapt` read."""

    def __init__(self, reader: SourceReader, data: str):
        source = reader.open(data)
        if not isinstance(source, EncodedImages):
            raise LiraError(f"{data} is a bank already. Give --data a set of images.")
        self.source, self.text = source, source.text  # A bad prompt shows before the encoding.

    def encode_share(self, rank: int, ranks: int) -> None:
        for split, labels in self.source.labels.items():
            self.source.encode_share(split, np.arange(len(labels)), rank, ranks)

    def write(self, out: Path, skip_unreadable: bool) -> str:
        """Returns what the bank holds, in words."""
        source = self.source
        splits = {split: source.read_all(split) for split in source.labels}
        report_unreadable(source.unreadable_items, skip_unreadable)
        source.require_every_class()
        arrays: dict[str, Any] = {
            "class_names": source.class_names,
            "text_features": self.text.squeeze(1).numpy(),
            "logit_scale": source.logit_scale,
            "templates": source.templates,
            "crop_area": source.protocol.crop_area,
            "split": source.split_name,
        }
        for split, (features, rows) in splits.items():
            if len(rows):
                arrays |= _feature_arrays(split, features) | _row_arrays(source, split, rows)
        write_bank(out, source.origin, arrays)
        sizes = ", ".join(f"{len(rows)} {split}" for split, (_, rows) in splits.items())
        return f"{len(source.class_names)} classes; {sizes} images"


class PileEmbedding:
    """Makes a bank of test features alone, which `predict` and `adapt --unlabelled` read."""

    def __init__(self, reader: SourceReader, pile: Path):
        self.reader, self.pile = reader, pile
        asked = reader.pixel_rules(published=False)
        found = list(pictures_in([pile], asked, reader.columns))
        self.rules = settled_rules(found, asked)
        rows = subset_rows(len(found), reader.max_test)
        self.pictures = [found[row].with_rules(self.rules) for row in rows]

    def encode_share(self, rank: int, ranks: int) -> None:
        self.reader.extractor.images(self.pictures[rank::ranks])

    def write(self, out: Path, skip_unreadable: bool) -> str:
        """Returns what the bank holds, in words."""
        features, unreadable = self.reader.extractor.images(self.pictures)
        names = [picture.name for picture in self.pictures]
        report_unreadable({names[row]: why for row, why in unreadable.items()}, skip_unreadable)
        if not (paths := [name for row, name in enumerate(names) if row not in unreadable]):
            raise LiraError(f"There are no readable images in {self.pile}.")
        arrays = _feature_arrays("test", features) | {"test_paths": paths}
        write_bank(out, self.reader.origin(self.rules), arrays)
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
