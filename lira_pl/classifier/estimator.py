"""The Python interface, in scikit-learn's manner. `lira adapt` is a call of it."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import ValidationError

from lira_pl.adapters.task import first_views
from lira_pl.classifier.arrays import are_features, feature_sets, image_inputs, require_not_a_frame
from lira_pl.classifier.batches import BatchCheck, BatchSample, check_batch
from lira_pl.classifier.conventions import ScikitLearnClassifier
from lira_pl.classifier.fitting import FitResult
from lira_pl.classifier.from_arrays import FitArguments
from lira_pl.classifier.inputs import Chunk, predictions, probabilities, read_inputs
from lira_pl.classifier.labels import ClassNames
from lira_pl.classifier.maker import ClassifierMaker
from lira_pl.classifier.model import Model, Prediction
from lira_pl.classifier.model_file import load_model, save_model
from lira_pl.classifier.scorecard import Scorecard
from lira_pl.encoders.extractor import FeatureExtractor
from lira_pl.errors import LiraError
from lira_pl.hardware import adapter_device, choose_device
from lira_pl.settings.classifier import DEFAULT_METHOD, Adaptation

if TYPE_CHECKING:
    from lira_pl.classifier.export.exporting import Exported

log = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]
Inputs = Any  # Paths, PIL images or uint8 arrays; or float features, with one row an image.


class FewShotClassifier(ScikitLearnClassifier):
    """Classify images from a few labelled ones. Each parameter is also a flag of `lira adapt`."""

    _extractor: FeatureExtractor | None = None

    def __init__(
        self,
        method: Any = DEFAULT_METHOD,
        *,
        backbone: str | None = None,
        template: str | Sequence[str] | None = None,
        descriptions: PathLike | None = None,
        views: int | None = None,
        crop_area: float | None = None,
        protocol: str | None = None,
        framing: str | None = None,
        value_range: tuple[float, float] | None = None,
        bands: Sequence[int] | None = None,
        path_column: str | None = None,
        label_column: str | None = None,
        split_column: str | None = None,
        group_column: str | None = None,
        skip_unreadable: bool = False,
        target_accuracy: float = 0.95,
        certainty: float = 0.95,
        encoder_adapter: PathLike | None = None,
        constants: PathLike | Sequence[PathLike] | None = None,
        precision: str = "auto",
        accelerator: str = "auto",
        cache: PathLike | None = None,
        seed: int = 1,
    ):
        self.method, self.backbone, self.constants = method, backbone, constants
        self.template, self.descriptions = template, descriptions
        self.views, self.crop_area, self.protocol = views, crop_area, protocol
        self.framing, self.value_range, self.bands = framing, value_range, bands
        self.path_column, self.label_column = path_column, label_column
        self.split_column, self.group_column = split_column, group_column
        self.target_accuracy, self.certainty = target_accuracy, certainty
        self.encoder_adapter, self.skip_unreadable = encoder_adapter, skip_unreadable
        self.precision, self.accelerator = precision, accelerator
        self.cache, self.seed = cache, seed

    def fit(
        self,
        X: Inputs = None,
        y: Any = None,
        *,
        class_names: ClassNames = None,
        text_features: Any = None,
        logit_scale: float = 100.0,
        groups: Any = None,
        validation: tuple[Inputs, Any] | PathLike | None = None,
        unlabelled: Inputs = None,
    ) -> Self:
        """Fit on images or features `X` with labels `y`. With `class_names` alone, it is zero-shot.

        Labels that are text name the classes in the prompts. `class_names` gives other names, by
        label or in the labels' sorted order, and may add classes that have no image yet.
        `text_features`, in that order too, stand in for the prompts, with their `logit_scale`.
        `groups` names each image's patient, video or the like. `validation` is a second (X, y)
        or a dataset's path, and certifies `accept`. `unlabelled` holds more images to learn from.
        """
        maker = ClassifierMaker(self._settings())
        given = FitArguments(
            X, y, class_names, text_features, logit_scale, groups, validation, unlabelled
        )
        self._keep(maker.from_arrays(given), maker)
        if isinstance(validation, tuple) and not self.acceptance_.certainty:
            log.warning("%s", self.acceptance_)
        return self

    def fit_dataset(
        self,
        data: PathLike,
        *,
        validation: PathLike | None = None,
        unlabelled: Inputs = None,
        shots: int | None = None,
        root: PathLike = "data",
        download: bool = False,
    ) -> Self:
        """Fit on a folder, a manifest, a benchmark or a bank, as `lira adapt --data` does."""
        settings = self._settings(shots=shots, root=root, download=download)
        maker = ClassifierMaker(settings)
        held_out = None if validation is None else os.fspath(validation)
        return self._keep(maker.from_dataset(os.fspath(data), held_out, unlabelled), maker)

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

    def check_batch(self, X: Inputs) -> BatchCheck:
        """Whether the images are `familiar`: like those that the promise was made for."""
        sample = BatchSample()
        for chunk in self._chunks(X):
            sample.add(chunk.features)
        return check_batch(self.model_, sample)

    def cross_validate(self) -> Scorecard | None:
        """What `lira adapt` prints: held-out accuracy, each class's results and suspect labels."""
        if not hasattr(self, "_result"):
            raise LiraError("This needs the support images, which a file does not keep. Call fit.")
        return self._result.cross_validate()

    def save(self, path: PathLike) -> None:
        """Only a lira-pl classifier at `path` is replaced."""
        self._require_fitted()
        save_model(self.model_, Path(path).expanduser(), self._settings().cache)

    def export(
        self, path: PathLike, *, any_size: bool = False, check_on: Sequence[PathLike] = ()
    ) -> "Exported":
        """Write one ONNX model that runs without torch, once it has passed a check."""
        from lira_pl.classifier.export.exporting import export_model  # ONNX is slow to import.

        self._require_fitted()
        settings = self._settings()
        return export_model(
            self.model_,
            Path(path).expanduser(),
            backbone=settings.backbone,
            cache=settings.cache,
            any_size=any_size,
            check_on=check_on,
        )

    @classmethod
    def load(
        cls,
        path: PathLike,
        *,
        backbone: str | None = None,
        precision: str | None = None,
        accelerator: str = "auto",
        cache: PathLike | None = None,
    ) -> Self:
        """`backbone` says where the classifier's weights are now, if they have moved.

        It predicts as it did when it was saved, unless you choose another `precision`. Parameters
        that matter only to `fit`, such as `template`, are at their defaults. If it uses your own
        adapter, import that first.
        """
        model = load_model(Path(path).expanduser(), adapter_device(choose_device(accelerator)))
        if precision:
            model.origin = replace(model.origin, precision=precision)
        classifier = cls(
            model.method,
            backbone=backbone or model.origin.locate(Path(cache).expanduser() if cache else None),
            target_accuracy=model.acceptance.target,
            precision=model.origin.precision,
            accelerator=accelerator,
            cache=cache,
        )
        return classifier._adopt(model)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_extractor": None}  # For joblib: it loads again.

    def _keep(self, result: FitResult, maker: ClassifierMaker) -> Self:
        self._result = result
        self._extractor = maker.reader.loaded_extractor
        return self._adopt(result.model)

    def _adopt(self, model: Model) -> Self:
        self.model_, self.acceptance_ = model, model.acceptance
        self.classes_, self.validation_ = np.array(model.classes), model.validated
        self.class_counts_ = None if model.class_counts is None else np.array(model.class_counts)
        return self

    def _loaded_extractor(self) -> FeatureExtractor:
        if self._extractor is None:
            settings = self._settings()
            device = choose_device(settings.accelerator)
            self._extractor = self.model_.extractor(settings.backbone, settings.cache, device)
        return self._extractor

    def _chunks(self, X: Inputs) -> Iterable[Chunk]:
        self._require_fitted()
        model = self.model_
        if not are_features(X):
            return read_inputs(model, self._loaded_extractor, image_inputs(X))
        features = feature_sets(X)
        require_not_a_frame(features["original"], model.texture)
        return [Chunk([*map(str, range(len(features["original"])))], first_views(features), {})]

    def _probabilities(self, X: Inputs) -> Iterator[np.ndarray]:
        chunks = self._chunks(X)
        yield np.empty((0, len(self.classes_)))  # In case X is empty.
        yield from (batch.numpy() for batch in probabilities(self.model_, chunks))

    def _settings(self, **more: Any) -> Adaptation:
        try:
            return Adaptation.model_validate(self.get_params(deep=False) | more)
        except ValidationError as error:
            first = error.errors()[0]
            raise LiraError(f"{first['loc'][0]} is {first['input']!r}. {first['msg']}.") from error
