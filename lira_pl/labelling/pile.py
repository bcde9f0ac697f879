"""The images to be sorted, encoded once. This is the labeller's one contact with the encoders."""

import os
import threading
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lira_pl.adapters.algebra import unit
from lira_pl.adapters.task import first_views
from lira_pl.classifier.examples import TrainingData
from lira_pl.errors import LiraError, listed
from lira_pl.images.picture import Picture, report_unreadable
from lira_pl.images.related.groupings import numbered
from lira_pl.images.related.pictures import group_pictures
from lira_pl.images.rules import PixelRules
from lira_pl.images.survey import settled_rules
from lira_pl.matrices import dots
from lira_pl.sources.listing import pictures_in, require_existing
from lira_pl.sources.opening import SourceReader

Progress = Callable[[str, int, int], None]  # The stage, and how many of how many images are done.


def list_pile(inputs: Sequence[Path], reader: SourceReader) -> list[Picture]:
    """Each file once, with the pixel rules that the whole pile calls for."""
    require_existing(inputs)
    asked = reader.pixel_rules(published=False)
    found = pictures_in(inputs, asked, reader.columns)
    if not (pictures := list({absolute(one.name): one for one in found}.values())):
        raise LiraError(f"There are no images in the pile {listed(inputs, 3)}.")
    rules = settled_rules(pictures, asked)
    return [picture.with_rules(rules) for picture in pictures]


class Pile:
    """Its rows are the readable images, and then the labelled `examples` that lie outside it.

    Rows are in the order of their content, so that renaming a file changes no result.
    """

    def __init__(
        self,
        listing: Sequence[Picture],
        examples: Collection[Path],
        reader: SourceReader,
        progress: Progress | None,
    ):
        self.listing, self.reader, self._home = listing, reader, Path.cwd()
        self.rules: PixelRules = listing[0].rules
        inside = {picture.digest_if_readable() for picture in listing} - {None}
        others = [Picture(str(path), path, self.rules) for path in examples]
        outside = [one for one in others if one.digest_if_readable() not in inside]
        pictures = [*sorted(listing, key=_content), *sorted(outside, key=_content)]

        report = progress and partial(progress, "Encoding images")
        if report:
            report(0, len(pictures))
        features, unreadable = reader.extractor.images(pictures, progress=report)
        if progress:
            progress("Finding near-copies and neighbours", 0, 0)
        self.features = first_views(features)
        self.pictures = [one for row, one in enumerate(pictures) if row not in unreadable]
        self.size = len(listing) - sum(row < len(listing) for row in unreadable)
        self.unreadable = {pictures[row].name: why for row, why in unreadable.items()}
        report_unreadable(self.unreadable, skip=True)
        if not self.size:
            raise LiraError("None of the pile's images could be read.")
        self.digests = [picture.digest for picture in self.pictures]
        self.rows = {absolute(picture.name): row for row, picture in enumerate(self.pictures)}
        self.copies = numbered(np.array(self.digests))
        self.groups: np.ndarray = group_pictures(self.pictures, reader.cache, cut_films=True)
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
