"""Making a classifier, for `lira adapt` and for `FewShotClassifier` alike."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from lira_pl.adapters import Features, Task
from lira_pl.adapters.algebra import unit
from lira_pl.adapters.constants import recipes
from lira_pl.adapters.registry import Recipe
from lira_pl.adapters.task import QUERIES_PER_BATCH, first_views, take
from lira_pl.classifier.model import Model
from lira_pl.classifier.support import Expectation, cross_validate
from lira_pl.classifier.vision import Vision
from lira_pl.errors import LiraError, listed
from lira_pl.matrices import dots
from lira_pl.settings.classifier import Adaptation
from lira_pl.settings.common import Method

log = logging.getLogger(__name__)

_SAME_IMAGE = 1e-6  # 1 − cosine. Rounding a feature to float16 moves it less than this.


@dataclass(frozen=True)
class Labelled:
    features: Features  # images × views × D, where view 0 is the centre crop.
    labels: Tensor
    items: Sequence[str]

    def take(self, rows: Tensor) -> "Labelled":
        """By index or by mask."""
        items = [self.items[row] for row in torch.arange(len(self.items))[rows].tolist()]
        return Labelled(take(self.features, rows), self.labels[rows], items)

    @property
    def centres(self) -> Tensor:
        return self.features["original"][:, 0]


@dataclass(frozen=True)
class Fitting:
    model: Model
    recipe: Recipe
    task: Task
    items: Sequence[str]
    validated: Expectation | None

    def expectation(self) -> Expectation | None:
        return cross_validate(self.recipe, self.task, self.model, self.items)


def choose_recipe(settings: Adaptation, has_support: bool) -> Recipe:
    """Names alone are zero-shot. With an encoder adapter, the method uses the adapted features."""
    method = settings.method
    if not has_support:
        if method.name not in ("zero-shot", Adaptation.model_fields["method"].default):
            raise LiraError(f"{method.name} needs labelled images. Give some, or name no method.")
        method = Method(name="zero-shot")
    recipe, *others = recipes([method], settings.constants)
    if others:
        raise LiraError("A classifier has one method. Leave out the sweep.")
    if settings.constants and not recipe.constants:
        raise LiraError(
            f"--constants has none for {method.name}. Leave it out, or choose another --method."
        )
    if settings.encoder_adapter and not recipe.build().needs_adapted:
        if not (adapted := recipe.on_adapted_features()) or "features" in method.settings:
            raise LiraError(
                f"{method.name} would not use the encoder adapter. Leave it out, or use lira-plus."
            )
        return adapted
    return recipe


def fit(
    settings: Adaptation,
    classes: list[Any],
    text: Tensor,
    logit_scale: float,
    support: Labelled | None,
    validation: Labelled | None,
    vision: Vision,
    device: torch.device,
) -> Fitting:
    if len(classes) < 2 or len(set(classes)) < len(classes):
        raise LiraError("Classifying takes at least two classes, each with a name of its own.")
    recipe = choose_recipe(settings, support is not None)
    if support is None:
        no_images = {"original": text.new_empty(0, 1, text.shape[2])}
        support = Labelled(no_images, torch.empty(0, dtype=torch.long), [])
    recipe.require_features("adapted" in support.features)
    if not recipe.build().needs_adapted:
        vision = replace(vision, adapter_fingerprint=None, encoder_adapter=None)

    support = _in_content_order(support)
    # A held-out image must not leave its twin behind.
    repeated = torch.zeros_like(support.labels, dtype=torch.bool)
    for label in range(len(classes)):
        repeated[support.labels == label] = _repeats(support.centres[support.labels == label])
    support = _without(support, repeated, "support images as copies of others in their class")
    generator = torch.Generator().manual_seed(settings.seed)
    task = Task(support.features, support.labels, text, logit_scale, generator).to(device)
    model = Model.fit(recipe, task, classes, vision, settings.target_accuracy)
    validated = _certify(model, support, validation, settings.certainty) if validation else None
    return Fitting(model, recipe, task, support.items, validated)


def _in_content_order(support: Labelled) -> Labelled:
    """Folds go by position, and the order in which images are given must not change the model."""
    generator = torch.Generator().manual_seed(0)
    rows = unit(support.centres)
    order = (rows * torch.randn(rows.shape[1], generator=generator)).sum(1).argsort(stable=True)
    rows, labels = rows[order], support.labels[order]
    same_image = (rows[1:] - rows[:-1]).square().sum(1) / 2 < _SAME_IMAGE  # Copies are neighbours.
    for at in (same_image & (labels[1:] != labels[:-1])).nonzero()[:, 0].tolist():
        names = (support.items[row] for row in order[at : at + 2])
        log.warning("One image is in two classes: %s and %s", *names)
    return support.take(order[labels.argsort(stable=True)])


def _certify(
    model: Model, support: Labelled, validation: Labelled, certainty: float
) -> Expectation:
    """A support image, or a second copy of a validation image, would certify what is not so."""
    if validation.centres.shape[1] != model.width:
        raise LiraError("The validation features are of another width. Use the same backbone.")
    repeated = _repeats(torch.cat([support.centres, validation.centres]), len(support.labels))
    if repeated.all():
        raise LiraError("Every validation image is a support image too. Give other images.")
    validation = _without(validation, repeated, "validation images as copies of other images")
    present = set(validation.labels.tolist())
    if absent := [name for label, name in enumerate(model.classes) if label not in present]:
        log.warning("The validation images say nothing of these classes: %s", listed(absent))
    right, accepted = model.certify(first_views(validation.features), validation.labels, certainty)
    return Expectation.of(right, accepted)


def _repeats(features: Tensor, start: int = 0) -> Tensor:
    """For each row from `start` on, whether an earlier row is the same image."""
    rows, found = unit(features.double()), [torch.empty(0, dtype=torch.bool)]
    for first in range(start, len(rows), QUERIES_PER_BATCH):
        last = first + QUERIES_PER_BATCH
        earlier = dots(rows[first:last], rows[:last]).tril(first - 1)
        found.append(earlier.amax(1) > 1 - _SAME_IMAGE)
    return torch.cat(found)


def _without(images: Labelled, unwanted: Tensor, why: str) -> Labelled:
    if unwanted.any():
        log.warning(
            "Left out %d %s: %s", unwanted.sum(), why, listed(images.take(unwanted).items, 5)
        )
    return images.take(~unwanted)
