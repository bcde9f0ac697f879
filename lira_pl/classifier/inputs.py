"""Predicting whatever a user names, a chunk at a time: images, folders, manifests and banks."""

import logging
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import chain, filterfalse, groupby, islice
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from lira_pl.adapters import Features
from lira_pl.adapters.task import QUERIES_PER_BATCH, first_views, take
from lira_pl.classifier.model import Model, Prediction
from lira_pl.encoders.extractor import FeatureExtractor
from lira_pl.images.picture import Picture, report_unreadable
from lira_pl.sources.bank import QueryBank
from lira_pl.sources.bank_file import is_bank
from lira_pl.sources.listing import Input, pictures_in
from lira_pl.sources.manifest import first_split, listed_images
from lira_pl.sources.manifest_columns import USUAL_COLUMNS, Columns
from lira_pl.sources.names import classes_called

log = logging.getLogger(__name__)

Extractor = Callable[[], FeatureExtractor]  # Called only if there are images.

_SCORING_ORDER = ("test", "val", "train")
_MOST_OPEN_IMAGES = 64  # In a chunk of images that are in memory.
_FEWEST_CACHED = 4  # Fewer files take less time to encode again than to pad to a cached batch.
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
            for path in filter(is_bank, group):
                yield from _bank_chunks(model, open_queries(model, path))
            continue
        pictures = pictures_in(group, model.origin.pixels, columns)
        for place, some in enumerate(_in_chunks(pictures, extractor().device)):
            keep = _is_file(some[0]) and (place > 0 or len(some) >= _FEWEST_CACHED)
            yield _encoded(model, extractor(), some, keep)


def encode_share(
    model: Model, extractor: Extractor, paths: Iterable[Path], columns: Columns, share: slice
) -> Iterator[Chunk]:
    """Put one process's share of the images into the cache, a chunk at a time."""
    if images := list(filterfalse(is_bank, paths)):
        pictures = pictures_in(images, model.origin.pixels, columns)
        for some in _in_chunks(islice(pictures, share.start, None, share.step), extractor().device):
            yield _encoded(model, extractor(), some, keep=True)


def _encoded(model: Model, extractor: FeatureExtractor, some: list[Picture], keep: bool) -> Chunk:
    features, unreadable = extractor.images(
        some, keep=keep, sets=list(model.widths), progress=lambda *_: None
    )
    return Chunk([picture.name for picture in some], first_views(features), unreadable)


def open_queries(model: Model, path: Path) -> QueryBank:
    """Refuse a bank that the model would misread."""
    bank = QueryBank(path)
    model.origin.require_same(path, bank.origin)
    model.check_widths(bank.widths)
    return bank


def _bank_chunks(model: Model, bank: QueryBank) -> Iterator[Chunk]:
    features, names = bank.read(model.widths)
    for start in range(0, len(names), QUERIES_PER_BATCH):
        rows = slice(start, start + QUERIES_PER_BATCH)
        yield Chunk(names[rows], take(features, rows), {})


def predictions(model: Model, chunks: Iterable[Chunk], top_k: int | None) -> Iterator[Prediction]:
    return chain.from_iterable(chunk_predictions(model, chunk, top_k) for chunk in chunks)


def chunk_predictions(model: Model, chunk: Chunk, top_k: int | None) -> Iterator[Prediction]:
    names, features, unreadable = chunk
    if not unreadable:
        return model.judge(features, names, top_k)
    readable = [name for row, name in enumerate(names) if row not in unreadable]
    judged = model.judge(features, readable, top_k)
    return (
        Prediction(name, None, None, None, "unreadable", reason=unreadable[row])
        if row in unreadable
        else next(judged)
        for row, name in enumerate(names)
    )


def probabilities(model: Model, chunks: Iterable[Chunk]) -> Iterator[Tensor]:
    """Of every image, so all must be readable."""
    reasons: dict[str, str] = {}
    for names, features, unreadable in chunks:
        reasons |= {names[row]: why for row, why in unreadable.items()}
        if not reasons:
            yield from model.probabilities(features)
    report_unreadable(reasons, skip=False, remedy="use `decide`, which marks them")


def manifest_labels(model: Model, manifest: Path, columns: Columns) -> dict[str, object]:
    """The labels to score against, by path, as the model spells them.

    If the manifest has splits, only one counts, since the model may have seen the training rows.
    """
    names = [str(label) for label in model.classes]

    @cache
    def spelt(label: str) -> object:
        places = classes_called(label, names)
        return model.classes[places[0]] if len(places) == 1 else label

    labelled = [row for row in listed_images(manifest, columns) if row.label]
    rows = first_split(labelled, _SCORING_ORDER)
    if len(rows) < len(labelled):
        log.info("%s has splits, so only its %s rows are scored.", manifest, rows[0].split)
    return {str(row.path): spelt(row.label) for row in rows}


def _in_chunks(pictures: Iterable[Picture], device: torch.device) -> Iterator[list[Picture]]:
    """Short at first, to show progress, and then long, since the cores idle after each."""
    is_cpu = device.type == "cpu"
    most_files = _FILES_PER_CORE * torch.get_num_threads() if is_cpu else _FILES_PER_GPU
    size = _FIRST_FILES
    for are_files, group in groupby(pictures, _is_file):
        most = most_files if are_files else _MOST_OPEN_IMAGES
        while some := list(islice(group, min(size, most))):
            size = min(2 * size, most_files)
            yield some


def _is_file(picture: Picture) -> bool:
    return isinstance(picture.source, Path)
