"""Ranking a table of images by how well each fits some words, or how like an example it is."""

import os
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from lira_pl.adapters.algebra import unit
from lira_pl.adapters.task import Features
from lira_pl.encoders.extractor import ORIGINAL
from lira_pl.errors import LiraError, listed
from lira_pl.images.decoding import SUFFIXES
from lira_pl.images.picture import Picture
from lira_pl.images.rules import PixelRules
from lira_pl.sources.items import Item, Items
from lira_pl.sources.objects import image_inputs
from lira_pl.sources.opening import SourceReader

Query = str | os.PathLike[str] | Image.Image | np.ndarray

_PROMPT = "a photo of {}."
_CENTRE_ROWS = 4000  # Enough to find a mean.
_SHORTEST = 1e-3  # Keeps a table of identical images finite.


class Hit(NamedTuple):
    row: int
    score: float  # A cosine. It only compares the hits of one query.


def is_words(query: Query) -> bool:
    """Any text is, unless it ends as the name of an image file does."""
    return isinstance(query, str) and Path(query).suffix.lower() not in SUFFIXES


def prompt_feature(words: str, reader: SourceReader) -> Tensor:
    extractor = reader.extractor
    if not words.strip():
        raise LiraError('Give some words to search for, such as "a red boat".')
    if not extractor.has_text or extractor.unreadable_names([words]):
        raise LiraError(
            f"{extractor.name} reads {'only English' if extractor.has_text else 'no text'}. "
            "Search by an example, or use the backbone siglip2."
        )
    return extractor.text([[_PROMPT.format(words.strip())]])[0, 0]


class SearchIndex:
    """`items` have their features. The `reader` encodes a query, and an example by these `rules`.

    Words are compared with the set that is aligned with the text. An example is compared in every
    set, less the table's mean, which is what all its images have in common.
    """

    def __init__(self, items: Items, reader: SourceReader, rules: PixelRules):
        self.items, self._reader, self._rules = items, reader, rules
        self._sets = {name: _Directions(values) for name, values in items.features.items()}
        self._rows = {path: row for row, path in enumerate(items.paths)}

    def find(self, query: Query, count: int) -> list[Hit]:
        """The best first. An example that is in the table is its own best hit."""
        if not isinstance(count, int | np.integer) or count < 1:
            raise LiraError(f"The number of hits is {count!r}. Ask for one or more.")
        if is_words(query):
            scores = self._sets[ORIGINAL].cosines(prompt_feature(str(query), self._reader))
        else:
            example = self._example(query)
            each = [self._sets[name].centred_cosines(one[0]) for name, one in example.items()]
            scores = torch.stack(each).mean(0)
        best = scores.sort(descending=True, stable=True)
        return [*map(Hit, best.indices[:count].tolist(), best.values[:count].tolist())]

    def _example(self, query: Query) -> Features:
        given, *others = list(image_inputs(query)) or [None]
        if others or not isinstance(given, Path | Picture):
            raise LiraError("Search for one thing at a time: some words, a path or an image.")
        if isinstance(given, Path) and (row := self._rows.get(os.fspath(given))) is not None:
            return self.items.take(slice(row, row + 1)).features
        picture = Picture.at(given) if isinstance(given, Path) else given
        extractor = self._reader.extractor
        sets = [name for name in self._sets if name in extractor.sets]
        example = Items.of([Item(picture)]).with_rules(self._rules)
        readable, reasons = example.encoded(extractor, keep=False, sets=sets)
        if reasons:
            raise LiraError(f"Could not read the example {listed([picture.name])}: {reasons[0]}.")
        return readable.features


class _Directions:
    """One feature set as unit vectors u, without a copy of it. m is their mean."""

    def __init__(self, values: Tensor):
        self._values = values.float()
        self._mean = unit(self._values[:: len(values) // _CENTRE_ROWS + 1]).mean(0)

    def cosines(self, vector: Tensor) -> Tensor:
        return self._values @ self._unit(vector) / self._lengths

    def centred_cosines(self, example: Tensor) -> Tensor:
        """Of u − m, with the example less m."""
        query = unit(self._unit(example) - self._mean)
        return (self.cosines(query) - self._mean @ query) / self._distances

    def _unit(self, vector: Tensor) -> Tensor:
        if len(vector) != len(self._mean):
            raise LiraError("The features are of another backbone. Name theirs as --backbone.")
        return unit(vector.float())

    @cached_property
    def _lengths(self) -> Tensor:
        return torch.linalg.vector_norm(self._values, dim=1).clamp(min=_SHORTEST)

    @cached_property
    def _distances(self) -> Tensor:
        """‖u − m‖² = 1 − 2 u·m + ‖m‖²"""
        along = self._values @ self._mean / self._lengths
        return (1 - 2 * along + self._mean @ self._mean).clamp(min=_SHORTEST**2).sqrt()
