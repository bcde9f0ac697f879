"""A feature bank: stored features, for users who have embeddings but no weights."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from lira_pl.adapters import Features
from lira_pl.adapters.task import checked_features, take, with_views
from lira_pl.encoders.names import display_name
from lira_pl.errors import listed
from lira_pl.sources.bank_file import BankFile, array_name, open_bank, write_bank
from lira_pl.sources.items import NO_LABEL, Items
from lira_pl.sources.names import SPLITS
from lira_pl.sources.source import Source
from lira_pl.sources.splitting import without_leaks
from lira_pl.storage.hashing import file_digest

if TYPE_CHECKING:
    from lira_pl.sources.opening import SourceReader

_REQUIRED = ("train_features", "train_labels", "text_features", "class_names")
_CLIP_LOGIT_SCALE = 100


class Bank(Source):
    def __init__(self, path: Path, reader: "SourceReader"):
        self.path = path
        with open_bank(path) as file:
            if missing := [key for key in _REQUIRED if key not in file]:
                raise ValueError(
                    f"it has no {listed(missing)}. Add them, or make it with `lira embed` from "
                    "labelled images."
                )
            backbone = display_name(file.origin.backbone or "unknown")
            whole = _table(file, path.stem.removesuffix(f"-{backbone}"))
            table = reader.limited(without_leaks(whole))
            super().__init__(table, file.origin, backbone, reader)
            self.text, self.logit_scale = _text(file, len(self.class_names)), _logit_scale(file)
            for split in self.splits:
                self._load(file, split, table.splits[split].rows, len(whole.splits[split]))
            self._choose_views(file, reader)

    @cached_property
    def identity(self) -> dict[str, Any]:
        weights = next(iter(self.origin.weights), None)
        encoder = {"weights": weights, "precision": self.origin.precision}
        return {"content": file_digest(self.path)[:16], "templates": self.templates, **encoder}

    def _load(self, file: BankFile, split: str, rows: np.ndarray, stored_rows: int) -> None:
        features, related = _read_sets(file, split), file.column(f"{split}_copies", stored_rows)
        shape, width = features["original"].shape, self.text.shape[2]
        if (shape[0], shape[-1]) != (stored_rows, width):
            raise ValueError(
                f"{split}_features has {shape[0]} rows that are {shape[-1]} wide, but there are "
                f"{stored_rows} {split}_labels and text_features is {width} wide."
            )
        for name, training in self.splits["train"].view_features.items():
            if training.shape[-1] != features[name].shape[-1]:
                raise ValueError(f"the set {name} has another width in {split} than in train.")
        self.splits[split] = replace(
            self.splits[split],
            view_features=features
            if len(rows) == stored_rows
            else take(features, torch.from_numpy(rows)),
            related=np.array(related)[rows] if related else None,
        )

    def _choose_views(self, file: BankFile, reader: "SourceReader") -> None:
        """Every stored view is used, unless a flag says how many."""
        train = self.splits["train"].view_features
        stored = min(views.shape[1] for views in train.values()) - 1
        area = file.scalar("crop_area", self.protocol.crop_area)
        if reader.views is None and reader.protocol is None and not reader.crop_area:
            self.protocol = replace(self.protocol, views=stored, crop_area=area)
        asked = self.protocol
        if asked.views > stored or (asked.views and asked.crop_area != area):
            raise ValueError(
                f"{asked.views} augmented views of area {asked.crop_area} were asked for, "
                f"and it has {stored}{f' of area {area}' if stored else ''}. "
                "Use --views 0, or the images."
            )
        chosen = [view.index for view in asked.support_views]
        features = {name: views[:, chosen] for name, views in train.items()}
        self.splits["train"] = replace(self.splits["train"], view_features=features)


def read_queries(path: Path, sets: Iterable[str] | None = None) -> Items:
    """A bank's test features, which need no labels to be predicted."""
    with open_bank(path) as file:
        features = _read_sets(file, "test", sets)
        paths = file.items("test", len(features["original"]))
    return Items(paths, np.full(len(paths), NO_LABEL), view_features=features)


