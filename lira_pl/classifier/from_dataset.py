"""Training data from a folder, a manifest, a benchmark or a bank."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from lira_pl.adapters.task import Features, with_views
from lira_pl.classifier.examples import TrainingData
from lira_pl.classifier.independence import Ungrouped, grouped
from lira_pl.classifier.unlabelled import read_unlabelled
from lira_pl.encoders.backbone import canonical_name
from lira_pl.images.picture import report_unreadable
from lira_pl.sources.bank import Bank
from lira_pl.sources.image_set import DEFAULT_SHARES, seeded_name
from lira_pl.sources.names import match_classes
from lira_pl.sources.opening import SourceReader
from lira_pl.sources.origin import FeatureOrigin
from lira_pl.sources.source import Source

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
    sets = [_ungrouped(source, "train", *source.read_support(most, seed), classes)]
    if not validation and "val" in source.labels and len((read := source.read_all("val"))[1]):
        sets.append(_ungrouped(source, "val", *read, classes))
    report_unreadable(source.unreadable_items, skip_unreadable)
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
    features, rows = source.read_all(split)
    report_unreadable(source.unreadable_items, skip_unreadable and len(rows) > 0)
    _warn_if_cut_for_eval(source)
    return _ungrouped(source, split, features, rows, classes)


def _ungrouped(
    source: Source, split: str, features: Features, rows: np.ndarray, classes: Sequence[str]
) -> Ungrouped:
    labels = source.labels[split][rows].tolist()
    if source.class_names != classes:
        names = [source.class_names[label] for label in labels]
        labels = match_classes(names, classes, "The validation set")
    names_of_groups, copies = source.group_names.get(split), source.copies.get(split)
    known_copies = None
    if copies is not None:  # Each source numbers its own, and two sources may share a name.
        known_copies = [f"{source.identity['content']}/{number}" for number in copies[rows]]
    pictures = [picture for row in rows if (picture := source.picture(split, row))]
    return Ungrouped(
        {name: with_views(values) for name, values in features.items()},
        torch.tensor(labels, dtype=torch.long),
        [source.items[split][row] for row in rows],
        pictures if pictures and source.copies else None,  # Benchmarks are not searched.
        None if names_of_groups is None else names_of_groups[rows].tolist(),
        known_copies,
    )


def _warn_if_cut_for_eval(source: Source) -> None:
    if isinstance(source, Bank) and source.split_name.startswith(seeded_name(DEFAULT_SHARES)):
        log.warning(
            "%s was cut into splits for `eval`, so only some of its images are used. To use "
            "all, give its folder, whose features `embed` left in the cache.",
            source.path,
        )
