"""Training data from what `FewShotClassifier.fit` takes as X and y."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lira_pl.classifier.arrays import are_features, feature_rows, feature_sets, image_inputs
from lira_pl.classifier.examples import TrainingData
from lira_pl.classifier.from_dataset import read_validation
from lira_pl.classifier.independence import Ungrouped, grouped
from lira_pl.classifier.unlabelled import read_unlabelled
from lira_pl.encoders.backbone import display_name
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

ClassNames = Sequence[str] | Mapping[Any, str] | None


@dataclass
class ArrayData:
    """The arguments of `fit`."""

    reader: SourceReader
    X: Any
    y: Any
    class_names: ClassNames
    text_features: Any
    logit_scale: float
    groups: Any
    validation: Any
    unlabelled: Any
    skip_unreadable: bool
    allows_empty_classes: bool

    def gather(self) -> TrainingData:
        classes, names = _classes(self.X, self.y, self.class_names, self.allows_empty_classes)
        text = self._text(names)  # A bad prompt shows before the encoding.
        sets = []
        if self.X is not None:
            views = self.reader.evaluation_protocol.support_views
            sets.append(self._labelled(self._support_images, self.y, self.groups, classes, views))
        if self.validation:
            sets.append(self._held_out(classes))
        if text is None:
            # Equal for every class, so that the text favours none.
            text = sets[0].features["original"].mean((0, 1)).expand(len(classes), 1, -1).clone()
        if sets and (width := sets[0].features["original"].shape[2]) != text.shape[2]:
            raise LiraError(
                f"The features are {width} wide, and the text's are {text.shape[2]}. Set backbone "
                "to the one that made them, or give text_features."
            )
        examples = grouped(sets, self.reader.cache) if sets else []
        return TrainingData(
            classes,
            text,
            self.reader.extractor.logit_scale if self._loads_backbone else self.logit_scale,
            self._origin,
            support=examples[0] if self.X is not None else None,
            validation=examples[-1] if self.validation else None,
            unlabelled=read_unlabelled(
                self.unlabelled, self.reader, self._origin, self.skip_unreadable
            ),
            encoder_adapter=self.reader.loaded_adapter,
            raw_prototypes=self.reader.evaluation_protocol.raw_prototypes,
        )

    @cached_property
    def _loads_backbone(self) -> bool:
        has_images = self.X is not None and not are_features(self.X)
        is_named = bool(self.reader.backbone or self.reader.encoder_adapter)
        return has_images or (self.text_features is None and (is_named or self.X is None))

    @cached_property
    def _origin(self) -> FeatureOrigin:
        if self._loads_backbone:
            return self.reader.origin(self._rules)
        return FeatureOrigin(self.reader.backbone and display_name(self.reader.backbone))

    @cached_property
    def _support_images(self) -> Any:
        return self._images(self.X)

    @cached_property
    def _rules(self) -> PixelRules:
        if self.X is None:
            return self.reader.pixel_rules(published=False)
        if are_features(self.X):  # They were most likely made with the backbone's own transform.
            return self.reader.pixel_rules(published=True)
        return settled_rules(self._support_images, self.reader.pixel_rules(published=False))

    def _images(self, X: Any) -> Any:
        """Features stay as they are, and anything else becomes a list of pictures."""
        return X if are_features(X) else list(pictures_in(image_inputs(X), PixelRules()))

    def _text(self, names: list[str]) -> Tensor | None:
        if self.text_features is not None:
            text = feature_rows(self.text_features, "text_features")
            if len(text) != len(names):
                raise LiraError(f"y has {len(names)} classes. So must text_features.")
            return text
        if self._loads_backbone:
            extractor = self.reader.extractor
            if self.X is None and (unreadable := extractor.unreadable_names(names)):
                raise LiraError(
                    f"{display_name(extractor.name)} cannot read {listed(unreadable)}, and there "
                    "are no images to rely on. Use the backbone siglip2, or English names."
                )
            return extractor.text(self.reader.class_sentences(names))
        if set(names) != {NO_NAME}:
            log.warning(
                "The class names are not used, since nothing says which backbone made these "
                "features. To use them, set `backbone` or give `text_features`."
            )
        return None

    def _held_out(self, classes: list[Any]) -> Ungrouped:
        if isinstance(self.validation, str | os.PathLike):
            data, names = os.fspath(self.validation), [str(label) for label in classes]
            return read_validation(self.reader, data, self._origin, names, self.skip_unreadable)
        if not (isinstance(self.validation, tuple) and len(self.validation) == 2):
            raise LiraError("validation must be a tuple (X, y), or the path of a dataset.")
        X, y = self.validation
        return self._labelled(self._images(X), y, None, classes, CENTRE)

    def _labelled(
        self, images: Any, y: Any, groups: Any, classes: list[Any], views: Sequence[View]
    ) -> Ungrouped:
        features = feature_sets(images) if are_features(images) else None
        count = len(features["original"] if features else images)
        given, index = np.asarray(y).tolist(), {name: label for label, name in enumerate(classes)}
        if np.ndim(y) != 1 or not 0 < len(given) == count:
            raise LiraError("X and y must be equally long, with one label for each image.")
        if groups is not None and np.shape(groups) != (count,):
            raise LiraError("groups must name one group for each image.")
        if unknown := {label for label in given if label not in index}:
            raise LiraError(f"These labels are not among the classes: {listed(unknown)}.")
        labels = torch.tensor([index[label] for label in given])
        names = (
            None
            if groups is None
            else [str(name) if name is not None and name == name else "" for name in groups]
        )
        if features:
            return Ungrouped(features, labels, [*map(str, range(count))], group_names=names)
        if not self._loads_backbone and not self.reader.backbone:
            raise LiraError("X holds features, so give features for validation, or set `backbone`.")
        pictures: list[Picture] = [picture.with_rules(self._rules) for picture in images]
        features, unreadable = self.reader.extractor.images(pictures, views)
        reasons = {pictures[row].name: why for row, why in unreadable.items()}
        report_unreadable(reasons, self.skip_unreadable, remedy="set skip_unreadable=True")
        rows = [row for row in range(count) if row not in unreadable]
        pictures, names = [pictures[row] for row in rows], names and [names[row] for row in rows]
        return Ungrouped(features, labels[rows], [one.name for one in pictures], pictures, names)


def _classes(X: Any, y: Any, class_names: ClassNames, allows_empty: bool) -> tuple[list, list[str]]:
    """The labels, and the name of each. A number is no name, as it may just be a class's index."""
    if (X is None) != (y is None) or (X is None and class_names is None):
        raise LiraError("Give X and y, a dataset's path, or class_names alone for zero-shot.")
    if isinstance(class_names, str | set):
        raise LiraError("class_names must be a list, or a mapping from label to name.")
    if y is None and class_names is not None:
        classes = np.asarray(list(class_names)).tolist()
        names = class_names.values() if isinstance(class_names, Mapping) else class_names
        return classes, [str(name) for name in names]
    classes = _sorted_labels(y)
    if class_names is None:
        return classes, [label if isinstance(label, str) else NO_NAME for label in classes]
    named = _by_label(class_names, classes)
    classes = sorted(named) if allows_empty else classes
    return classes, [str(named[label]) for label in classes]


def _sorted_labels(y: Any) -> list[Any]:
    from sklearn.utils.multiclass import unique_labels

    try:
        return unique_labels(y).tolist()
    except (TypeError, ValueError) as error:
        raise LiraError("y must be all integers or all text, with none missing.") from error


def _by_label(class_names: Sequence[str] | Mapping[Any, str], labels: list[Any]) -> dict[Any, str]:
    """Names may outnumber the labels, for classes that have no image yet."""
    if isinstance(class_names, Mapping):
        # scikit-learn's cross_val_predict replaces each label by its place in sorted order.
        in_order = [class_names[label] for label in sorted(class_names)]
        readings = [dict(class_names), dict(enumerate(in_order))]
    elif len(names := np.asarray(class_names).tolist()) == len(labels):
        readings = [dict(zip(labels, names, strict=True))]
    else:
        readings = [dict(enumerate(names)), dict(zip(names, names, strict=True))]
    for named in readings:
        if all(label in named for label in labels):
            return named
    raise LiraError(f"class_names must name each of the {len(labels)} classes in y.")
