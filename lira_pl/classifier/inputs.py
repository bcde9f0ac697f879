"""Predicting whatever a user names, in bounded memory: images, folders, manifests and banks."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from lira_pl.adapters import Features
from lira_pl.adapters.task import first_views
from lira_pl.classifier.model import Model, Prediction
from lira_pl.classifier.vision import Vision
from lira_pl.encoders.encoder import Encoder, encode_sets
from lira_pl.images.picture import Picture, report_unreadable
from lira_pl.sources import manifest
from lira_pl.sources.bank import QueryBank, is_bank
from lira_pl.sources.folder import walk_inputs

Input = Path | Picture
Encoders = Callable[[], Mapping[str, Encoder]]  # Called only if there are images.

_MOST_OPEN_IMAGES = 64


class Chunk(NamedTuple):
    names: list[str]
    features: Features  # Of the images that could be read.
    unreadable: dict[int, str]  # The reason, by place among the names.


def read_inputs(model: Model, encoders: Encoders, inputs: Iterable[Input]) -> Iterator[Chunk]:
    """In order. The cache is read but not written, since a pile of images may be of any size."""
    for are_banks, group in groupby(inputs, is_bank):
        if are_banks:
            yield from (_read_bank(model, path) for path in group)
            continue
        for pictures in _in_lists(pictures_in(group), encoders()["original"].device):
            features, unreadable = encode_sets(encoders(), pictures, keep=False)
            yield Chunk([picture.name for picture in pictures], first_views(features), unreadable)


def predictions(model: Model, chunks: Iterable[Chunk], top_k: int | None) -> Iterator[Prediction]:
    for names, features, unreadable in chunks:
        judged = model.judge(features, top_k)
        for row, name in enumerate(names):
            if row in unreadable:
                yield Prediction(name, None, None, None, "unreadable", reason=unreadable[row])
            else:
                yield next(judged)._replace(path=name)


def probabilities(model: Model, chunks: Iterable[Chunk]) -> Iterator[Tensor]:
    """Of every image, so all must be readable."""
    reasons: dict[str, str] = {}
    for names, features, unreadable in chunks:
        reasons |= {names[row]: why for row, why in unreadable.items()}
        if not reasons:
            yield from model.probabilities(features)
    report_unreadable(reasons, skip=False, remedy="use `decide`, which marks them")


def check_inputs(model: Model, paths: Iterable[Path]) -> None:
    """Find the fault of a manifest or a bank now, and not after hours of the images before it."""
    for place, path in enumerate(paths):
        if is_bank(path) and place:  # The first is read whole at once anyway.
            next(model.probabilities(_read_bank(model, path).features))
        elif manifest.is_manifest(path):
            for _ in pictures_in([path]):
                pass


def pictures_in(inputs: Iterable[Input]) -> Iterator[Picture]:
    for item in inputs:
        if isinstance(item, Picture):
            yield item
        elif manifest.is_manifest(item):
            yield from (Picture.at(path) for _, path, _ in manifest.manifest_rows(item, ["path"]))
        else:
            yield from map(Picture.at, walk_inputs(item))


def _read_bank(model: Model, path: Input) -> Chunk:
    assert isinstance(path, Path)
    bank = QueryBank.load(path)
    model.vision.require_same(path, Vision.of_bank(bank))
    return Chunk(bank.items, bank.features, {})


def _in_lists(pictures: Iterable[Picture], device: torch.device) -> Iterator[list[Picture]]:
    """Short at first, to show progress, and then long, since the cores idle after each."""
    size, most_files = 8, 128 * torch.get_num_threads() if device.type == "cpu" else 4096
    for are_files, group in groupby(pictures, lambda picture: isinstance(picture.source, Path)):
        most = most_files if are_files else _MOST_OPEN_IMAGES
        while some := list(islice(group, size := min(2 * size, most))):
            yield some
