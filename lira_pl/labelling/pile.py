"""The images to be sorted, encoded once. This is the labeller's one contact with the encoders."""

import os
import threading
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lira_pl.adapters.algebra import unit
from lira_pl.classifier.training_data import TrainingData
from lira_pl.errors import LiraError
from lira_pl.images.picture import Picture, report_unreadable
from lira_pl.images.related.groupings import numbered
from lira_pl.images.related.pictures import group_pictures
from lira_pl.images.rules import PixelRules
from lira_pl.labelling.progress import ENCODING, StageProgress
from lira_pl.matrices import dots
from lira_pl.sources.items import Item, Items
from lira_pl.sources.listing import Input, PathLike
from lira_pl.sources.opening import SourceReader
from lira_pl.sources.search_index import Query, SearchIndex


class Listing:
    """Each file of the pile once, with the pixel rules that all of them call for."""

    def __init__(self, inputs: Sequence[Input], reader: SourceReader):
        self.reader, self._home, found = reader, Path.cwd(), reader.read_pile(inputs)
        rows = {absolute(path): row for row, path in enumerate(found.paths)}
        table = found.take([*rows.values()])
        # They may be read long after the working directory has changed.
        self.table = replace(table, pictures=[self._rooted(one) for one in table.pictures])
        self.rows = {place: row for row, place in enumerate(rows)}
        self.rules: PixelRules = table.pictures[0].rules

    def place(self, name: PathLike) -> str:
        """Where an image is, even if the working directory has changed since."""
        return absolute(self._home / name)

    def find(self, path: PathLike) -> int | None:
        return self.rows.get(self.place(path), self.rows.get(absolute(path)))

    def _rooted(self, picture: Picture) -> Picture:
        if isinstance(source := picture.source, Path) and not source.is_absolute():
            return Picture(picture.name, self._home / source, picture.rules)
        return picture


class Pile:
    """The readable images that the labeller studies, and the `rest` of the listing.

    The first `size` rows are the whole pile, or a random sample of it. The rows up to `listed` are
    further images of the pile that have been singled out, and the others are labelled examples from
    outside it. Each part is in the order of its content, so that renaming a file changes no result.
    """

    def __init__(
        self,
        listing: Listing,
        parts: tuple[np.ndarray, np.ndarray],
        examples: Collection[Picture],
        unreadable: dict[str, str],
        progress: StageProgress,
        is_first_look: bool,
    ):
        """`parts` are the listing's rows. A first look is a sample too small for an estimate."""
        self.listing, self.reader, self.is_first_look = listing, listing.reader, is_first_look
        self.table, self.place = listing.table, listing.place  # With a manifest's other columns.
        sample, further = (_by_content(self.table, rows, unreadable) for rows in parts)
        inside = {item.picture.digest_if_readable() for item in (*sample, *further)} - {None}
        outside = [
            Item(one)
            for one in sorted(examples, key=_content)
            if one.name not in unreadable and one.digest_if_readable() not in inside
        ]
        wanted = Items.of([*sample, *further, *outside]).numbered()

        report = partial(progress, ENCODING)
        report(0, len(wanted))
        readable, reasons = wanted.encoded(self.reader.extractor, progress=report)
        progress("Finding related images and neighbours", 0, 0)
        self.features, self.pictures = readable.features, readable.pictures
        self.size = int((readable.rows < len(sample)).sum())
        self.listed = int((readable.rows < len(sample) + len(further)).sum())
        self._searched = readable.take(slice(self.listed))
        report_unreadable(wanted.by_path(reasons), skip=True)
        self.unreadable = unreadable | wanted.by_path(reasons)
        if not self.size:
            raise LiraError("None of the pile's images could be read.")
        is_left = np.array([name not in self.unreadable for name in self.table.paths])
        is_left[parts[0]] = False
        self.rest = self.table.take(is_left)  # The further images are among these.
        self.digests = [picture.digest for picture in self.pictures]
        self.rows = {self.place(picture.name): row for row, picture in enumerate(self.pictures)}
        # The first row of each set of copies.
        self.firsts = {image: row for row, image in reversed([*enumerate(self.digests)])}
        self.copies = numbered(np.array(self.digests))
        related = group_pictures(self.pictures, self.reader.cache, cut_films=True)
        self.groups: np.ndarray = replace(readable, related=related).groups
        self._text: tuple[Sequence[str], Tensor] | None = None
        self._reading_text = threading.Lock()

    @property
    def images(self) -> int:
        """Those of the whole pile that are not known to be unreadable."""
        return self.size + len(self.rest)

    def picture(self, path: PathLike) -> Picture | None:
        """A readable image of the whole pile, or an example."""
        if (row := self.rows.get(self.place(path), self.rows.get(absolute(path)))) is not None:
            return self.pictures[row]
        row = self.listing.find(path)
        picture = None if row is None else self.table.pictures[row]
        is_readable = picture and picture.name not in self.unreadable and _content(picture)
        return picture if is_readable else None

    def text(self, classes: Sequence[str]) -> Tensor:
        """classes × prompts × D"""
        with self._reading_text:
            if not self._text or self._text[0] != classes:
                self._text = classes, self.reader.extractor.text(self._sentences(classes))
            return self._text[1]

    def _sentences(self, classes: Sequence[str]) -> list[list[str]]:
        """Equally many for each class. One that has its own needs no template."""
        others = [name for name in classes if name not in self.reader.own_sentences]
        prompts = self.reader.class_sentences(others) if others else []
        by_class = self.reader.own_sentences | dict(zip(others, prompts, strict=True))
        most = max((len(by_class[name]) for name in classes), default=0)
        return [[*islice(cycle(by_class[name]), most)] for name in classes]

    def find(self, query: Query, count: int) -> list[Picture]:
        """The best hits among the pile's own images that have been encoded."""
        with self._reading_text:
            return [self.pictures[hit.row] for hit in self._index.find(query, count)]

    @cached_property
    def _index(self) -> SearchIndex:
        return SearchIndex(self._searched, self.reader, self.listing.rules)

    def training_data(self, classes: list[str]) -> TrainingData:
        """All that a classifier of this pile needs, apart from its images."""
        scale, origin = self.reader.extractor.logit_scale, self.reader.origin(self.listing.rules)
        cheapest, own = self.reader.extractor.cheapest, self.reader.own_sentences
        return TrainingData(
            classes,
            self.text(classes),
            scale,
            origin,
            cheapest=cheapest,
            encoder_adapter=self.reader.loaded_adapter,
            templates=self.reader.template,
            own_sentences={name: own[name] for name in classes if name in own},
        )

    def text_logits(self, classes: Sequence[str]) -> Tensor:
        if not classes:
            return torch.zeros(len(self.pictures), 0)
        images, names = self.features["original"], unit(unit(self.text(classes)).mean(1))
        lengths = torch.linalg.vector_norm(images, dim=1, keepdim=True).clamp(min=1e-12)
        return self.reader.extractor.logit_scale * dots(images, names) / lengths


def absolute(path: PathLike) -> str:
    """Links are not followed, since two links to one file are two images of the pile."""
    return os.path.abspath(path)  # noqa: PTH100


def _by_content(table: Items, rows: np.ndarray, unreadable: Collection[str]) -> list[Item]:
    groups = [""] * len(table) if table.group_names is None else table.group_names
    items = (Item(table.pictures[row], group=groups[row]) for row in np.sort(rows).tolist())
    readable = (item for item in items if item.picture.name not in unreadable)
    return sorted(readable, key=lambda item: _content(item.picture))


def _content(picture: Picture) -> str:
    return picture.digest_if_readable() or ""
