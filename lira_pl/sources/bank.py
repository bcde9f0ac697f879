"""A feature bank: stored features, for users who have embeddings but no weights."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lira_pl.adapters import Features
from lira_pl.adapters.task import checked_features, take, with_views
from lira_pl.encoders.backbone import display_name
from lira_pl.errors import listed
from lira_pl.images.related.groupings import named_groups
from lira_pl.sources.bank_file import BankFile, array_name, open_bank
from lira_pl.sources.leaks import by_split, unleaked_rows
from lira_pl.sources.names import SPLITS
from lira_pl.sources.source import EvaluationProtocol, Limits, Source
from lira_pl.storage.hashing import file_digest

_REQUIRED = ("train_features", "train_labels", "text_features", "class_names")
_CLIP_LOGIT_SCALE = 100


class QueryBank:
    """A bank's test features, which need no labels to be predicted. Opening it unpacks none."""

    def __init__(self, path: Path):
        self.path = path
        with open_bank(path) as file:
            if "test_features" not in file:
                raise ValueError("it has no test_features to predict.")
            self.origin = file.origin
            self.widths = {name: file.width(_key(file, "test", name)) for name in file.feature_sets}

    def read(self, sets: Iterable[str] | None = None) -> tuple[Features, list[str]]:
        """The features of these sets or of all, and what to call each row."""
        with open_bank(self.path) as file:
            features = _read_sets(file, "test", sets)
            return features, file.items("test", len(features["original"]))