def list_bank(path: Path) -> Items:
    with open_bank(path) as file:
        if "train_features" in file:
            return _table(file, path.stem)
    return replace(read_queries(path, ["original"]), name=path.stem)


def save_bank(path: Path, source: Source, splits: dict[str, Items]) -> None:
    """`splits` have been read from the source. One with no classes gives just their features."""
    arrays: dict[str, Any] = {}
    if source.class_names:
        arrays = {
            "class_names": source.class_names,
            "text_features": source.text.squeeze(1).numpy(),
            "logit_scale": source.logit_scale,
            "templates": source.templates,
            "crop_area": source.protocol.crop_area,
            "split": source.split_name,
        }
    for split, its in splits.items():
        for name, values in its.view_features.items():
            arrays[array_name(split, name)] = values.squeeze(1).numpy()  # If it has just one view.
        arrays |= {"feature_sets": list(its.features), f"{split}_paths": its.paths}
        if source.class_names:
            columns = {"labels": its.labels, "groups": its.group_names, "copies": its.related}
            arrays |= {f"{split}_{name}": values for name, values in columns.items()}
    write_bank(path, source.origin, arrays)


def _table(file: BankFile, name: str) -> Items:
    """Without the features. `rows` says where each row is in its split's arrays."""
    class_names, paths, groups = file.strings("class_names"), [], []
    stored = [split for split in SPLITS if f"{split}_features" in file]
    labels = {split: its for split in stored if len(its := _labels(file, split, len(class_names)))}
    if "train" not in labels:
        raise ValueError("train_features is empty.")
    for split, its in labels.items():
        paths += file.items(split, len(its))
        groups += file.column(f"{split}_groups", len(its)) or [""] * len(its)
    return Items(
        paths,
        np.concatenate(list(labels.values())),
        split=np.repeat(list(labels), [len(its) for its in labels.values()]),
        group_names=np.array(groups) if any(groups) else None,
        row_numbers=np.concatenate([np.arange(len(its)) for its in labels.values()]),
        class_names=class_names,
        name=name,
        split_name=file.scalar("split", "bank"),
        templates=file.strings("templates"),
    )


def _labels(file: BankFile, split: str, classes: int) -> np.ndarray:
    key = f"{split}_labels"
    labels = file[key] if key in file else np.empty(0)
    if not labels.size and not len(file[f"{split}_features"]):
        return labels
    if labels.ndim != 1 or labels.dtype.kind not in "iu" or not len(labels):
        raise ValueError(f"{key} must be one integer for each row of features.")
    if not 0 <= labels.min() <= labels.max() < classes:
        raise ValueError(
            f"{key} run from {labels.min()} to {labels.max()}, but {classes} class_names "
            f"allow 0 to {classes - 1}."
        )
    return labels.astype(np.int64)


def _text(file: BankFile, classes: int) -> Tensor:
    text = with_views(checked_features(file["text_features"], "text_features", (2, 3)))
    if len(text) != classes:
        raise ValueError(f"text_features has {len(text)} rows for {classes} class_names.")
    return text


def _logit_scale(file: BankFile) -> float:
    if not 0 < (scale := float(file.scalar("logit_scale", _CLIP_LOGIT_SCALE))) < float("inf"):
        raise ValueError(f"logit_scale is {scale}, and must be positive.")
    return scale


def _read_sets(file: BankFile, split: str, sets: Iterable[str] | None = None) -> Features:
    """Rows × views × D. Only the training split may store several views."""
    features = {}
    for name in dict.fromkeys(["original", *(sets or file.feature_sets)]):
        key = file.key(split, name)
        values = checked_features(file[key], key, (2, 3) if split == "train" else (2,))
        features[name] = with_views(values)
        if len(values) != len(features["original"]):
            raise ValueError(f"{key} and {split}_features have different numbers of rows.")
    return features
