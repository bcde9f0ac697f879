"""Making a classifier, for `lira adapt` and for `FewShotClassifier` alike."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lira_pl.adapters import Features, Task
from lira_pl.adapters.constants import recipes
from lira_pl.adapters.registry import Recipe
from lira_pl.adapters.task import take
from lira_pl.classifier.model import Model
from lira_pl.classifier.support import Expectation, cross_validate, distinct_rows
from lira_pl.classifier.vision import Vision
from lira_pl.errors import LiraError
from lira_pl.settings import Method


@dataclass(frozen=True)
class Fitting:
    model: Model
    recipe: Recipe
    task: Task
    items: list[str]

    def expectation(self) -> Expectation | None:
        return cross_validate(self.recipe, self.task, self.model, self.items)


def choose_recipe(method: Method, constants: Sequence[Path] | None, with_adapter: bool) -> Recipe:
    """With an encoder adapter, the method uses the adapted features."""
    recipe, *others = recipes([method], constants)
    if others:
        raise LiraError("A classifier has one method. Leave out the sweep.")
    if with_adapter and not recipe.build().needs_adapted:
        if not (adapted := recipe.on_adapted_features()) or "features" in method.settings:
            raise LiraError(
                f"{method.name} would not use the encoder adapter. Leave it out, or use lira-plus."
            )
        return adapted
    return recipe


def zero_shot_task(text: Tensor, logit_scale: float) -> Task:
    support = {"original": text.new_empty(0, 1, text.shape[2])}
    return Task(support, torch.empty(0, dtype=torch.long), text, logit_scale, torch.Generator())


def fit(
    recipe: Recipe,
    task: Task,
    classes: list[Any],
    items: Sequence[str],
    vision: Vision,
    validation: tuple[Features, Tensor] | None,
    target_accuracy: float,
    certainty: float,
) -> Fitting:
    if len(classes) < 2 or len(set(classes)) < len(classes):
        raise LiraError("Classifying takes at least two classes, each with a name of its own.")
    recipe.require_features("adapted" in task.support)
    rows = distinct_rows(task)
    task = task.subset(rows)
    if not recipe.build().needs_adapted:
        vision = replace(vision, encoder_adapter=None)
    model = Model.fit(recipe, task, classes, vision, target_accuracy)
    if validation:
        model.certify(*_unseen(task, *validation), certainty)
    return Fitting(model, recipe, task, [items[row] for row in rows])


def _unseen(task: Task, features: Features, labels: Tensor) -> tuple[Features, Tensor]:
    """A support image, or a second copy of a validation image, would certify what is not so."""
    seen = {feature.tobytes() for feature in task.as_queries["original"].cpu().numpy()}
    rows = []
    for row, feature in enumerate(features["original"].cpu().numpy()):
        if feature.tobytes() not in seen:
            rows.append(row)
            seen.add(feature.tobytes())
    if not rows:
        raise LiraError("Every validation image is a support image too. Give other images.")
    return take(features, torch.tensor(rows)), labels[rows]