class Bank(Source):
    def __init__(self, path: Path, protocol: EvaluationProtocol, all_views: bool, limits: Limits):
        """With `all_views`, every stored view is used, however many the protocol names."""
        self.path, self.unreadable = path, {}
        with open_bank(path) as file:
            self._read_description(file)
            self._read_splits(file, limits)
            self._choose_views(file, protocol, all_views)

    def _read_description(self, file: BankFile) -> None:
        if missing := [key for key in _REQUIRED if key not in file]:
            raise ValueError(
                f"it has no {listed(missing)}. Add them, or make it with `lira embed` from "
                "labelled images."
            )
        self.class_names = file.strings("class_names")
        self._text = with_views(checked_features(file["text_features"], "text_features", (2, 3)))
        if len(self._text) != len(self.class_names):
            raise ValueError(
                f"text_features has {len(self._text)} rows for {len(self.class_names)} class_names."
            )
        self._logit_scale = float(file.scalar("logit_scale", _CLIP_LOGIT_SCALE))
        if not 0 < self._logit_scale < float("inf"):
            raise ValueError(f"logit_scale is {self._logit_scale}, and must be positive.")
        self.origin, self.templates = file.origin, file.strings("templates")
        self.backbone = display_name(self.origin.backbone or "unknown")
        self.name = self.path.stem.removesuffix(f"-{self.backbone}")

    def _read_splits(self, file: BankFile, limits: Limits) -> None:
        self.labels, self.items, self.group_names, self.copies = {}, {}, {}, {}
        self._features: dict[str, Features] = {}
        present = [split for split in SPLITS if f"{split}_features" in file]
        whole = {split: labels for split in present if len(labels := self._labels(file, split))}
        if "train" not in whole:
            raise ValueError("train_features is empty.")
        items = {split: file.items(split, len(labels)) for split, labels in whole.items()}
        groups, copies = (_columns(file, kind, whole) for kind in ("groups", "copies"))
        usable = self._unleaked_rows(groups, items)
        unleaked = {split: whole[split][usable[split]] for split in SPLITS if split in usable}
        self.split_name = limits.split_name(file.scalar("split", "bank"), unleaked)
        for split, labels in unleaked.items():
            features = _read_sets(file, split)
            self._check_shapes(split, features, len(whole[split]))
            rows = usable[split][limits.rows(split, labels)]
            self.labels[split], self._features[split] = whole[split][rows], _take(features, rows)
            self.items[split] = [items[split][row] for row in rows]
            for kept, columns in ((self.group_names, groups), (self.copies, copies)):
                if split in columns:
                    kept[split] = columns[split][rows]

    def _unleaked_rows(
        self, groups: dict[str, np.ndarray], items: dict[str, list[str]]
    ) -> dict[str, np.ndarray]:
        """A bank that a user made may have one patient in two splits."""
        names = [groups.get(split, np.full(len(its), "")) for split, its in items.items()]
        return unleaked_rows(self.name, by_split(named_groups(np.concatenate(names)), items), items)

    def _labels(self, file: BankFile, split: str) -> np.ndarray:
        key, classes = f"{split}_labels", len(self.class_names)
        labels = file[key] if key in file else np.empty(0)
        if not labels.size and not len(file[f"{split}_features"]):
            return labels
        if labels.ndim != 1 or labels.dtype.kind not in "iu" or not len(labels):
            raise ValueError(f"{key} must be one integer for each row of features.")
        if not 0 <= labels.min() <= labels.max() < classes:
            raise ValueError(
                f"{key} run from {labels.min()} to {labels.max()}, but {classes} classes "
                f"allow 0 to {classes - 1}."
            )
        return labels.astype(np.int64)

    def _check_shapes(self, split: str, features: Features, rows: int) -> None:
        shape, width = features["original"].shape, self._text.shape[2]
        if (shape[0], shape[-1]) != (rows, width):
            raise ValueError(
                f"{split}_features has the shape {[*shape]}, but there are {rows} {split}_labels "
                f"and text_features is {width} wide."
            )
        for name, training in self._features.get("train", {}).items():
            if training.shape[-1] != features[name].shape[-1]:
                raise ValueError(f"the set {name} has another width in {split} than in train.")

    def _choose_views(self, file: BankFile, protocol: EvaluationProtocol, all_views: bool) -> None:
        stored = min(views.shape[1] for views in self._features["train"].values()) - 1
        area = file.scalar("crop_area", protocol.crop_area)
        self.protocol = replace(protocol, views=stored, crop_area=area) if all_views else protocol
        if self.protocol.views > stored or (
            self.protocol.views and self.protocol.crop_area != area
        ):
            raise ValueError(
                f"{protocol.views} augmented views of area {protocol.crop_area} were asked for, "
                f"and it has {stored}{f' of area {area}' if stored else ''}. "
                "Use --views 0, or the images."
            )
        chosen = [view.index for view in self.protocol.support_views]
        self._features["train"] = {
            name: views[:, chosen] for name, views in self._features["train"].items()
        }

    @property
    def text(self) -> Tensor:
        return self._text

    @property
    def logit_scale(self) -> float:
        return self._logit_scale

    @cached_property
    def identity(self) -> dict[str, Any]:
        weights = next(iter(self.origin.weights), None)
        encoder = {"weights": weights, "precision": self.origin.precision}
        return {"content": file_digest(self.path)[:16], "templates": self.templates, **encoder}

    def read(self, split: str, rows: np.ndarray) -> tuple[Features, np.ndarray]:
        return _take(self._features[split], rows), rows


def _columns(file: BankFile, kind: str, labels: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The array SPLIT_KIND of each split that has one."""
    found = {split: file.column(f"{split}_{kind}", len(its)) for split, its in labels.items()}
    return {split: np.array(column) for split, column in found.items() if column}


def _read_sets(file: BankFile, split: str, sets: Iterable[str] | None = None) -> Features:
    """Training features are rows × views × D, and the others rows × D."""
    features = {}
    for name in dict.fromkeys(["original", *(sets or file.feature_sets)]):
        key = _key(file, split, name)
        values = checked_features(file[key], key, (2, 3) if split == "train" else (2,))
        features[name] = with_views(values) if split == "train" else values
        if len(values) != len(features["original"]):
            raise ValueError(f"{key} and {split}_features have different numbers of rows.")
    return features


def _key(file: BankFile, split: str, feature_set: str) -> str:
    if (key := array_name(split, feature_set)) not in file:
        raise ValueError(f"it has {feature_set} features but no {key}.")
    return key


def _take(features: Features, rows: np.ndarray) -> Features:
    """Without a copy when every row is wanted, as a large test split usually is."""
    everything = np.array_equal(rows, np.arange(len(features["original"])))
    return features if everything else take(features, torch.from_numpy(rows))
