"""A feature bank: an .npz file of features, for users who have embeddings but no weights."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lira_pl.adapters import Features
from lira_pl.adapters.task import checked_features, take, with_views
from lira_pl.encoders.backbone import display_name
from lira_pl.errors import LiraError, listed
from lira_pl.sources.encoded_images import EncodedImages
from lira_pl.sources.image_set import SPLITS
from lira_pl.sources.source import EvaluationProtocol, Limits, Source
from lira_pl.storage.atomic import replacing
from lira_pl.storage.formats import require_format
from lira_pl.storage.hashing import file_digest

FORMAT_VERSION = 1
_SETS = {"original": "features", "adapted": "adapted"}
_REQUIRED = ("train_features", "train_labels", "text_features", "class_names")


def is_bank(path: object) -> bool:
    return isinstance(path, Path) and path.suffix.lower() == ".npz" and path.is_file()


@dataclass(frozen=True)
class Origin:
    """What a bank says of the encoder that made it."""

    backbone: str | None
    weights: str | None
    precision: Any
    encoder_adapter: str | None

    @classmethod
    def of(cls, arrays: Mapping[str, np.ndarray]) -> "Origin":
        adapted = any(f"{split}_adapted" in arrays for split in SPLITS)
        return cls(
            _scalar(arrays, "backbone", None),
            _scalar(arrays, "weights", None),
            _scalar(arrays, "precision", "float32"),
            _scalar(arrays, "encoder_adapter", "unknown") if adapted else None,
        )


@dataclass(frozen=True)
class QueryBank:
    """A bank's test features, which need no labels to be predicted."""

    features: Features
    items: list[str]
    origin: Origin

    @classmethod
    def load(cls, path: Path) -> "QueryBank":
        with _opened(path) as arrays:
            if "test_features" not in arrays:
                raise ValueError("it has no test_features to predict.")
            keys = {
                name: f"test_{part}" for name, part in _SETS.items() if f"test_{part}" in arrays
            }
            features = {name: checked_features(arrays[k], k, (2,)) for name, k in keys.items()}
            items = _items(arrays, "test", len(features["original"]))
            if len({values.shape for values in features.values()}) > 1:
                raise ValueError("test_adapted and test_features have different shapes.")
            return cls(features, items, Origin.of(arrays))


class Bank(Source):
    def __init__(self, path: Path, protocol: EvaluationProtocol, all_views: bool, limits: Limits):
        """With `all_views`, every stored view is used, however many the protocol names."""
        self.path, self.unreadable = path, {}
        with _opened(path) as arrays:
            self._read_description(arrays)
            self._read_splits(arrays, limits)
            self._choose_views(arrays, protocol, all_views)

    def _read_description(self, arrays: dict[str, np.ndarray]) -> None:
        if missing := [key for key in _REQUIRED if key not in arrays]:
            raise ValueError(
                f"it has no {listed(missing)}. Add them, or make it with `lira embed`."
            )
        self.class_names = _strings(arrays["class_names"])
        text = checked_features(arrays["text_features"], "text_features", (2, 3))
        self._text = with_views(text)
        if len(self._text) != len(self.class_names):
            raise ValueError(
                f"text_features has {len(text)} rows for {len(self.class_names)} class_names."
            )
        self._logit_scale = float(_scalar(arrays, "logit_scale", 100))
        if not 0 < self._logit_scale < float("inf"):
            raise ValueError(f"logit_scale is {self._logit_scale}, and must be positive.")
        self.origin = Origin.of(arrays)
        self.templates = _strings(arrays.get("templates", np.empty(0)))
        self.backbone = display_name(self.origin.backbone or "unknown")
        self.name = self.path.stem.removesuffix(f"-{self.backbone}")
        self.encoder_adapter = self.origin.encoder_adapter

    def _read_splits(self, arrays: dict[str, np.ndarray], limits: Limits) -> None:
        self.labels, self.items = {}, {}
        self._features: dict[str, Features] = {}
        whole = {s: self._labels(arrays, s) for s in SPLITS if len(arrays.get(f"{s}_features", ()))}
        if "train" not in whole:
            raise ValueError("train_features is empty.")
        self.split_name = limits.split_name(_scalar(arrays, "split", "bank"), whole)
        for split, labels in whole.items():
            sets = ["original", "adapted"] if self.encoder_adapter else ["original"]
            features = {name: self._set(arrays, split, name, len(labels)) for name in sets}
            items = _items(arrays, split, len(labels))
            rows = limits.rows(split, labels)
            self.labels[split], self.items[split] = labels[rows], [items[row] for row in rows]
            self._features[split] = _take(features, rows)

    def _labels(self, arrays: Mapping[str, np.ndarray], split: str) -> np.ndarray:
        labels, classes = arrays.get(f"{split}_labels"), len(self.class_names)
        if labels is None or labels.ndim != 1 or labels.dtype.kind not in "iu" or not len(labels):
            raise ValueError(f"{split}_labels must be one integer for each row of features.")
        if not 0 <= labels.min() <= labels.max() < classes:
            raise ValueError(
                f"{split}_labels run from {labels.min()} to {labels.max()}, but {classes} classes "
                f"allow 0 to {classes - 1}."
            )
        return labels.astype(np.int64)

    def _set(self, arrays: dict[str, np.ndarray], split: str, name: str, rows: int) -> Tensor:
        key, width = f"{split}_{_SETS[name]}", self._text.shape[2]
        if key not in arrays:
            raise ValueError(f"it has adapted features but no {key}.")
        features = checked_features(arrays.pop(key), key, (2, 3) if split == "train" else (2,))
        if (len(features), features.shape[-1]) != (rows, width):
            raise ValueError(
                f"{key} has the shape {[*features.shape]}, but there are {rows} {split}_labels "
                f"and text_features is {width} wide."
            )
        return with_views(features) if split == "train" else features

    def _choose_views(
        self, arrays: Mapping[str, np.ndarray], protocol: EvaluationProtocol, all_views: bool
    ) -> None:
        stored = min(views.shape[1] for views in self._features["train"].values()) - 1
        area = _scalar(arrays, "crop_area", protocol.crop_area)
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
            n: views[:, chosen] for n, views in self._features["train"].items()
        }

    @property
    def text(self) -> Tensor:
        return self._text

    @property
    def logit_scale(self) -> float:
        return self._logit_scale

    @cached_property
    def identity(self) -> dict[str, Any]:
        encoder = {"weights": self.origin.weights, "precision": self.origin.precision}
        return {"content": file_digest(self.path)[:16], "templates": self.templates, **encoder}

    def read(self, split: str, rows: np.ndarray) -> tuple[Features, np.ndarray]:
        return _take(self._features[split], rows), rows


