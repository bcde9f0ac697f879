"""The images to be sorted, encoded once. This is the labeller's one contact with the encoders."""

import os
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lira_pl.adapters.algebra import unit
from lira_pl.classifier.model import Prediction
from lira_pl.classifier.training_data import TrainingData
from lira_pl.errors import LiraError, listed
from lira_pl.images.picture import Picture, report_unreadable
from lira_pl.images.related.groupings import numbered
from lira_pl.images.related.pictures import group_pictures
from lira_pl.images.rules import PixelRules
from lira_pl.matrices import dots
from lira_pl.sources.items import Item, Items
from lira_pl.sources.listing import Input
from lira_pl.sources.opening import SourceReader

Progress = Callable[[str, int, int], None]  # The stage, and how many of how many images are done.


def list_pile(inputs: Sequence[Input], reader: SourceReader) -> Items:
    """Each file once, with the pixel rules that the whole pile calls for."""
    found = reader.read_pile(inputs)
    return found.take([*{absolute(path): row for row, path in enumerate(found.paths)}.values()])


class Pile:
    """Its rows are the readable images, and then the labelled `examples` that lie outside it.

    Rows are in the order of their content, so that renaming a file changes no result.
    """

    def __init__(
        self,
        listing: Items,
        examples: Collection[Path],
        reader: SourceReader,
        progress: Progress | None,
    ):
        self.listing, self.reader, self._home = listing.pictures, reader, Path.cwd()
        self.table = listing  # With a manifest's other columns, and a layout's.
        self.rules: PixelRules = self.listing[0].rules
        inside = {picture.digest_if_readable() for picture in self.listing} - {None}
        others = [Picture(str(path), path, self.rules) for path in examples]
        outside = [one for one in others if one.digest_if_readable() not in inside]
        named = (
            {}
            if listing.group_names is None
            else dict(zip(listing.paths, listing.group_names, strict=True))
        )
        pictures = [*sorted(self.listing, key=_content), *sorted(outside, key=_content)]
        wanted = Items.of(Item(one, group=named.get(one.name, "")) for one in pictures).numbered()

        report = progress and partial(progress, "Encoding images")
        if report:
            report(0, len(wanted))
        readable, reasons = wanted.encoded(reader.extractor, progress=report)
        if progress:
            progress("Finding related images and neighbours", 0, 0)
        self.features, self.pictures = readable.features, readable.pictures
        self.size = int((readable.rows < len(listing)).sum())
        self.unreadable = wanted.by_path(reasons)
        report_unreadable(self.unreadable, skip=True)
        if not self.size:
            raise LiraError("None of the pile's images could be read.")
        self.digests = [picture.digest for picture in self.pictures]
        self.rows = {absolute(picture.name): row for row, picture in enumerate(self.pictures)}
        self.copies = numbered(np.array(self.digests))
        related = group_pictures(self.pictures, reader.cache, cut_films=True)
        self.groups: np.ndarray = replace(readable, related=related).groups
        self._text: tuple[Sequence[str], Tensor] | None = None
        self._reading_text = threading.Lock()

    def place(self, name: str | os.PathLike[str]) -> str:
        """Where an image of the listing is, even if the working directory has changed since."""
        return absolute(self._home / name)

    def row(self, path: str | os.PathLike[str]) -> int:
        if (row := self.rows.get(self.place(path), self.rows.get(absolute(path)))) is None:
            raise LiraError(
                f"{listed([path])} is not a readable image of the pile. Use the paths that "
                "`suggest` and `results` give."
            )
        return row

    def with_columns(self, results: Iterable[Prediction]) -> Iterator[Prediction]:
        """`results` has one for each image of the listing."""
        return (one._replace(columns=self.table.cells(row)) for row, one in enumerate(results))

    def text(self, classes: Sequence[str]) -> Tensor:
        """classes × prompts × D"""
        with self._reading_text:
            if not self._text or self._text[0] != classes:
                prompts = self.reader.class_sentences(classes)
                self._text = classes, self.reader.extractor.text(prompts)
            return self._text[1]

    def training_data(self, classes: list[str]) -> TrainingData:
        """All that a classifier of this pile needs, apart from its images."""
        scale, origin = self.reader.extractor.logit_scale, self.reader.origin(self.rules)
        return TrainingData(classes, self.text(classes), scale, origin)

    def text_logits(self, classes: Sequence[str]) -> Tensor:
        images, names = self.features["original"], unit(unit(self.text(classes)).mean(1))
        lengths = torch.linalg.vector_norm(images, dim=1, keepdim=True).clamp(min=1e-12)
        return self.reader.extractor.logit_scale * dots(images, names) / lengths


def absolute(path: str | os.PathLike[str]) -> str:
    """Links are not followed, since two links to one file are two images of the pile."""
    return os.path.abspath(path)  # noqa: PTH100


def _content(picture: Picture) -> str:
    return picture.digest_if_readable() or ""
