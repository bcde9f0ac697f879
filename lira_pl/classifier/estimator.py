"""The Python interface, in scikit-learn's manner."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from pydantic import ValidationError
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from lira_pl.adapters import Features, Task
from lira_pl.adapters.task import checked_features
from lira_pl.classifier import fitting
from lira_pl.classifier.model import Model, Prediction
from lira_pl.classifier.streaming import predict_pictures
from lira_pl.classifier.support import Expectation
from lira_pl.classifier.vision import Vision
from lira_pl.datamodules.folder import walk_inputs
from lira_pl.datamodules.opening import Opener
from lira_pl.encoders.backbone import canonical_name
from lira_pl.encoders.encoder import adapter_device, choose_device, encode_sets
from lira_pl.encoders.images import Picture, report_unreadable
from lira_pl.encoders.prompts import DEFAULT_TEMPLATES, class_prompts
from lira_pl.encoders.views import CENTRE, View
from lira_pl.errors import LiraError, listed
from lira_pl.settings import Adaptation, Method

PathLike = str | os.PathLike[str]
Inputs = Any  # Paths or PIL images, or an array of features with one row an image.


class FewShotClassifier(ClassifierMixin, BaseEstimator):
    """Classify images from a few labelled ones. The parameters are the flags of `lira adapt`."""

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
        class_names: Sequence[str] | None = None,
        text_features: Any = None,
        logit_scale: float = 100.0,
        validation: tuple[Inputs, Any] | None = None,
    ) -> "FewShotClassifier":
        """Fit on images or features `X` with labels `y`. With `class_names` alone, it is zero-shot.

        The labels name the classes in the prompts, unless `class_names` gives one name for each
        label in sorted order. `text_features`, in that order too, stand in for the prompts, with
        their `logit_scale`: then fitting on features needs no weights. `validation` is a second
        (X, y), which certifies the accept threshold.
        """
        settings = self._settings()
        opener = Opener(settings)
        if (X is None) != (y is None) or (X is None and class_names is None):
            raise LiraError("Give X and y, or class_names alone for a zero-shot classifier.")
        classes = np.asarray(class_names) if X is None else np.unique(y)
        names = [str(name) for name in (classes if class_names is None else class_names)]
        needs_weights = text_features is None or not (X is None or _are_features(X))
        self._encoders = opener.encoders if needs_weights else None
        vision = Vision(settings.backbone and canonical_name(settings.backbone))
        if self._encoders:
            vision, logit_scale = Vision.of(self._encoders), self._encoders["original"].logit_scale
        if text_features is None:
            text = opener.encoders["original"].text(
                class_prompts(names, settings.template or DEFAULT_TEMPLATES)
            )
        else:
            text = _with_views(_features(text_features, "text_features", (2, 3)))
        if not len(text) == len(names) == len(classes):
            raise LiraError(
                f"y has {len(classes)} classes, so class_names and text_features must too."
            )

        method, task = Method(name="zero-shot"), fitting.zero_shot_task(text, logit_scale)
        items: list[str] = []
        if X is not None:
            support, labels, items = _labelled(X, y, classes, opener, opener.protocol.support_views)
            if (width := support["original"].shape[2]) != text.shape[2]:
                raise LiraError(
                    f"The features are {width} wide, and the text's are {text.shape[2]}. Set "
                    "backbone to the one that made them, or give text_features."
                )
            generator = torch.Generator().manual_seed(settings.seed)
            method, task = settings.method, Task(support, labels, text, logit_scale, generator)
        held_out = None
        if validation is not None:
            features, labels, _ = _labelled(*validation, classes, opener, CENTRE)
            held_out = {name: views[:, 0] for name, views in features.items()}, labels
        self._fitting = fitting.fit(
            fitting.choose_recipe(method, settings.constants, bool(settings.encoder_adapter)),
            task.to(adapter_device(opener.device)),
            classes.tolist(),
            items,
            vision,
            held_out,
            settings.target_accuracy,
            settings.certainty,
        )
        return self._adopt(self._fitting.model)

    def predict(self, X: Inputs) -> np.ndarray:
        """The likeliest class of each image, however doubtful. `decide` also says how doubtful."""
        return np.array([one.predicted for one in self._readable(X, None)], self.classes_.dtype)

    def predict_proba(self, X: Inputs) -> np.ndarray:
        """Images × classes, in the order of `classes_`."""
        check_is_fitted(self)
        if _are_features(X):
            return self.model_.probabilities({"original": _features(X, "X", (2,))}).numpy()
        classes = self.model_.classes
        rows = (dict(one.top or ()) for one in self._readable(X, len(classes)))
        return np.array([[row[label] for label in classes] for row in rows]).reshape(
            -1, len(classes)
        )

    def decide(self, X: Inputs, top_k: int | None = None) -> Iterator[Prediction]:
        """Stream the rows of `lira predict`. A folder stands for all the images in it."""
        check_is_fitted(self)
        if _are_features(X):
            judged = self.model_.judge({"original": _features(X, "X", (2,))}, top_k)
            return (one._replace(path=str(row)) for row, one in enumerate(judged))
        if self._encoders is None:
            settings = self._settings()
            device = choose_device(settings.accelerator)
            self._encoders = self.model_.vision.encoders(settings.backbone, settings.cache, device)
        return predict_pictures(self.model_, self._encoders, _pictures(X), top_k)

    def cross_validate(self) -> Expectation | None:
        """What `lira adapt` prints: held-out accuracy, the share accepted and suspect labels."""
        if not hasattr(self, "_fitting"):
            raise LiraError("This needs the support images, which a file does not keep. Call fit.")
        return self._fitting.expectation()

    def save(self, path: PathLike) -> None:
        check_is_fitted(self)
        self.model_.save(Path(path))

    @classmethod
    def load(
        cls,
        path: PathLike,
        *,
        backbone: str | None = None,
        accelerator: str = "auto",
        cache: PathLike | None = None,
    ) -> "FewShotClassifier":
        """`backbone` says where the classifier's weights are now, if they have moved."""
        model = Model.load(Path(path), adapter_device(choose_device(accelerator)))
        classifier = cls(
            model.method,
            backbone=backbone or model.vision.backbone,
            target_accuracy=model.acceptance.target,
            precision=model.vision.precision,
            accelerator=accelerator,
            cache=cache,
        )
        classifier._encoders = None
        return classifier._adopt(model)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_encoders": None}  # For joblib: they load again.

    def _adopt(self, model: Model) -> "FewShotClassifier":
        self.model_, self.acceptance_ = model, model.acceptance
        self.classes_ = np.array(model.classes)
        return self

    def _readable(self, X: Inputs, top_k: int | None) -> Iterator[Prediction]:
        unreadable = {}
        for prediction in self.decide(X, top_k):
            if prediction.reason:
                unreadable[prediction.path] = prediction.reason
            elif not unreadable:
                yield prediction
        report_unreadable(unreadable, skip=False, remedy="use `decide`, which marks them")

    def _settings(self) -> Adaptation:
        try:
            return Adaptation.model_validate(self.get_params())
        except ValidationError as error:
            first = error.errors()[0]
            raise LiraError(f"{first['loc'][0]} is {first['input']!r}. {first['msg']}.") from error


