"""From checked settings and data to a fitted classifier."""

from typing import Any

from lira_pl.adapters.recipes import Recipe
from lira_pl.classifier.examples import TrainingData
from lira_pl.classifier.fitting import FitResult, choose_recipe, fit_classifier
from lira_pl.classifier.from_arrays import ArrayReader, FitArguments
from lira_pl.classifier.from_dataset import gather_dataset
from lira_pl.hardware import adapter_device
from lira_pl.settings.classifier import DEFAULT_BACKBONE, Adaptation
from lira_pl.sources.opening import SourceReader


class ClassifierMaker:
    def __init__(self, settings: Adaptation):
        self.settings = settings
        self.reader = SourceReader.of(settings, centre_crop=True, default_backbone=DEFAULT_BACKBONE)

    def from_dataset(self, data: str, validation: str | None, unlabelled: Any) -> FitResult:
        settings, recipe = self.settings, self._recipe(True, unlabelled)
        gathered = gather_dataset(
            self.reader,
            self.reader.open(data, splits=("train", "val")),
            validation=validation,
            unlabelled=unlabelled,
            shots=settings.shots,
            seed=settings.seed,
            skip_unreadable=settings.skip_unreadable,
            allows_empty_classes=recipe.kind.allows_empty_classes,
        )
        return self._fit(recipe, gathered)

    def from_arrays(self, given: FitArguments) -> FitResult:
        recipe = self._recipe(given.X is not None, given.unlabelled)
        skip, allows_empty = self.settings.skip_unreadable, recipe.kind.allows_empty_classes
        return self._fit(recipe, ArrayReader(self.reader, given, skip, allows_empty).gather())

    def _recipe(self, has_support: bool, unlabelled: Any) -> Recipe:
        """Chosen first, so that a mistake shows before the encoding."""
        return choose_recipe(
            dict(self.settings.method),
            self.settings.constants,
            has_support=has_support,
            has_unlabelled=unlabelled is not None,
            has_encoder_adapter=bool(self.settings.encoder_adapter),
        )

    def _fit(self, recipe: Recipe, data: TrainingData) -> FitResult:
        settings, device = self.settings, adapter_device(self.reader.device)
        return fit_classifier(
            recipe, data, settings.target_accuracy, settings.certainty, settings.seed, device
        )
