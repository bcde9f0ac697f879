"""The images in whatever a user names, when no labels are needed."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from lira_pl.errors import LiraError, listed
from lira_pl.images.picture import Picture
from lira_pl.settings.common import ReadOptions
from lira_pl.sources import manifest
from lira_pl.sources.folder import LABEL_TABLES
from lira_pl.sources.items import Item, Items
from lira_pl.sources.patterns import Layout
from lira_pl.sources.reading import Report
from lira_pl.sources.refusals import mask_warning, require_known_format
from lira_pl.sources.walking import NO_IMAGE, Walker
from lira_pl.storage.archives import exists, is_folder

log = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]
Input = Any  # An Item, a Picture, a dataset, or the path of an image, folder, archive or table.


def items_in(
    inputs: Iterable[Input], options: ReadOptions | None = None, report: Report = Walker.report
) -> Iterator[Item]:
    """One at a time, in order. A file that is named outright counts, whatever its name."""
    options = options or ReadOptions()
    of_files = Walker(Path(), options)
    for given in inputs:
        if isinstance(given, Item | Picture):
            yield given if isinstance(given, Item) else Item(given)
        elif not isinstance(given, Path):
            from lira_pl.sources.objects import dataset_items  # It needs torch.

            yield from dataset_items(given, of_files, manifest.listed_items)
        elif manifest.is_manifest(given):
            walker = Walker(given.parent, options)
            yield from manifest.listed_items(manifest.open_manifest(given, options), walker)
            report(walker)
        elif is_folder(given):
            yield from _in_folder(walker := Walker(given, options))
            report(walker)
        elif not of_files.excludes(given):
            yield of_files.item(given)
    report(of_files)


def with_columns(paths: Sequence[Path], options: ReadOptions) -> tuple[Iterator[Input], list[str]]:
    """The same inputs, each opened as far as its first row, and the names of all their columns."""
    opened: list[Iterable[Input]] = []
    names = Layout(options.layout).columns if options.layout else []
    for path in paths:
        if manifest.is_manifest(path) or is_folder(path):
            first = list(islice(rows := items_in([path], options), 1))
            opened.append(chain(first, rows))
            names += [name for row in first for name in row.columns]
        else:
            opened.append([path])
    return chain.from_iterable(opened), list(dict.fromkeys(names))


def read_pile(inputs: Sequence[Input], options: ReadOptions) -> Items:
    """All at once, and without any labels or splits that the inputs give."""
    require_existing(paths := [one for one in inputs if isinstance(one, Path)])
    if not (rows := [item._replace(label="", split="") for item in items_in(inputs, options)]):
        raise LiraError(f"There are no images in {listed(paths, 3) or 'the data'}.")
    return Items.of(rows)


def is_pile(path: Path, options: ReadOptions) -> bool:
    """Whether this is a folder with no folders in it, and with nothing else to give labels."""
    walker = Walker(path, options)
    if not is_folder(path) or "{label}" in (options.layout or ""):
        return False
    entries = walker.entries(walker.root)
    has_table = manifest.shards_among(entries) or {e.name.lower() for e in entries} & LABEL_TABLES
    return not (has_table or any(entries.values()))


def require_existing(paths: Iterable[Path]) -> None:
    if missing := [p for p in paths if not (exists(p) or p.is_symlink())]:
        raise LiraError(f"There is no such file or folder: {listed(missing)}.")


def _in_folder(walker: Walker) -> Iterator[Item]:
    found = []
    for image in walker.images(walker.root):
        found.append(image)
        yield walker.item(image)
    if warning := mask_warning(found):
        log.warning("%s", warning)
    others = list(walker.passed_over[NO_IMAGE])
    if not found and (shards := manifest.shards_among(others)):
        yield from manifest.shard_items(shards, walker, manifest.listed_items)
    elif not found:
        require_known_format(others)
