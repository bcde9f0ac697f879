"""Training data from a folder, a manifest, a benchmark or a bank."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from lira_pl.classifier.examples import TrainingData
from lira_pl.classifier.independence import Ungrouped, grouped
from lira_pl.classifier.unlabelled import read_unlabelled
from lira_pl.encoders.backbone import canonical_name
from lira_pl.images.picture import report_unreadable
from lira_pl.sources.bank import Bank
from lira_pl.sources.items import Items
from lira_pl.sources.opening import SourceReader
from lira_pl.sources.origin import FeatureOrigin
from lira_pl.sources.source import Source
from lira_pl.sources.splitting import DEFAULT_SHARES, seeded_name

log = logging.getLogger(__name__)


def gather_dataset(
    reader: SourceReader,
    source: Source,
    *,
    validation: str | None,
    unlabelled: Any,
    shots: int | None,
    seed: int,
    skip_unreadable: bool,
    allows_empty_classes: bool,
) -> TrainingData:
    """The support set is the training split, cut to `shots` images a class."""
    classes, text = source.class_names, source.text
    named = reader.backbone and canonical_name(reader.backbone)
    origin = replace(source.origin, backbone=named or source.origin.backbone)
    most = shots or len(source.labels["train"])
    sets = [_ungrouped(source, source.read_support(most, seed), classes)]
    if not validation and "val" in source.labels and (val := source.readable("val")):
        sets.append(_ungrouped(source, val, classes))
    report_unreadable(source.unreadable, skip_unreadable)
    source.require_every_class(unless_empty=allows_empty_classes)
    if shots:
        source.report_short_classes(shots)
    _warn_if_cut_for_eval(source)
    if validation:
        sets.append(read_validation(reader, validation, origin, classes, skip_unreadable))
    support, *held_out = grouped(sets, reader.cache)
    return TrainingData(
        classes,
        text,
        source.logit_scale,
        origin,
        support,
        validation=held_out[0] if held_out else None,
        unlabelled=read_unlabelled(unlabelled, reader, origin),
        encoder_adapter=reader.loaded_adapter,
        raw_prototypes=source.protocol.raw_prototypes,
    )


def read_validation(
    reader: SourceReader,
    data: str,
    origin: FeatureOrigin,
    classes: Sequence[str],
    skip_unreadable: bool,
) -> Ungrouped:
    """Encoded as the support set was."""
    source, split = reader.like(origin).open_validation(data)
    origin.require_same(source.name, source.origin)
    items = source.readable(split)
    report_unreadable(source.unreadable, skip_unreadable and len(items) > 0)
    _warn_if_cut_for_eval(source)
    return _ungrouped(source, items, classes)


def _ungrouped(source: Source, items: Items, classes: Sequence[str]) -> Ungrouped:
    known_copies = None
    if items.related is not None:  # Each source numbers its own, and two sources may share a name.
        known_copies = [f"{source.identity['content']}/{number}" for number in items.related]
    return Ungrouped(
        items.view_features or {},
        torch.from_numpy(items.with_classes(classes, "The validation set").labels),
        items.paths,
        None if items.curated else items.pictures or None,  # Benchmarks are not searched.
        None if items.group_names is None else items.group_names.tolist(),
        known_copies,
    )


def _warn_if_cut_for_eval(source: Source) -> None:
    if isinstance(source, Bank) and source.split_name.startswith(seeded_name(DEFAULT_SHARES)):
        log.warning(
            "%s was cut into splits for `eval`, so only some of its images are used. To use "
            "all, give its folder, whose features `embed` left in the cache.",
            source.path,
        )
