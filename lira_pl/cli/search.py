"""`lira search`."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path

import numpy as np

from lira_pl.adapters.task import concatenated, with_views
from lira_pl.classifier import DEFAULT_BACKBONE, contact_sheet
from lira_pl.classifier.inputs import bank_queries
from lira_pl.classifier.outputs import check_hits_path, write_hits
from lira_pl.encoders.extractor import ORIGINAL
from lira_pl.errors import LiraError, listed, printable
from lira_pl.images.picture import report_unreadable
from lira_pl.images.rules import PixelRules
from lira_pl.settings.search import Searching
from lira_pl.sources.bank_file import is_bank, open_bank
from lira_pl.sources.items import Items
from lira_pl.sources.listing import require_existing
from lira_pl.sources.opening import SourceReader
from lira_pl.sources.search_index import SearchIndex, is_words, prompt_feature


def run(settings: Searching) -> None:
    query, banks = settings.query, [*filter(is_bank, settings.inputs)]
    _check_paths(settings, has_banks=bool(banks))
    reader = SourceReader.of(settings, default_backbone=DEFAULT_BACKBONE)
    reader = _like_the_banks(reader, banks) if banks else reader
    if is_words(query):
        prompt_feature(query, reader)  # Words that cannot be read show before the encoding.
    items, rules = _read(settings.inputs, reader, [ORIGINAL] if is_words(query) else None)
    hits = SearchIndex(items, reader, rules).find(query, settings.count)
    found, scores = items.take([hit.row for hit in hits]), [hit.score for hit in hits]
    if settings.out:
        write_hits(settings.out, found, scores)
    if settings.contact_sheet:
        summary = f"The best {len(hits)} of {len(items)} images for: {printable(query)}"
        contact_sheet.write_hits_sheet(settings.contact_sheet, found.paths, scores, rules, summary)
    if written := [*filter(None, (settings.out, settings.contact_sheet))]:
        print(f"Wrote {listed(written)}: the best {len(hits)} of {len(items)} images.")
    else:
        for path, score in zip(found.paths, scores, strict=True):
            print(f"{score:6.3f}  {printable(path)}")


def _check_paths(settings: Searching, has_banks: bool) -> None:
    example = None if is_words(settings.query) else Path(settings.query).expanduser()
    try:
        require_existing(settings.inputs)
    except LiraError as error:
        raise LiraError(
            f'{error} Give the query first, and in quotes, as in: lira search "a red boat" photos'
        ) from error
    if example and not has_banks:  # A bank may know an image by a path that has gone.
        require_existing([example])
    inputs = [*settings.inputs, example, settings.config_file]
    if settings.out:
        check_hits_path(settings.out, inputs)
    if settings.contact_sheet:
        contact_sheet.check_sheet_path(settings.contact_sheet, inputs)


def _like_the_banks(reader: SourceReader, banks: Sequence[Path]) -> SourceReader:
    """A query and any images must be encoded as the banks were."""
    if reader.framing or reader.value_range or reader.bands:
        raise LiraError("A bank fixes --framing, --value-range and --bands. Leave them out.")
    origins = []
    for path in banks:
        with open_bank(path) as file:
            origins.append(replace(file.origin, encoder_adapter=None))
    if not (origins[0].backbone or reader.backbone):
        raise LiraError(f"{banks[0]} does not say which backbone made it. Give --backbone.")
    reader = reader.like(origins[0])
    ours = reader.origin(origins[0].pixels)
    for path, origin in zip(banks, origins, strict=True):
        if not ours.has_weights_of(origin):
            raise LiraError(f"{path} is not of the backbone {ours.backbone}. Search it by itself.")
    return reader


def _read(
    inputs: Sequence[Path], reader: SourceReader, sets: list[str] | None
) -> tuple[Items, PixelRules]:
    """One table, with the feature sets that all its parts have, and how its images were read."""
    parts, rules = [], reader.fixed_rules or PixelRules()
    if images := [*filterfalse(is_bank, inputs)]:
        listing = reader.read_pile(images)
        readable, reasons = listing.encoded(reader.extractor, sets=sets)
        report_unreadable(listing.by_path(reasons), skip=True)
        parts, rules = [readable], listing.pictures[0].rules
    parts += [bank_queries(path, sets, reader) for path in filter(is_bank, inputs)]
    if not any(parts):
        raise LiraError(f"There are no readable images in {listed(inputs)}.")
    return parts[0] if len(parts) == 1 else _joined(parts), rules


def _joined(parts: Sequence[Items]) -> Items:
    """Only the first may have columns."""
    paths = [path for part in parts for path in part.paths]
    features = concatenated(*(part.features for part in parts))
    blanks = [""] * (len(paths) - len(parts[0]))
    return Items(
        paths,
        np.concatenate([part.labels for part in parts]),
        columns={name: [*cells, *blanks] for name, cells in parts[0].columns.items()},
        view_features={name: with_views(rows) for name, rows in features.items()},
    )