def write_bank(
    path: Path, source: EncodedImages, splits: Mapping[str, tuple[Features, np.ndarray]]
) -> None:
    arrays: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "class_names": source.class_names,
        "text_features": source.text.squeeze(1).numpy(),
        "logit_scale": source.logit_scale,
        "backbone": source.encoder.backbone.name,
        "weights": source.encoder.backbone.fingerprint,
        "precision": source.encoder.precision,
        "templates": source.templates,
        "crop_area": source.protocol.crop_area,
        "split": source.split_name,
    }
    if source.encoder_adapter:
        arrays["encoder_adapter"] = source.encoder_adapter
    for split, (features, rows) in splits.items():
        arrays[f"{split}_labels"] = source.labels[split][rows]
        arrays[f"{split}_paths"] = [source.items[split][row] for row in rows]
        for name, values in features.items():
            stored = values.squeeze(1) if split == "train" else values
            arrays[f"{split}_{_SETS[name]}"] = stored.numpy()
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez(file, **arrays)


@contextmanager
def _opened(path: Path) -> Iterator[dict[str, np.ndarray]]:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
            arrays = dict(stored)
    except Exception as error:  # Damage shows as any of zipfile's and NumPy's exceptions.
        raise LiraError(
            f"The bank {path} is damaged, or holds Python objects, which are never unpickled. "
            "Save it again with numpy.savez, from arrays of numbers and strings."
        ) from error
    try:
        require_format(_scalar(arrays, "format_version", 1), FORMAT_VERSION, path)
        yield arrays
    except (ValueError, TypeError) as error:
        raise LiraError(f"The bank {path} cannot be used: {error}") from error


def _items(arrays: Mapping[str, np.ndarray], split: str, rows: int) -> list[str]:
    items = _strings(arrays.get(f"{split}_paths", np.arange(rows)))
    if len(items) != rows:
        raise ValueError(f"{split}_paths has {len(items)} rows for {rows} rows of features.")
    return items


def _scalar(arrays: Mapping[str, np.ndarray], key: str, default: Any) -> Any:
    if key not in arrays:
        return default
    if arrays[key].size != 1:
        raise ValueError(f"{key} must be a single value.")
    value = arrays[key].item()
    return value.decode() if isinstance(value, bytes) else value


def _strings(array: np.ndarray) -> list[str]:
    return [v.decode() if isinstance(v, bytes) else str(v) for v in array.ravel().tolist()]


def _take(features: Features, rows: np.ndarray) -> Features:
    """Without a copy when every row is wanted, as a large test split usually is."""
    everything = np.array_equal(rows, np.arange(len(features["original"])))
    return features if everything else take(features, torch.from_numpy(rows))
