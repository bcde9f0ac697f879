"""Predicting whatever a user names, in bounded memory: images, folders, manifests and banks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from lira_pl.adapters import Features
from lira_pl.adapters.task import first_views
from lira_pl.classifier.model import Model, Prediction
from lira_pl.encoders.extractor import FeatureExtractor
from lira_pl.images.picture import Picture, report_unreadable
from lira_pl.sources.bank import QueryBank
from lira_pl.sources.bank_file import is_bank
from lira_pl.sources.listing import Input, pictures_in
from lira_pl.sources.manifest import is_manifest, listed_images
from lira_pl.sources.manifest_columns import USUAL_COLUMNS, Columns
from lira_pl.sources.names import folded, tidy

Extractor = Callable[[], FeatureExtractor]  # Called only if there are images.

_MOST_OPEN_IMAGES = 64
_FIRST_FILES, _FILES_PER_CORE, _FILES_PER_GPU = 16, 128, 4096  # The sizes of a chunk.


class Chunk(NamedTuple):
    names: list[str]
    features: Features  # Of the images that could be read.
    unreadable: dict[int, str]  # The reason, by place among the names.


def read_inputs(
    model: Model, extractor: Extractor, inputs: Iterable[Input], columns: Columns = USUAL_COLUMNS
) -> Iterator[Chunk]:
    """In order. The features of files go into the cache, so a killed run does not start again."""
    for are_banks, group in groupby(inputs, is_bank):
        if are_banks:
            yield from (read_bank(model, path) for path in group)
            continue
        pictures = pictures_in(group, model.origin.pixels, columns)
        for some in _in_chunks(pictures, extractor().device):
            yield _encode_chunk(model, extractor(), some)


def _encode_chunk(model: Model, extractor: FeatureExtractor, pictures: Sequence[Picture]) -> Chunk:
    features, unreadable = extractor.images(
        pictures, keep=_is_file(pictures[0]), sets=list(model.widths), progress=lambda *_: None
    )
    return Chunk([picture.name for picture in pictures], first_views(features), unreadable)


def encode_share(
    model: Model, extractor: Extractor, paths: Iterable[Path], columns: Columns, share: slice
) -> None:
    """Put one process's share of the images into the cache."""
    pictures = pictures_in(
        (path for path in paths if not is_bank(path)), model.origin.pixels, columns
    )
    for _ in read_inputs(model, extractor, islice(pictures, share.start, None, share.step)):
        pass


def read_bank(model: Model, path: Input) -> Chunk:
    assert isinstance(path, Path)
    bank = QueryBank.load(path)
    model.origin.require_same(path, bank.origin)
    model.check_features(bank.features)
    return Chunk(bank.items, bank.features, {})


def predictions(model: Model, chunks: Iterable[Chunk], top_k: int | None) -> Iterator[Prediction]:
    for names, features, unreadable in chunks:
        readable = [name for row, name in enumerate(names) if row not in unreadable]
        judged = model.judge(features, readable, top_k)
        for row, name in enumerate(names):
            if row in unreadable:
                yield Prediction(name, None, None, None, "unreadable", reason=unreadable[row])
            else:
                yield next(judged)


def probabilities(model: Model, chunks: Iterable[Chunk]) -> Iterator[Tensor]:
    """Of every image, so all must be readable."""
    reasons: dict[str, str] = {}
    for names, features, unreadable in chunks:
        reasons |= {names[row]: why for row, why in unreadable.items()}
        if not reasons:
            yield from model.probabilities(features)
    report_unreadable(reasons, skip=False, remedy="use `decide`, which marks them")


def check_inputs(model: Model, paths: Iterable[Path], columns: Columns) -> dict[str, object]:
    """Find a manifest's or a bank's fault now, and not after hours of the images before it.

    Return the labels that the manifests give, by path, as the model spells them.
    """
    classes = {folded(str(label)): label for label in model.classes}
    classes |= {str(label): label for label in model.classes}
    labels = {}
    for place, path in enumerate(paths):
        if is_bank(path) and place:  # The first is read whole at once anyway.
            read_bank(model, path)
        for row in listed_images(path, columns) if is_manifest(path) else ():
            if label := tidy(row.label):
                labels[str(row.path)] = classes.get(label, classes.get(label.casefold(), label))
    return labels


def _in_chunks(pictures: Iterable[Picture], device: torch.device) -> Iterator[list[Picture]]:
    """Short at first, to show progress, and then long, since the cores idle after each."""
    most_files = (
        _FILES_PER_CORE * torch.get_num_threads() if device.type == "cpu" else _FILES_PER_GPU
    )
    size = _FIRST_FILES
    for are_files, group in groupby(pictures, _is_file):
        while some := list(
            islice(group, min(size, most_files if are_files else _MOST_OPEN_IMAGES))
        ):
            size = min(2 * size, most_files)
            yield some


def _is_file(picture: Picture) -> bool:
    return isinstance(picture.source, Path)
