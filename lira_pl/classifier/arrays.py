"""Telling what a Python caller has given as X: features, or images in any of their forms."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from lira_pl.adapters.task import Features, checked_features, with_views
from lira_pl.classifier.texture import Texture
from lira_pl.errors import LiraError
from lira_pl.images.picture import Picture

_CHANNELS = (1, 3, 4)  # Grey, RGB and RGBA.
_AS_AN_IMAGE = "Give an image as a uint8 array, or as PIL.Image.fromarray(frame)."


def are_features(X: Any) -> bool:
    """Arrays of floats are features, and arrays of integers are pixels."""
    X = _without_table(X)
    if isinstance(X, list | tuple):
        return bool(X) and not isinstance(X[0], str | os.PathLike) and are_features(X[0])
    if isinstance(X, Tensor):
        return X.is_floating_point()
    if isinstance(X, Mapping | float):
        return True
    return hasattr(X, "ndim") and np.asarray(X).dtype.kind == "f"


def feature_sets(X: Any) -> Features:
    """Rows × views × D for each set. A bare array is the set `original`."""
    given = X if isinstance(X, Mapping) else {"original": X}
    features = {name: feature_rows(values, "X") for name, values in given.items()}
    if "original" not in features or len({rows.shape[:2] for rows in features.values()}) > 1:
        raise LiraError("A mapping of features needs the set `original`, and equally many rows.")
    return features


def feature_rows(values: Any, name: str) -> Tensor:
    try:
        values = _as_array(_without_table(values))
    except ValueError as error:
        raise LiraError(f"The rows of {name} must be features of one width.") from error
    if name == "X" and values.ndim > 2 and (values.ndim > 3 or values.shape[2] in _CHANNELS):
        raise LiraError(f"X holds floats of shape {[*values.shape]}, like pixels. {_AS_AN_IMAGE}")
    return with_views(checked_features(values, name, (2, 3)))


def require_not_a_frame(features: Tensor, usual: Texture) -> None:
    """Otherwise each row of a grey frame of floats would get a class."""
    if usual.takes_for_pixels(features):
        raise LiraError(f"X holds floats that look like pixels, and not features. {_AS_AN_IMAGE}")


def image_inputs(X: Any) -> Iterator[Path | Picture]:
    """One image or several: paths, PIL images, and arrays or tensors of integers."""
    if _is_pixels(X := _without_table(X)):
        X = [X] if _is_one_image(X.shape) else X
    several = isinstance(X, Iterable) and not isinstance(X, str)
    for index, item in enumerate(X if several else [X]):
        if isinstance(item, Image.Image):
            # An iterator over a file's frames hands out one object again and again.
            is_frame = isinstance(X, Iterator) and getattr(item, "is_animated", False)
            name = getattr(item, "filename", "") or str(index)
            yield Picture(name, item.copy() if is_frame else item)
        elif isinstance(item, str | os.PathLike):
            yield Path(item).expanduser()
        elif _is_pixels(item) and _is_one_image(item.shape, alone=True):
            yield Picture(str(index), _pixels(item))
        else:
            raise LiraError(
                f"X holds a value of type {type(item).__name__} that is no image. Give paths, PIL "
                "images, uint8 arrays of height × width (× 3), or one array of float features."
            )


def _without_table(X: Any) -> Any:
    """One column of paths, images or features as a list, and a table of floats as an array."""
    is_of_objects = isinstance(X, np.ndarray) and X.dtype.kind in "OU" and X.ndim > 0
    if not (is_of_objects or hasattr(X, "to_numpy")):
        return X
    cells = np.asarray(X)
    if cells.dtype.kind == "f":
        return cells
    if cells.shape[1:] in ((), (1,)):
        return cells.ravel().tolist()
    if cells.size and any(isinstance(cell, float | np.floating) for cell in cells[0].flat):
        with suppress(TypeError, ValueError):
            return cells.astype(np.float32)
    raise LiraError(
        "X is a table that holds something other than float features. Give just its column of "
        "paths, or just its columns of features."
    )


def _as_array(values: Any) -> np.ndarray:
    if isinstance(values, Tensor):
        return values.detach().cpu().to(torch.promote_types(values.dtype, torch.float32)).numpy()
    if isinstance(values, list | tuple) and values and isinstance(values[0], Tensor):
        values = [_as_array(row) for row in values]
    return np.asarray(values)


def _is_pixels(value: Any) -> bool:
    if isinstance(value, Tensor):
        return not value.is_floating_point()
    return isinstance(value, np.ndarray) and value.dtype.kind in "iu"


def _is_one_image(shape: tuple[int, ...], alone: bool = False) -> bool:
    """3 × H × W could be three grey images, but torchvision's colour images come in that shape."""
    if len(shape) != 3:
        return len(shape) == 2
    return alone or shape[2] in _CHANNELS or shape[0] == 3


def _pixels(array: np.ndarray | Tensor) -> Image.Image | np.ndarray:
    """A copy, as a camera may reuse its buffer."""
    values = array.cpu().numpy() if isinstance(array, Tensor) else array
    if (
        values.ndim == 3
        and values.shape[2] not in _CHANNELS
        and len(values) < min(values.shape[1:])
    ):
        values = values.transpose(1, 2, 0)
    values = np.array(np.atleast_3d(values), order="C")
    if values.dtype != np.uint8 or values.shape[2] not in _CHANNELS:
        return values
    return Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)
