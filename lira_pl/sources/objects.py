"""Images that a Python caller gives: alone, in lists and arrays, or as a dataset of any library."""

import copy
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils.data import ConcatDataset, Dataset, IterableDataset, Subset

from lira_pl.errors import LiraError
from lira_pl.images.picture import Picture
from lira_pl.sources.items import Item, NoLabelsError
from lira_pl.sources.manifest import TableReader
from lira_pl.sources.manifest_columns import TableColumns
from lira_pl.sources.manifest_tables import UNLABELLED, Cells, hugging_face_cells
from lira_pl.sources.names import plain_split
from lira_pl.sources.walking import Walker

CHANNELS = (1, 3, 4)  # Grey, RGB and RGBA.


def image_inputs(X: Any) -> Iterator[Any]:
    """The inputs of `items_in`. X is a dataset, or one or several paths, PIL images and arrays."""
    if is_dataset(X := without_table(X)):
        yield X
        return
    if _is_pixels(X):
        X = [X] if _is_one_image(X.shape) else X
    several = isinstance(X, Iterable) and not isinstance(X, str)
    for index, one in enumerate(X if several else [X]):
        if isinstance(one, str | os.PathLike):
            yield Path(one).expanduser()
        else:
            # An iterator over a file's frames hands out one object again and again.
            is_frame = isinstance(X, Iterator) and getattr(one, "is_animated", False)
            name = getattr(one, "filename", "") or str(index)
            yield Picture(name, _image(one.copy() if is_frame else one))


def is_dataset(data: Any) -> bool:
    """Of torch or Hugging Face, a DataFrame, a list of (image, label), or a dict of splits."""
    if isinstance(data, Mapping):
        return bool(data) and all(map(is_dataset, data.values()))
    if isinstance(data, list):
        is_pair = bool(data) and isinstance(data[0], tuple) and len(data[0]) == 2
        return is_pair and not isinstance(data[0][0], float | np.floating)
    return isinstance(data, Dataset) or _is_hugging_face(data) or hasattr(data, "iterrows")


def name_of(data: Any) -> str:
    first = next(iter(data.values())) if isinstance(data, Mapping) and data else data
    if hasattr(first, "samples") and hasattr(first, "root"):
        return Path(first.root).resolve().name
    return (_is_hugging_face(first) and first.info.dataset_name) or type(first).__name__


def dataset_items(data: Any, walker: Walker, read: TableReader, prefix: str = "") -> list[Item]:
    """`read` is one of the ways to read a manifest, and `prefix` goes before each row's number."""
    if not is_dataset(data):
        raise NoLabelsError(
            f"A {type(data).__name__} like this is no labelled dataset. Give a path, a torchvision "
            "or Hugging Face dataset, a DataFrame, or a list of (image, label). Of a DataLoader, "
            "give its `dataset`."
        )
    if isinstance(data, Mapping):
        if unknown := [name for name in data if not plain_split(str(name))]:
            raise LiraError(f"{unknown[0]!r} is no split. Use the keys train, val and test.")
        return [
            item._replace(split=plain_split(name) or "")
            for name, part in data.items()
            for item in dataset_items(part, walker, read, f"{name}/")
        ]
    if _is_hugging_face(data):
        records = _hugging_face_records(data, prefix)
    elif hasattr(data, "iterrows"):
        if data.columns.has_duplicates:
            raise LiraError("The DataFrame has two columns of one name. Remove one.")
        plain = data.astype(object).where(data.notna(), None).to_dict("records")
        cells = (hugging_face_cells(record, {}) for record in plain)
        records = (_with_pictures(record, prefix, at) for at, record in enumerate(cells))
    else:
        records = (
            {
                "image": image if isinstance(image, str) else Picture(f"{prefix}{at}", image),
                "label": label,
            }
            for at, (image, label) in enumerate(_pairs(data))
        )
    table = Cells.of_records(Path(type(data).__name__), enumerate(records))
    return read(TableColumns(table, walker.options), walker)


def without_table(X: Any) -> Any:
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
    if is_dataset(X):
        return X
    raise LiraError(
        "X is a table that holds something other than float features. Give just its column of "
        "paths, or just its columns of features."
    )


def _is_hugging_face(data: Any) -> bool:
    return hasattr(data, "cast_column") and hasattr(data, "features")