def _labelled(
    X: Inputs, y: Any, classes: np.ndarray, opener: Opener, views: Sequence[View]
) -> tuple[Features, Tensor, list[str]]:
    """Features as images × views × D, their labels, and what to call each."""
    pictures = None if _are_features(X) else list(_pictures(X))
    given, index = np.asarray(y).tolist(), {c: label for label, c in enumerate(classes.tolist())}
    if np.ndim(y) != 1 or not 0 < len(given) == (
        count := len(pictures if pictures is not None else X)
    ):
        raise LiraError("X and y must be equally long, with one label for each image.")
    if unknown := {label for label in given if label not in index}:
        raise LiraError(f"These labels are not among the classes: {listed(unknown)}.")
    labels = torch.tensor([index[label] for label in given])
    if pictures is None:
        return (
            {"original": _with_views(_features(X, "X", (2, 3)))},
            labels,
            [*map(str, range(count))],
        )
    features, unreadable = encode_sets(opener.encoders, pictures, views)
    report_unreadable(
        {pictures[row].name: why for row, why in unreadable.items()},
        skip=False,
        remedy="leave them out",
    )
    return features, labels, [picture.name for picture in pictures]


def _are_features(X: Inputs) -> bool:
    if isinstance(X, list | tuple):
        return bool(X) and isinstance(X[0], list | tuple | np.ndarray | Tensor)
    return isinstance(X, Tensor) or (getattr(X, "ndim", 0) > 1)


def _features(values: Any, name: str, dimensions: tuple[int, ...]) -> Tensor:
    if isinstance(values, Tensor):
        values = values.detach().cpu().to(torch.promote_types(values.dtype, torch.float32))
    return checked_features(np.asarray(values), name, dimensions)


def _with_views(features: Tensor) -> Tensor:
    return features if features.ndim == 3 else features[:, None]


def _pictures(X: Inputs) -> Iterator[Picture]:
    items: Iterable[Any] = [X] if isinstance(X, str | os.PathLike | Image.Image) else X
    for index, item in enumerate(items):
        if isinstance(item, Image.Image):
            yield Picture(getattr(item, "filename", "") or str(index), item)
        elif isinstance(item, str | os.PathLike):
            yield from map(Picture.at, walk_inputs(Path(item)))
        else:
            raise LiraError(
                f"X[{index}] is a {type(item).__name__}. Give paths, PIL images or 2-D features."
            )
