"""The Python interface, in scikit-learn's manner. `lira adapt` is a call of it."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from lira_pl.classifier.arrays import are_features, feature_table, require_not_a_frame
from lira_pl.classifier.batches import BatchCheck, BatchSample, check_batch
from lira_pl.classifier.conventions import ScikitLearnClassifier
from lira_pl.classifier.decisions.sets import SetEvidence, SetRule
from lira_pl.classifier.fitting import choose_recipe, fit_classifier
from lira_pl.classifier.gathering import Gatherer
from lira_pl.classifier.inputs import Chunk, predict_items, predictions, probabilities, read_inputs
from lira_pl.classifier.labels import ClassNames
from lira_pl.classifier.model import Model, Prediction
from lira_pl.classifier.model_file import load_model, save_model
from lira_pl.classifier.scorecard import Scorecard
from lira_pl.classifier.training_data import TrainingData
from lira_pl.encoders.extractor import FeatureExtractor
from lira_pl.errors import LiraError
from lira_pl.hardware import adapter_device, choose_device
from lira_pl.settings.classifier import DEFAULT_BACKBONE, DEFAULT_METHOD, Adaptation
from lira_pl.settings.common import ReadOptions
from lira_pl.sources.bank_file import is_bank
from lira_pl.sources.listing import PathLike
from lira_pl.sources.objects import image_inputs, is_dataset
from lira_pl.sources.opening import SourceReader
from lira_pl.sources.reading import read_test_images

if TYPE_CHECKING:
    from lira_pl.classifier.export.exporting import Exported

log = logging.getLogger(__name__)

Inputs = Any  # Paths, PIL images, uint8 arrays or a dataset; or float features, a row an image.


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
        exclude: str | Sequence[str] | None = None,
        layout: str | None = None,
        encoding: str | None = None,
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
        self.exclude, self.layout, self.encoding = exclude, layout, encoding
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
        validation: Any = None,
        unlabelled: Inputs = None,
    ) -> Self:
        """Fit on images or features `X` with labels `y`. With `class_names` alone, it is zero-shot.

        Labels that are text name the classes in the prompts. `class_names` gives other names, by
        label or in the labels' sorted order, and may add classes that have no image yet.
        `text_features`, in that order too, stand in for the prompts, with their `logit_scale`.
        `groups` names each image's patient, video or the like. `validation` is a second (X, y)
        or a dataset, and certifies `accept`. `unlabelled` holds more images to learn from.
        A dataset that has its own labels needs no `y`.
        """
        if is_dataset(X) and all(one is None for one in (y, class_names, text_features, groups)):
            return self.fit_dataset(X, validation=validation, unlabelled=unlabelled)
        self._fit(
            self._settings(),
            lambda of: of.from_arrays(X, y, class_names, text_features, logit_scale, groups),
            validation,
            unlabelled,
            has_support=X is not None,
        )
        if isinstance(validation, tuple) and not self.acceptance_.certainty:
            log.warning("%s", self.acceptance_)
        return self

    def fit_dataset(
        self,
        data: Any,
        *,
        validation: Any = None,
        unlabelled: Inputs = None,
        shots: int | None = None,
        root: PathLike = "data",
        download: bool = False,
    ) -> Self:
        """Fit on anything that `lira adapt --data` takes, or on a dataset or a DataFrame."""
        settings = self._settings(shots=shots, root=root, download=download)
        return self._fit(
            settings, lambda of: of.from_dataset(data, shots, settings.seed), validation, unlabelled
        )

    def predict(self, X: Inputs) -> np.ndarray:
        """The likeliest class of each image, however doubtful. `decide` also says how doubtful."""
        best = [batch.argmax(1) for batch in self._probabilities(X)]
        return self.classes_[np.concatenate(best)]

    def predict_proba(self, X: Inputs) -> np.ndarray:
        """Images × classes, in the order of `classes_`."""
        return np.concatenate(list(self._probabilities(X)))

    def predict_set(self, X: Inputs, coverage: float = 0.95) -> np.ndarray:
        """Images × classes booleans, for sets that hold the true class `coverage` of the time.

        It warns if there are too few labels for that promise, or if the images are unfamiliar.
        """
        chunks, sample = self._chunks(X), BatchSample()
        rule = SetRule(self._set_evidence(), self.model_.classes, coverage)

        def sampled() -> Iterator[Chunk]:
            for chunk in chunks:
                sample.add(chunk.features)
                yield chunk

        sets = [rule(batch.log()).numpy() for batch in probabilities(sampled())]
        if caveat := rule.caveat(check_batch(self.model_, sample).reasons):
            log.warning("%s", caveat)
        return np.concatenate([np.empty((0, len(self.classes_)), bool), *sets])

    def decide(self, X: Inputs, top_k: int | None = None) -> Iterator[Prediction]:
        """Stream the rows of `lira predict`, for features or for anything that it takes."""
        if top_k is not None and top_k < 1:
            raise LiraError(f"top_k must be at least 1, not {top_k}.")
        return predictions(self._chunks(X), top_k)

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
        write = partial(save_model, self.model_, Path(path).expanduser(), self._settings().cache)
        write()  # First without what sets need, since finding that may be slow, or may fail.
        try:
            is_complete = self.model_.set_evidence is self._set_evidence()
        except Exception as error:  # A user's method need not work on fewer images.
            log.warning("Its prediction sets will have no guarantee. A fold failed: %s", error)
            return
        if not is_complete:
            write()

    def export(
        self,
        path: PathLike,
        *,
        any_size: bool = False,
        first_stage: bool = False,
        check_on: Sequence[PathLike] = (),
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
            first_stage=first_stage,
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

    def _fit(
        self,
        settings: Adaptation,
        gather: Callable[[Gatherer], TrainingData],
        validation: Any,
        unlabelled: Inputs,
        has_support: bool = True,
    ) -> Self:
        recipe = choose_recipe(  # First, so that a mistake shows before the encoding.
            dict(settings.method),
            settings.constants,
            has_support=has_support,
            has_unlabelled=unlabelled is not None,
            has_encoder_adapter=bool(settings.encoder_adapter),
        )
        reader = SourceReader.of(settings, centre_crop=True, default_backbone=DEFAULT_BACKBONE)
        data = gather(Gatherer(reader, recipe.kind.allows_empty_classes, validation, unlabelled))
        promise = settings.target_accuracy, settings.certainty
        self._result = fit_classifier(
            recipe, data, *promise, settings.seed, adapter_device(reader.device)
        )
        self._extractor = reader.loaded_extractor
        return self._adopt(self._result.model)

    def _adopt(self, model: Model) -> Self:
        self.model_, self.acceptance_ = model, model.acceptance
        self.classes_, self.validation_ = np.array(model.classes), model.validated
        self.class_counts_ = None if model.class_counts is None else np.array(model.class_counts)
        return self

    def _set_evidence(self) -> SetEvidence | None:
        """Without validation images it takes a cross-validation, which `fit` does not wait for."""
        if not self.model_.set_evidence and hasattr(self, "_result"):
            self.model_.set_evidence = self._result.set_evidence()
        return self.model_.set_evidence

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
            # The columns that were named for `fit` need not be those of these images' table.
            options = {"exclude": self.exclude, "layout": self.layout, "encoding": self.encoding}
            inputs = image_inputs(X)
            return read_inputs(model, self._loaded_extractor, inputs, ReadOptions.checked(options))
        items = feature_table(X)
        require_not_a_frame(items.view_features["original"], model.texture)
        return predict_items(model, self._loaded_extractor, items)

    def _predict_labelled(self, data: Any) -> tuple[np.ndarray, list[str]]:
        """The likeliest class of each of a dataset's test images, and its label."""
        self._require_fitted()
        is_named = isinstance(data, str | os.PathLike) and not is_bank(Path(data))
        if not (is_named or is_dataset(data)):
            raise LiraError("Give the labels as y, or give a dataset of labelled images as X.")
        items = read_test_images(data, self._settings())
        chunks = read_inputs(self.model_, self._loaded_extractor, items.pictures)
        best = [batch.argmax(1).numpy() for batch in probabilities(chunks)]
        return self.classes_[np.concatenate(best)], items.label_names

    def _probabilities(self, X: Inputs) -> Iterator[np.ndarray]:
        chunks = self._chunks(X)
        yield np.empty((0, len(self.classes_)))  # In case X is empty.
        yield from (batch.numpy() for batch in probabilities(chunks))

    def _settings(self, **more: Any) -> Adaptation:
        return Adaptation.checked(self.get_params(deep=False) | more)
