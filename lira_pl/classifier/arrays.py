"""The features that a Python caller has given as X."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lira_pl.adapters.task import checked_features, with_views
from lira_pl.classifier.texture import Texture
from lira_pl.errors import LiraError
from lira_pl.sources.items import NO_LABEL, Items
from lira_pl.sources.objects import CHANNELS, is_dataset, without_table

_AS_AN_IMAGE = "Give an image as a uint8 array, or as PIL.Image.fromarray(frame)."


def are_features(X: Any) -> bool:
    """Arrays of floats are features, and arrays of integers are pixels."""
    if is_dataset(X := without_table(X)):
        return False
    if isinstance(X, list | tuple):
        return bool(X) and not isinstance(X[0], str | os.PathLike) and are_features(X[0])
    if isinstance(X, Tensor):
        return X.is_floating_point()
    if isinstance(X, Mapping | float):
        return True
    return hasattr(X, "ndim") and np.asarray(X).dtype.kind == "f"


def feature_table(X: Any) -> Items:
    """A bare array is the set `original`."""
    given = X if isinstance(X, Mapping) else {"original": X}
    features = {name: feature_rows(values, "X") for name, values in given.items()}
    if "original" not in features or len({rows.shape[:2] for rows in features.values()}) > 1:
        raise LiraError("A mapping of features needs the set `original`, and equally many rows.")
    count = len(features["original"])
    return Items([*map(str, range(count))], np.full(count, NO_LABEL), view_features=features)


def feature_rows(values: Any, name: str) -> Tensor:
    try:
        values = _as_array(without_table(values))
    except ValueError as error:
        raise LiraError(f"The rows of {name} must be features of one width.") from error
    if name == "X" and values.ndim > 2 and (values.ndim > 3 or values.shape[2] in CHANNELS):
        raise LiraError(f"X holds floats of shape {[*values.shape]}, like pixels. {_AS_AN_IMAGE}")
    return with_views(checked_features(values, name, (2, 3)))


def require_not_a_frame(features: Tensor, usual: Texture) -> None:
    """Otherwise each row of a grey frame of floats would get a class."""
    if usual.takes_for_pixels(features):
        raise LiraError(f"X holds floats that look like pixels, and not features. {_AS_AN_IMAGE}")


def _as_array(values: Any) -> np.ndarray:
    if isinstance(values, Tensor):
        return values.detach().cpu().to(torch.promote_types(values.dtype, torch.float32)).numpy()
    if isinstance(values, list | tuple) and values and isinstance(values[0], Tensor):
        values = [_as_array(row) for row in values]
    return np.asarray(values)
