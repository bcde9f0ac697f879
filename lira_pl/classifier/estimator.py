"""The Python interface, in scikit-learn's manner."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from pydantic import ValidationError
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import unique_labels
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from lira_pl.adapters.task import checked_features, with_views
from lira_pl.classifier import fitting
from lira_pl.classifier.fitting import Labelled
from lira_pl.classifier.inputs import (
    Chunk,
    Input,
    pictures_in,
    predictions,
    probabilities,
    read_inputs,
)
from lira_pl.classifier.model import Model, Prediction
from lira_pl.classifier.support import Expectation
from lira_pl.classifier.vision import Vision
from lira_pl.encoders.backbone import canonical_name
from lira_pl.encoders.encoder import Encoder, encode_sets
from lira_pl.encoders.prompts import DEFAULT_TEMPLATES, class_prompts
from lira_pl.errors import LiraError, listed
from lira_pl.hardware import adapter_device, choose_device
from lira_pl.images.picture import Picture, report_unreadable
from lira_pl.images.views import CENTRE, View
from lira_pl.settings.classifier import Adaptation
from lira_pl.sources.opening import SourceReader

log = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]
Inputs = Any  # Paths or PIL images, or an array of features with one row an image.


class FewShotClassifier(ClassifierMixin, BaseEstimator):
    """Classify images from a few labelled ones. Each parameter is a flag of `lira adapt`."""

    _encoders: Mapping[str, Encoder] | None = None

    def __init__(
        self,
        method: str = "lira-plus",
        *,
        backbone: str | None = None,
        template: str | Sequence[str] | None = None,
        views: int = 0,
        target_accuracy: float = 0.95,
        certainty: float = 0.95,
        encoder_adapter: PathLike | None = None,
        constants: PathLike | None = None,
        precision: str = "float32",
        accelerator: str = "auto",
        cache: PathLike | None = None,
        seed: int = 1,
    ):
        self.method, self.backbone, self.template, self.views = method, backbone, template, views
        self.target_accuracy, self.certainty = target_accuracy, certainty
        self.encoder_adapter, self.constants, self.precision = encoder_adapter, constants, precision
        self.accelerator, self.cache, self.seed = accelerator, cache, seed

    def fit(
        self,
        X: Inputs = None,
        y: Any = None,
        *,
        class_names: Sequence[str] | Mapping[Any, str] | None = None,
        text_features: Any = None,
        logit_scale: float = 100.0,
        validation: tuple[Inputs, Any] | None = None,
    ) -> "FewShotClassifier":
        """Fit on images or features `X` with labels `y`. With `class_names` alone, it is zero-shot.

        The labels name the classes in the prompts, unless `class_names` gives a name for each, by
        label or in their sorted order. Predictions are labels either way. `text_features`, in
        that order too, stand in for the prompts, with their `logit_scale`: then fitting on
        features needs no weights. `validation` is a second (X, y), which certifies `accept`.
        """
        settings, y = self._settings(), list(y) if isinstance(y, Iterator) else y
        reader = SourceReader(**settings.reader_arguments(), centre_crop=True)
        classes, names = _classes(X, y, class_names)
        fitting.choose_recipe(settings, X is not None)  # A mistake shows before the encoding.
        if validation is not None and not (isinstance(validation, tuple) and len(validation) == 2):
            raise LiraError("validation must be a tuple (X, y).")

        encoders, vision = None, Vision(settings.backbone and canonical_name(settings.backbone))
        if text_features is None or not (X is None or _are_features(X)):
            encoders = reader.encoders
            vision, logit_scale = Vision.of(encoders), encoders["original"].logit_scale
        if text_features is None:
            prompts = class_prompts(names, settings.template or DEFAULT_TEMPLATES)
            text = reader.encoders["original"].text(prompts)
        else:
            text = _features(text_features, "text_features")
        if not len(text) == len(names) == len(classes):
            raise LiraError(f"y has {len(classes)} classes. So must class_names and text_features.")

        views = reader.evaluation_protocol.support_views
        support = None if X is None else _labelled(X, y, classes, reader, views)
        if support and (width := support.centres.shape[1]) != text.shape[2]:
            raise LiraError(
                f"The features are {width} wide, and the text's are {text.shape[2]}. Set backbone "
                "to the one that made them, or give text_features."
            )
        held_out = _labelled(*validation, classes, reader, CENTRE) if validation else None
        device = adapter_device(reader.device)
        self._fitting = fitting.fit(
            settings, classes, text, logit_scale, support, held_out, vision, device
        )
        if held_out and not (acceptance := self._fitting.model.acceptance).certainty:
            log.warning("%s", acceptance)
        self._encoders = encoders
        return self._adopt(self._fitting.model)

    def predict(self, X: Inputs) -> np.ndarray:
        """The likeliest class of each image, however doubtful. `decide` also says how doubtful."""
        best = [batch.argmax(1) for batch in self._probabilities(X)]
        return self.classes_[np.concatenate(best)]

    def predict_proba(self, X: Inputs) -> np.ndarray:
        """Images × classes, in the order of `classes_`."""
        return np.concatenate(list(self._probabilities(X)))

    def decide(self, X: Inputs, top_k: int | None = None) -> Iterator[Prediction]:
        """Stream the rows of `lira predict`, for features or for anything that it takes."""
        if top_k is not None and top_k < 1:
            raise LiraError(f"top_k must be at least 1, not {top_k}.")
        chunks = self._chunks(X)
        return predictions(self.model_, chunks, top_k)

    def cross_validate(self) -> Expectation | None:
        """What `lira adapt` prints: held-out accuracy, the share accepted and suspect labels."""
        if not hasattr(self, "_fitting"):
            raise LiraError("This needs the support images, which a file does not keep. Call fit.")
        return self._fitting.expectation()

    def save(self, path: PathLike) -> None:
        check_is_fitted(self)
        self.model_.save(Path(path).expanduser())

    @classmethod
    def load(
        cls,
        path: PathLike,
        *,
        backbone: str | None = None,
        accelerator: str = "auto",
        cache: PathLike | None = None,
    ) -> "FewShotClassifier":
        """`backbone` says where the classifier's weights are now, if they have moved.

        It predicts as it did when it was saved. Parameters that matter only to `fit`, such as
        `template`, are at their defaults.
        """
        model = Model.load(Path(path).expanduser(), adapter_device(choose_device(accelerator)))
        classifier = cls(
            model.method,
            backbone=backbone or model.vision.backbone,
            target_accuracy=model.acceptance.target,
            precision=model.vision.precision,
            accelerator=accelerator,
            cache=cache,
        )
        return classifier._adopt(model)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_encoders": None}  # For joblib: they load again.

    def _adopt(self, model: Model) -> "FewShotClassifier":
        self.model_, self.acceptance_ = model, model.acceptance
        self.classes_ = np.array(model.classes)
        return self

    def _loaded_encoders(self) -> Mapping[str, Encoder]:
        if self._encoders is None:
            settings = self._settings()
            device = choose_device(settings.accelerator)
            self._encoders = self.model_.vision.encoders(settings.backbone, settings.cache, device)
        return self._encoders

    def _chunks(self, X: Inputs) -> Iterable[Chunk]:
        check_is_fitted(self)
        if not _are_features(X):
            return read_inputs(self.model_, self._loaded_encoders, _inputs(X))
        features = _features(X, "X")[:, 0]
        return [Chunk([*map(str, range(len(features)))], {"original": features}, {})]

    def _probabilities(self, X: Inputs) -> Iterator[np.ndarray]:
        chunks = self._chunks(X)
        yield np.empty((0, len(self.classes_)))  # In case X is empty.
        yield from (batch.numpy() for batch in probabilities(self.model_, chunks))

    def _settings(self) -> Adaptation:
        try:
            return Adaptation.model_validate(self.get_params())
        except ValidationError as error:
            first = error.errors()[0]
            raise LiraError(f"{first['loc'][0]} is {first['input']!r}. {first['msg']}.") from error


def _classes(X: Inputs, y: Any, class_names: Any) -> tuple[list[Any], list[str]]:
    """The sorted labels, and the name of each."""
    if (X is None) != (y is None) or (X is None and class_names is None):
        raise LiraError("Give X and y, or class_names alone for a zero-shot classifier.")
    if isinstance(class_names, str | set):
        raise LiraError("class_names must be a list, or a mapping from label to name.")
    try:
        classes = np.asarray(list(class_names) if y is None else unique_labels(y)).tolist()
    except (TypeError, ValueError) as error:
        raise LiraError("y must be all integers or all text, with none missing.") from error
    if isinstance(class_names, Mapping):
        class_names = [class_names[label] for label in classes if label in class_names]
    return classes, [str(name) for name in (classes if class_names is None else class_names)]


def _labelled(
    X: Inputs, y: Any, classes: list[Any], reader: SourceReader, views: Sequence[View]
) -> Labelled:
    pictures = None if _are_features(X) else list(pictures_in(_inputs(X)))
    given, index = np.asarray(y).tolist(), {name: label for label, name in enumerate(classes)}
    if np.ndim(y) != 1 or not 0 < len(given) == len(X if pictures is None else pictures):
        raise LiraError("X and y must be equally long, with one label for each image.")
    if unknown := {label for label in given if label not in index}:
        raise LiraError(f"These labels are not among the classes: {listed(unknown)}.")
    labels = torch.tensor([index[label] for label in given])
    if pictures is None:
        return Labelled({"original": _features(X, "X")}, labels, [*map(str, range(len(given)))])
    features, unreadable = encode_sets(reader.encoders, pictures, views)
    reasons = {pictures[row].name: why for row, why in unreadable.items()}
    report_unreadable(reasons, skip=False, remedy="leave them out")
    return Labelled(features, labels, [picture.name for picture in pictures])


def _are_features(X: Inputs) -> bool:
    if isinstance(X, list | tuple):
        return bool(X) and isinstance(X[0], list | tuple | np.ndarray | Tensor)
    floats = isinstance(X, np.ndarray) and X.dtype.kind == "f"
    return floats or isinstance(X, Tensor) or getattr(X, "ndim", 0) > 1


def _features(values: Any, name: str) -> Tensor:
    """Always rows × views × D."""
    if isinstance(values, Tensor):
        values = values.detach().cpu().to(torch.promote_types(values.dtype, torch.float32))
    values = np.asarray(values)
    if name == "X" and values.dtype.kind != "f":
        raise LiraError(
            f"X is an array of {values.dtype}. Features must be floats. Give paths as a list or "
            "one column, and pixels through PIL.Image.fromarray."
        )
    return with_views(checked_features(values, name, (2, 3)))


def _inputs(X: Inputs) -> Iterator[Input]:
    several = isinstance(X, Iterable) and not isinstance(X, str)
    for index, item in enumerate(X if several else [X]):
        if isinstance(item, Image.Image):
            # An iterator over a file's frames hands out one object again and again.
            is_frame = isinstance(X, Iterator) and getattr(item, "is_animated", False)
            name = getattr(item, "filename", "") or str(index)
            yield Picture(name, item.copy() if is_frame else item)
        elif isinstance(item, str | os.PathLike):
            yield Path(item).expanduser()
        else:
            raise LiraError(f"X holds a {type(item).__name__}. Give paths, PIL images or features.")
