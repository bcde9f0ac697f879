"""Predicting whatever a user names, a chunk at a time: images, folders, manifests and banks."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, filterfalse, groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lira_pl.adapters import Features
from lira_pl.adapters.task import QUERIES_PER_BATCH, take
from lira_pl.classifier.model import Model, Prediction
from lira_pl.encoders.extractor import FeatureExtractor
from lira_pl.encoders.image_features import Progress
from lira_pl.images.picture import report_unreadable
from lira_pl.settings.common import ReadOptions
from lira_pl.sources.bank import read_queries
from lira_pl.sources.bank_file import is_bank, open_bank
from lira_pl.sources.items import Item, Items
from lira_pl.sources.listing import Input, items_in
from lira_pl.sources.patterns import is_excluded

Extractor = Callable[[], FeatureExtractor]  # Called only if there are images.

_MOST_OPEN_IMAGES = 64  # In a chunk of images that are in memory.
_FEWEST_CACHED = 4  # Fewer files take less time to encode again than to pad to a cached batch.
_FIRST_FILES, _FILES_PER_CORE, _FILES_PER_GPU = 16, 128, 4096  # The sizes of a chunk.


class Chunk(NamedTuple):
    """Some rows of a table, encoded as far as the model needs."""

    model: Model
    items: Items
    features: Features  # Of the rows that could be read, as `Model.scores` takes them.
    unreadable: dict[int, str]  # The reason, by row.

    def predictions(self, top_k: int | None = None) -> Iterator[Prediction]:
        """One for every row."""
        model, items, features, unreadable = self
        if not (unreadable or items.columns):
            return model.judge(features, items.paths, top_k)
        readable = [path for row, path in enumerate(items.paths) if row not in unreadable]
        judged = model.judge(features, readable, top_k)

        rows = (
            Prediction(path, None, None, None, "unreadable", reason=unreadable[row])
            if row in unreadable
            else next(judged)
            for row, path in enumerate(items.paths)
        )
        return (one._replace(columns=items.cells(row)) for row, one in enumerate(rows))

    def probabilities(self) -> Tensor:
        """Readable rows × classes."""
        none = torch.empty(0, len(self.model.classes), dtype=torch.float64)
        return torch.cat([none, *self.model.probabilities(self.features)])


def predict_items(
    model: Model,
    extractor: Extractor,
    items: Items,
    progress: Progress | None = None,
    keep: bool = True,
) -> Iterator[Chunk]:
    """In order. A table without features is encoded, and with `keep` they go into the cache."""
    size = QUERIES_PER_BATCH if items.view_features else _most_files(extractor().device)
    for start in range(0, len(items), size):
        some = items.take(slice(start, start + size))
        if some.view_features:
            yield Chunk(model, some, some.features, {})
        else:
            yield _encoded(model, extractor(), some.with_rules(model.origin.pixels), keep)
        if progress:
            progress(start + len(some), len(items))


def read_inputs(
    model: Model, extractor: Extractor, inputs: Iterable[Input], options: ReadOptions | None = None
) -> Iterator[Chunk]:
    """In order. The features of files go into the cache, so a killed run does not start again."""
    for are_banks, group in groupby(inputs, is_bank):
        if are_banks:
            for path in group:
                yield from _bank_chunks(model, extractor, path, options)
            continue
        for place, some in enumerate(_in_chunks(items_in(group, options), extractor().device)):
            keep = _is_stored(some[0]) and (place > 0 or len(some) >= _FEWEST_CACHED)
            yield from predict_items(model, extractor, Items.of(some), keep=keep)


def encode_share(
    model: Model, extractor: Extractor, paths: Iterable[Path], options: ReadOptions, share: slice
) -> Iterator[Chunk]:
    """Put one process's share of the images into the cache, a chunk at a time."""
    if images := list(filterfalse(is_bank, paths)):
        rows = islice(items_in(images, options), share.start, None, share.step)
        for some in _in_chunks(rows, extractor().device):
            yield from predict_items(model, extractor, Items.of(some))


def _encoded(model: Model, extractor: FeatureExtractor, items: Items, keep: bool) -> Chunk:
    """With a first stage, the other encoders see only the images that it sends on."""
    how: dict[str, Any] = {
        "keep": keep,
        "progress": lambda *_: None,
        "crops": {} if model.stage else None,
    }
    first = model.stage.sets if model.stage else list(model.widths)
    readable, reasons = items.numbered().encoded(extractor, sets=first, **how)
    features, others = dict(readable.features), [n for n in model.widths if n not in first]
    features |= {n: torch.full((len(readable), model.widths[n]), torch.nan) for n in others}
    if not (others and readable and (is_sent_on := model.sends_on(features)).any()):
        return Chunk(model, items, features, reasons)
    sent_on = readable.take(is_sent_on.numpy())
    again, lost = sent_on.encoded(extractor, sets=others, **how)
    for name, values in again.features.items():
        features[name][np.searchsorted(readable.rows, again.rows)] = values
    reasons |= {int(sent_on.rows[row]): why for row, why in lost.items()}
    is_left = torch.from_numpy(~np.isin(readable.rows, list(reasons)))
    return Chunk(model, items, take(features, is_left), reasons)


def check_bank(model: Model, path: Path) -> None:
    """Refuse a bank that the model would misread. No features are unpacked."""
    with open_bank(path) as file:
        origin, widths = file.origin, file.query_widths
    model.origin.require_same(path, origin)
    model.check_widths(widths)


def bank_queries(path: Path, sets: Iterable[str] | None, options: ReadOptions | None) -> Items:
    queries = read_queries(path, sets)
    if patterns := options and options.exclude:
        return queries.take([not is_excluded(Path(one), Path(), patterns) for one in queries.paths])
    return queries


def _bank_chunks(
    model: Model, extractor: Extractor, path: Path, options: ReadOptions | None
) -> Iterator[Chunk]:
    check_bank(model, path)
    return predict_items(model, extractor, bank_queries(path, model.widths, options))


def predictions(chunks: Iterable[Chunk], top_k: int | None = None) -> Iterator[Prediction]:
    return chain.from_iterable(chunk.predictions(top_k) for chunk in chunks)


def probabilities(chunks: Iterable[Chunk]) -> Iterator[Tensor]:
    """Of every image, so all must be readable."""
    reasons: dict[str, str] = {}
    for chunk in chunks:
        reasons |= chunk.items.by_path(chunk.unreadable)
        if not reasons:
            yield chunk.probabilities()
    report_unreadable(reasons, skip=False, remedy="use `decide`, which marks them")


def _most_files(device: torch.device) -> int:
    return _FILES_PER_CORE * torch.get_num_threads() if device.type == "cpu" else _FILES_PER_GPU


def _in_chunks(rows: Iterable[Item], device: torch.device) -> Iterator[list[Item]]:
    """Short at first, to show progress, and then long, since the cores idle after each."""
    size, most_files = _FIRST_FILES, _most_files(device)
    # Rows that have a split stay apart from the others, which a table would take for train.
    for (are_files, _), group in groupby(rows, lambda row: (_is_stored(row), bool(row.split))):
        most = most_files if are_files else _MOST_OPEN_IMAGES
        while some := list(islice(group, min(size, most))):
            size = min(2 * size, most_files)
            yield some


def _is_stored(row: Item) -> bool:
    """Whether the image is in a file or a dataset, and takes no memory until it is read."""
    return isinstance(row.picture.source, Path) or callable(row.picture.source)
