"""Training data from what `FewShotClassifier.fit` takes as X and y."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from lira_pl.classifier.arrays import are_features, feature_rows, feature_sets, image_inputs
from lira_pl.classifier.examples import TrainingData
from lira_pl.classifier.from_dataset import read_validation
from lira_pl.classifier.independence import Ungrouped, grouped
from lira_pl.classifier.labels import ClassNames, group_names, label_list, named_classes
from lira_pl.classifier.unlabelled import read_unlabelled
from lira_pl.encoders.backbone import canonical_name
from lira_pl.errors import LiraError, listed
from lira_pl.images.picture import Picture, report_unreadable
from lira_pl.images.rules import PixelRules
from lira_pl.images.survey import settled_rules
from lira_pl.images.views import CENTRE, View
from lira_pl.sources.class_text import NO_NAME
from lira_pl.sources.listing import pictures_in
from lira_pl.sources.opening import SourceReader
from lira_pl.sources.origin import FeatureOrigin

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FitArguments:
    """`FewShotClassifier.fit` describes them."""

    X: Any = None
    y: Any = None
    class_names: ClassNames = None
    text_features: Any = None
    logit_scale: float = 100.0
    groups: Any = None
    validation: Any = None
    unlabelled: Any = None


class ArrayReader:
    def __init__(
        self, reader: SourceReader, given: FitArguments, skip_unreadable: bool, allows_empty: bool
    ):
        has_no_classes = given.y is None and given.class_names is None
        if has_no_classes or (given.X is None) != (given.y is None):
            raise LiraError(
                "Give X and y, or class_names alone for zero-shot. For a folder or a manifest "
                "that holds the labels, call fit_dataset."
            )
        self.reader, self.given, self.skip_unreadable = reader, given, skip_unreadable
        self.labels = None if given.y is None else label_list(given.y)
        if self.labels == []:
            raise LiraError("y is empty. Give labelled images of at least two classes.")
        self.names = named_classes(self.labels, given.class_names, allows_empty)
        self.classes = list(self.names)
        self.has_images = given.X is not None and not are_features(given.X)
        self.support = None if given.X is None else self._listed(given.X)
        pile = given.unlabelled
        self.pile = pile if pile is None or are_features(pile) else list(image_inputs(pile))

    def gather(self) -> TrainingData:
        reader, given = self.reader, self.given
        text = self._text()  # A bad prompt shows before the encoding.
        support = None if self.labels is None else self._read_support(self.labels)
        validation = self._read_validation() if given.validation else None
        sets = [one for one in (support, validation) if one]
        if text is None:  # Equal for every class, so that the text favours none.
            mean = sets[0].features["original"].mean((0, 1))
            text = mean.repeat(len(self.classes), 1, 1)
        if sets and (width := sets[0].features["original"].shape[2]) != text.shape[2]:
            raise LiraError(
                f"The features are {width} wide, and the text's are {text.shape[2]}. Set backbone "
                "to the one that made them, or give text_features."
            )
        examples = grouped(sets, reader.cache) if sets else []
        return TrainingData(
            self.classes,
            text,
            reader.extractor.logit_scale if self._loads_backbone else given.logit_scale,
            self._origin,
            support=examples[0] if support else None,
            validation=examples[-1] if validation else None,
            unlabelled=read_unlabelled(self.pile, reader, self._origin),
            encoder_adapter=reader.loaded_adapter,
            raw_prototypes=reader.evaluation_protocol.raw_prototypes,
        )

    @cached_property
    def _loads_backbone(self) -> bool:
        """Bare features do not say which backbone made them, and none is guessed."""
        is_known = self.reader.backbone or self.reader.encoder_adapter or self.support is None
        return self.has_images or (self.given.text_features is None and bool(is_known))

    @cached_property
    def _origin(self) -> FeatureOrigin:
        if self._loads_backbone:
            return self.reader.origin(self._rules)
        backbone = self.reader.backbone and canonical_name(self.reader.backbone)
        return FeatureOrigin(backbone, pixels=self._rules)

    @cached_property
    def _rules(self) -> PixelRules:
        if self.support is not None and not self.has_images:
            # Features were most likely made with the backbone's own transform.
            return self.reader.pixel_rules(published=True)
        images = self.support or ([] if self.pile is None else self._listed(self.pile))
        pictures = [] if are_features(images) else images
        return settled_rules(pictures, self.reader.pixel_rules(published=False))

    def _listed(self, X: Any) -> Any:
        """Features stay as they are, and anything else becomes a list of pictures."""
        if are_features(X):
            return X
        return list(pictures_in(image_inputs(X), PixelRules(), self.reader.columns))

    def _text(self) -> Tensor | None:
        names = list(self.names.values())
        if self.given.text_features is not None:
            return self._given_text(names)
        if self._loads_backbone:
            extractor = self.reader.extractor
            if self.support is None and (unreadable := extractor.unreadable_names(names)):
                raise LiraError(
                    f"{extractor.name} cannot read {listed(unreadable)}, and there are no images "
                    "to rely on. Use the backbone siglip2, or English names."
                )
            has_images = self.support is not None
            return extractor.text(self.reader.class_sentences(names, has_images=has_images))
        if set(names) != {NO_NAME}:
            log.warning(
                "The class names are not used, since nothing says which backbone made these "
                "features. To use them, set `backbone` or give `text_features`."
            )
        return None

    def _given_text(self, names: list[str]) -> Tensor:
        text = feature_rows(self.given.text_features, "text_features")
        if len(text) != len(names):
            raise LiraError(f"y has {len(names)} classes. So must text_features.")
        as_given = self.given.class_names
        if not isinstance(as_given, Mapping | None) and list(map(str, as_given)) != names:
            raise LiraError(
                "It is unclear which text feature is which class's. Give class_names and "
                f"text_features in this order: {listed(names)}."
            )
        return text

    def _read_support(self, labels: list[Any]) -> Ungrouped:
        groups = None if self.given.groups is None else group_names(self.given.groups)
        if groups is not None and len(groups) != len(labels):
            raise LiraError("groups must name one group for each image.")
        views = self.reader.evaluation_protocol.support_views
        support = self._encode(self.support, labels, groups, views)
        if lost := set(labels) - {self.classes[label] for label in support.labels.tolist()}:
            raise LiraError(
                f"There is no readable training image of: {listed(sorted(lost))}. "
                "Add one, or remove the class."
            )
        return support

    def _read_validation(self) -> Ungrouped:
        validation = self.given.validation
        if isinstance(validation, str | os.PathLike):
            # A dataset may call a class by its name or by its label.
            spellings = [*self.names.values(), *map(str, self.classes)]
            found = read_validation(
                self.reader, os.fspath(validation), self._origin, spellings, self.skip_unreadable
            )
            return replace(found, labels=found.labels % len(self.classes))
        if not (isinstance(validation, tuple) and len(validation) == 2):
            raise LiraError("validation must be a tuple (X, y), or the path of a dataset.")
        return self._encode(self._listed(validation[0]), label_list(validation[1]), None, CENTRE)

    def _encode(
        self, images: Any, y: list[Any], groups: list[str] | None, views: Sequence[View]
    ) -> Ungrouped:
        features = feature_sets(images) if are_features(images) else None
        if not 0 < len(y) == (count := len(features["original"] if features else images)):
            raise LiraError(
                f"X and y must be equally long, with one label for each image. There are {count} "
                f"images and {len(y)} labels."
            )
        places = {label: place for place, label in enumerate(self.classes)}
        if unknown := set(y) - places.keys():
            raise LiraError(f"These labels are not among the classes: {listed(unknown)}.")
        labels = torch.tensor([places[label] for label in y])
        if features:
            return Ungrouped(features, labels, [*map(str, range(count))], group_names=groups)
        if not self._origin.backbone:
            raise LiraError("X holds features, so give features for validation, or set `backbone`.")
        pictures: list[Picture] = [picture.with_rules(self._rules) for picture in images]
        features, unreadable = self.reader.extractor.images(pictures, views)
        rows = [row for row in range(count) if row not in unreadable]
        reasons = {pictures[row].name: why for row, why in unreadable.items()}
        remedy = "set skip_unreadable=True" if rows else "give other images"
        report_unreadable(reasons, self.skip_unreadable and bool(rows), remedy)
        pictures, groups = [pictures[row] for row in rows], groups and [groups[row] for row in rows]
        return Ungrouped(features, labels[rows], [one.name for one in pictures], pictures, groups)
