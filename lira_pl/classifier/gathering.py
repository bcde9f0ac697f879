"""From what `fit` or `fit_dataset` is given to the data that a classifier is fitted on."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import filterfalse
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lira_pl.adapters.task import RawInputs, concatenated
from lira_pl.classifier.arrays import are_features, feature_rows, feature_table
from lira_pl.classifier.independence import grouped_together
from lira_pl.classifier.labels import (
    ClassNames,
    class_places,
    group_names,
    label_list,
    named_classes,
)
from lira_pl.classifier.training_data import TrainingData
from lira_pl.encoders.names import canonical_name
from lira_pl.encoders.prompts import DEFAULT_TEMPLATES, class_prompts
from lira_pl.errors import LiraError, listed
from lira_pl.images.picture import report_unreadable
from lira_pl.images.survey import settled_rules
from lira_pl.images.views import CENTRE, View
from lira_pl.sources.bank import Bank, read_queries
from lira_pl.sources.bank_file import is_bank, open_bank
from lira_pl.sources.class_text import NO_NAME
from lira_pl.sources.items import Items
from lira_pl.sources.listing import items_in, read_pile
from lira_pl.sources.objects import image_inputs, is_dataset
from lira_pl.sources.opening import SourceReader
from lira_pl.sources.origin import FeatureOrigin
from lira_pl.sources.source import Source
from lira_pl.sources.splitting import DEFAULT_SHARES, seeded_name

log = logging.getLogger(__name__)


class Gatherer:
    """`validation` and `unlabelled` are as `fit` takes them, and are read as the support set is."""

    def __init__(self, reader: SourceReader, allows_empty: bool, validation: Any, unlabelled: Any):
        self.reader, self.allows_empty, self.validation = reader, allows_empty, validation
        self.banks, self.piles = [], []
        if are_features(unlabelled):
            self.piles = [feature_table(unlabelled)]
        elif unlabelled is not None:
            inputs = list(image_inputs(unlabelled))
            self.banks, images = [*filter(is_bank, inputs)], [*filterfalse(is_bank, inputs)]
            self.piles = [read_pile(images, reader)] if images or not self.banks else []

    def from_dataset(self, data: Any, shots: int | None, seed: int) -> TrainingData:
        """The support set is the training split, cut to `shots` images a class."""
        reader, source = self.reader, self.reader.open(data, splits=("train", "val"))
        named = reader.backbone and canonical_name(reader.backbone)
        origin = replace(source.origin, backbone=named or source.origin.backbone)
        # The text comes first, so that a bad prompt shows before the encoding.
        gathered = TrainingData(source.class_names, source.text, source.logit_scale, origin)
        support = source.read_support(shots or len(source.splits["train"]), seed)
        own = source.readable("val") if self.validation is None and "val" in source.splits else None
        report_unreadable(source.unreadable, reader.skip_unreadable)
        source.require_every_class(unless_empty=self.allows_empty)
        if shots:
            source.report_short_classes(shots)
        _warn_if_cut_for_eval(source)
        return self._completed(
            replace(gathered, support=support, validation=own, templates=source.templates),
            source.class_names,
            [] if isinstance(source, Bank) else source.sentences,
        )

    def from_arrays(
        self,
        X: Any,
        y: Any,
        class_names: ClassNames,
        text_features: Any,
        logit_scale: float,
        groups: Any,
    ) -> TrainingData:
        if (y is None and class_names is None) or (X is None) != (y is None):
            raise LiraError(
                "Give X and y, or class_names alone for zero-shot. For a folder or a manifest "
                "that holds the labels, call fit_dataset."
            )
        if (labels := None if y is None else label_list(y)) == []:
            raise LiraError("y is empty. Give labelled images of at least two classes.")
        reader, named = self.reader, named_classes(labels, class_names, self.allows_empty)
        classes, names = list(named), list(named.values())
        support = None if labels is None else self._listed(X, labels, classes, groups)
        origin = self._origin(support, has_text=text_features is not None)
        sentences = []
        if text_features is not None:
            text = _given_text(text_features, names, class_names)
        elif support and not origin.weights:
            text = _neutral_text(names, support)
        else:
            text = reader.extractor.text(sentences := self._sentences(names, bool(support)))
        if support:
            support = self._encoded(support, origin, reader.evaluation_protocol.support_views)
            if lost := set(class_places(labels or [], classes)) - set(support.labels.tolist()):
                raise LiraError(
                    f"There is no readable training image of: {listed(classes[c] for c in lost)}. "
                    "Add one, or remove the class."
                )
        scale = reader.extractor.logit_scale if origin.weights else logit_scale
        return self._completed(
            TrainingData(classes, text, scale, origin, support), names, sentences
        )

    def _completed(
        self, data: TrainingData, names: Sequence[str], sentences: Sequence[list[str]]
    ) -> TrainingData:
        """With the validation and unlabelled images, and with the related ones found."""
        validation = data.validation if self.validation is None else self._validation(data, names)
        sets = [one for one in (data.support, validation) if one]
        if sets and (width := sets[0].features["original"].shape[1]) != data.text.shape[2]:
            raise LiraError(
                f"The features are {width} wide, and the text's are {data.text.shape[2]}. Set "
                "backbone to the one that made them, or give text_features."
            )
        sets = grouped_together(sets, self.reader.cache) if sets else []
        towers, templates = self.reader.towers(data.origin), data.templates or self.reader.template
        template = (templates or DEFAULT_TEMPLATES)[0]
        own_sentences = {
            label: row
            for label, row in zip(map(str, data.classes), sentences, strict=False)
            if [row] != class_prompts([label], templates or DEFAULT_TEMPLATES)
        }
        # A learned prompt can tell classes apart only if their names differ.
        distinct = [str(c) if n == NO_NAME else n for c, n in zip(data.classes, names, strict=True)]
        return replace(
            self._with_unlabelled(data),
            support=sets[0] if data.support else None,
            validation=sets[-1] if validation else None,
            encoder_adapter=self.reader.loaded_adapter,
            templates=templates,
            own_sentences=own_sentences,
            raw=RawInputs(towers, distinct, template) if towers else None,
            raw_prototypes=self.reader.evaluation_protocol.raw_prototypes,
        )

    def _listed(self, X: Any, y: list[Any], classes: list[Any], groups: Any = None) -> Items:
        is_table = are_features(X)
        items = feature_table(X) if is_table else Items.of(items_in(image_inputs(X), self.reader))
        if not 0 < len(y) == len(items):
            raise LiraError(
                "X and y must be equally long, with one label for each image. There are "
                f"{len(items)} images and {len(y)} labels."
            )
        if groups is not None:
            if len(groups := group_names(groups)) != len(y):
                raise LiraError("groups must name one group for each image.")
            items = replace(items, group_names=np.array(groups))
        return replace(items, labels=np.array(class_places(y, classes)))

    def _origin(self, support: Items | None, has_text: bool) -> FeatureOrigin:
        """Bare features do not say which backbone made them, and none is guessed."""
        reader, surveyed = self.reader, [support] if support else self.piles
        has_images = bool(support and support.pictures)
        # Features were most likely made with the backbone's own transform.
        asked = reader.pixel_rules(published=bool(support) and not has_images)
        rules = settled_rules([picture for one in surveyed for picture in one.pictures], asked)
        if has_images or (
            not has_text and (reader.backbone or reader.encoder_adapter or not support)
        ):
            return reader.origin(rules)
        return FeatureOrigin(reader.backbone and canonical_name(reader.backbone), pixels=rules)

    def _sentences(self, names: list[str], has_images: bool) -> list[list[str]]:
        extractor = self.reader.extractor
        if not has_images and (unreadable := extractor.unreadable_names(names)):
            raise LiraError(
                f"{extractor.name} cannot read {listed(unreadable)}, and there are no images "
                "to rely on. Use the backbone siglip2, or English names."
            )
        return self.reader.class_sentences(names, has_images=has_images)

    def _encoded(self, items: Items, origin: FeatureOrigin, views: Sequence[View]) -> Items:
        if not items.pictures:
            return items
        if not origin.backbone:
            raise LiraError("X holds features, so give features for validation, or set `backbone`.")
        readable, reasons = items.with_rules(origin.pixels).encoded(self.reader.extractor, views)
        remedy = "set skip_unreadable=True" if readable else "give other images"
        skip = self.reader.skip_unreadable and bool(readable)
        report_unreadable(items.by_path(reasons), skip, remedy)
        return readable

    def _validation(self, data: TrainingData, names: Sequence[str]) -> Items:
        given, classes = self.validation, data.classes
        if isinstance(given, tuple) and len(given) == 2:
            items = self._listed(given[0], label_list(given[1]), classes)
            return self._encoded(items, data.origin, CENTRE)
        if not (isinstance(given, str | os.PathLike) or is_dataset(given)):
            raise LiraError("validation must be a tuple (X, y), or a dataset or its path.")
        source, split = self.reader.like(data.origin).open_validation(given)
        data.origin.require_same(source.name, source.origin)
        items = source.readable(split)
        report_unreadable(source.unreadable, self.reader.skip_unreadable and bool(items))
        _warn_if_cut_for_eval(source)
        # A dataset may call a class by its name or by its label.
        places = {str(one): at for called in (names, classes) for at, one in enumerate(called)}
        labels = items.with_classes(list(places), "The validation set").labels
        return replace(items, labels=np.array(list(places.values()))[labels])

    def _with_unlabelled(self, data: TrainingData) -> TrainingData:
        origin, tables = data.origin, []
        for bank in self.banks:
            with open_bank(bank) as file:
                origin.require_same(bank, file.origin)
            tables.append(read_queries(bank))
        for pile in self.piles:
            if pile.pictures:
                extractor = self.reader.like(origin).extractor
                origin.require_same(extractor.name, FeatureOrigin.of(extractor, origin.pixels))
                readable, reasons = pile.with_rules(origin.pixels).encoded(extractor)
                report_unreadable(pile.by_path(reasons), skip=True)  # No label is lost.
                pile, data = readable, replace(data, cheapest=extractor.cheapest)
            tables.append(pile)
        if not tables:
            return data
        if not any(tables):
            raise LiraError("There are no readable images among the unlabelled ones.")
        features = concatenated(*(table.features for table in tables))
        groups = np.concatenate([one.groups * len(tables) + at for at, one in enumerate(tables)])
        return replace(data, unlabelled=features, unlabelled_groups=torch.from_numpy(groups))


def _neutral_text(names: list[str], support: Items) -> Tensor:
    """Equal for every class, so that the text favours none."""
    if set(names) != {NO_NAME}:
        log.warning(
            "The class names are not used, since nothing says which backbone made these "
            "features. To use them, set `backbone` or give `text_features`."
        )
    return support.view_features["original"].mean((0, 1)).repeat(len(names), 1, 1)


def _given_text(text_features: Any, names: list[str], as_given: ClassNames) -> Tensor:
    text = feature_rows(text_features, "text_features")
    if len(text) != len(names):
        raise LiraError(f"y has {len(names)} classes. So must text_features.")
    if not isinstance(as_given, Mapping | None) and list(map(str, as_given)) != names:
        raise LiraError(
            "It is unclear which text feature is which class's. Give class_names and "
            f"text_features in this order: {listed(names)}."
        )
    return text


def _warn_if_cut_for_eval(source: Source) -> None:
    if isinstance(source, Bank) and source.split_name.startswith(seeded_name(DEFAULT_SHARES)):
        log.warning(
            "%s was cut into splits for `eval`, so only some of its images are used. To use "
            "all, give its folder, whose features `embed` left in the cache.",
            source.path,
        )