def _hugging_face_records(data: Any, prefix: str) -> Iterator[dict[str, Any]]:
    """An image stays encoded in the dataset's own file until it is needed."""
    kinds, data = data.features.to_dict() if data.features else {}, data.with_format(None)
    of_images = [name for name in kinds if type(data.features[name]).__name__ == "Image"]
    for name in of_images:
        data = data.cast_column(name, replace(data.features[name], decode=False))

    def content(row: int, name: str) -> bytes:
        return data[row][name]["bytes"]

    for row, record in enumerate(data):
        for name in of_images if isinstance(data, Sized) else ():
            if record[name] and record[name]["bytes"]:
                record[name] = Picture(f"{prefix}{name}/{row}", partial(content, row, name))
        yield _with_pictures(hugging_face_cells(record, kinds), prefix, row)


def _with_pictures(record: Mapping[Any, Any], prefix: str, row: int) -> dict[Any, Any]:
    def cell(name: Any, value: Any) -> Any:
        if isinstance(value, bytes):
            return Picture(f"{prefix}{name}/{row}", partial(bytes, value))
        is_image = isinstance(value, Image.Image) or (_is_pixels(value) and value.ndim > 1)
        return Picture(f"{prefix}{name}/{row}", _image(value)) if is_image else value

    return {name: cell(name, value) for name, value in record.items()}


def _pairs(data: Any) -> list[tuple[str | Callable[[], Any], Any]]:
    """Each image's path, or what loads it, and its label. The dataset's transform is left out."""
    if isinstance(data, Subset):
        whole = _pairs(data.dataset)
        return [whole[int(at)] for at in data.indices]
    if isinstance(data, ConcatDataset):
        return [pair for part in data.datasets for pair in _pairs(part)]
    if getattr(data, "transform", None):
        data = copy.copy(data)
        data.transform, data.transforms = _unchanged, None
    is_relabelled = bool(getattr(data, "target_transform", None))
    names = None if is_relabelled else getattr(data, "classes", None)
    if hasattr(data, "imgs") and hasattr(data, "class_to_idx") and not is_relabelled:
        data = data.samples  # An ImageFolder need not be decoded to be listed.
    data = list(data) if isinstance(data, IterableDataset) else data

    def pair(at: int) -> Any:
        try:
            one = data[at]
        except OSError as error:
            raise LiraError(f"Image {at} of the dataset cannot be read: {error}") from error
        if isinstance(one, Mapping):
            return one.get("image"), one.get("label")
        return one if isinstance(one, tuple | list) else (one, None)

    pairs: list[tuple[str | Callable[[], Any], Any]] = []
    for at in range(len(data)):
        image, label, *_ = pair(at)
        label = label.tolist() if isinstance(label, Tensor | np.ndarray | np.generic) else label
        if names is not None and isinstance(label, int):
            label = names[label] if label >= 0 else UNLABELLED  # As in STL10.
            label = label[0] if isinstance(label, tuple) else label  # ImageNet has synonyms.
        if isinstance(image, str | os.PathLike):
            pairs.append((os.fspath(image), label))
        elif isinstance(image, Tensor) and image.is_floating_point():
            raise LiraError(
                "The dataset gives float tensors, whose pixels may have been normalised. Leave "
                "out its ToTensor, so that it gives PIL images or uint8 arrays."
            )
        else:
            _image(image)  # What is no image shows now.
            pairs.append((partial(lambda at: _image(pair(at)[0]), at), label))
    return pairs


def _unchanged(*images: Any, **named: Any) -> Any:
    """In place of a transform of torchvision's, or of Albumentations', which takes keywords."""
    return named or images[0]


def _image(value: Any) -> Image.Image | np.ndarray:
    if isinstance(value, Image.Image):
        return value
    if _is_pixels(value) and _is_one_image(value.shape, alone=True):
        return _pixels(value)
    raise LiraError(
        f"X holds a value of type {type(value).__name__} that is no image. Give paths, PIL "
        "images, uint8 arrays of height × width (× 3), or one array of float features."
    )


def _is_pixels(value: Any) -> bool:
    if isinstance(value, Tensor):
        return not value.is_floating_point()
    return isinstance(value, np.ndarray) and value.dtype.kind in "iu"


def _is_one_image(shape: tuple[int, ...], alone: bool = False) -> bool:
    """3 × H × W could be three grey images, but torchvision's colour images come in that shape."""
    if len(shape) != 3:
        return len(shape) == 2
    return alone or shape[2] in CHANNELS or shape[0] == 3


def _pixels(array: np.ndarray | Tensor) -> Image.Image | np.ndarray:
    """A copy, as a camera may reuse its buffer."""
    values = array.cpu().numpy() if isinstance(array, Tensor) else array
    if values.ndim == 3 and values.shape[2] not in CHANNELS and len(values) < min(values.shape[1:]):
        values = values.transpose(1, 2, 0)
    values = np.array(np.atleast_3d(values), order="C")
    if values.dtype != np.uint8 or values.shape[2] not in CHANNELS:
        return values
    return Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)
