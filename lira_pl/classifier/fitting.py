"""From features to a classifier. The estimator and the labeller both fit in this way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lira_pl.adapters.held_out import HeldOut
from lira_pl.adapters.recipes import Recipe, method_recipes
from lira_pl.adapters.task import Features, Task, take
from lira_pl.adapters.through_towers import TowerAdapter
from lira_pl.classifier.batches import reference_of_support, reference_of_unseen
from lira_pl.classifier.decisions.acceptance import Acceptance, certify
from lira_pl.classifier.decisions.novelty import Novelty
from lira_pl.classifier.decisions.sets import SetEvidence
from lira_pl.classifier.independence import distinct_support, independent_validation
from lira_pl.classifier.model import Model
from lira_pl.classifier.scorecard import Scorecard, Suspect
from lira_pl.classifier.staging import PileLesson, with_stage
from lira_pl.classifier.texture import Texture
from lira_pl.classifier.training_data import TrainingData
from lira_pl.errors import LiraError, listed
from lira_pl.settings.classifier import DEFAULT_METHOD
from lira_pl.sources.items import Items

_FEWEST_AS_REFERENCE = 50  # Fewer validation images say less of a batch than the support set does.
_UNLIKELY, _LIKELY = 0.1, 0.6  # A suspect's own label, and the class that it looks like.


@dataclass(frozen=True)
class FitResult:
    """A classifier, with what it was fitted on."""

    model: Model
    recipe: Recipe
    task: Task
    items: Sequence[str]  # Of the task's support images.

    def cross_validate(self) -> Scorecard | None:
        """Score each support image without its own group. None if no class has a second group."""
        classes, threshold = self.model.classes, self.model.acceptance.threshold
        outcomes, suspects = [], []
        rows, logits = self.held_out
        every = logits.double().softmax(1).cpu().numpy()
        for row, chances in zip(rows.tolist(), every, strict=True):
            label, predicted = int(self.task.labels[row]), int(chances.argmax())
            confidence = float(chances[predicted])
            outcomes.append((classes[label], classes[predicted], confidence >= threshold))
            if chances[label] < _UNLIKELY and confidence > _LIKELY:
                suspects.append(Suspect(self.items[row], *outcomes[-1][:2], confidence))
        return Scorecard.of(classes, outcomes, True, suspects) if outcomes else None

    def set_evidence(self) -> SetEvidence:
        rows, logits = self.held_out.one_of_each_group(self.task)
        return SetEvidence.of(logits, self.task.labels[rows], is_validation=False)

    @cached_property
    def held_out(self) -> HeldOut:
        """It fits the method once for each fold, so `fit_classifier` leaves it for later."""
        return HeldOut.of(self.recipe.build, self.task)


def choose_recipe(
    method: Mapping[str, Any],
    constants: Sequence[Path] | None = None,
    *,
    has_support: bool = True,
    has_unlabelled: bool = False,
    has_encoder_adapter: bool = False,
) -> Recipe:
    """`method` holds the arguments of `method_recipes`. Names alone make a zero-shot classifier."""
    name = method["name"]
    if not has_support and name not in ("zero-shot", DEFAULT_METHOD):
        raise LiraError(f"{name} needs labelled images. Give some, or name no method.")
    if not has_support and not has_unlabelled:
        method = {"name": "zero-shot"}
    recipe, *others = method_recipes(**method, constants=constants)
    if others:
        raise LiraError("A classifier has one method. Leave out the sweep.")
    if has_unlabelled:
        recipe = recipe.with_unlabelled()
    if has_unlabelled and not recipe.kind.learns_from_unlabelled:
        raise LiraError(f"{name} cannot learn from unlabelled images. Use {DEFAULT_METHOD}.")
    recipe.kind.require_unlabelled(has_unlabelled)
    if issubclass(recipe.kind, TowerAdapter) and recipe.kind.reads_pixels():
        raise LiraError(
            f"{name} changes the image tower. A saved classifier scores the frozen backbone's "
            "features, and finds unknown images by them, so it cannot hold this method. Run it "
            "with `lira train`, or use coop or an --encoder-adapter."
        )
    if constants and not recipe.constants:
        raise LiraError(
            f"--constants has none for {recipe.name}. Leave it out, or choose another --method."
        )
    if has_encoder_adapter and not recipe.build().needs_adapted:
        if not (adapted := recipe.on_adapted_features()) or "features" in recipe.overrides:
            raise LiraError(
                f"{name} would not use the encoder adapter. Leave it out, or use {DEFAULT_METHOD}."
            )
        return adapted
    return recipe


def fit_classifier(
    recipe: Recipe,
    data: TrainingData,
    target_accuracy: float = 0.95,
    certainty: float = 0.95,
    seed: int = 1,
    device: torch.device | str = "cpu",
) -> FitResult:
    classes = data.classes
    if len(classes) < 2 or len(set(classes)) < len(classes):
        raise LiraError("Classifying takes at least two classes, each with a name of its own.")
    validation = data.validation and independent_validation(data.validation, data.support)
    support = distinct_support(data.support) if data.support else _no_examples(data)
    recipe.require_features("adapted" in support.view_features)
    adapter, origin, encoder_adapter = recipe.build(), data.origin, data.encoder_adapter
    if not adapter.needs_adapted:
        origin, encoder_adapter = replace(origin, encoder_adapter=None), None
    sets = [name for name in support.view_features if name != "adapted" or adapter.needs_adapted]
    task = Task.build(
        _only(support.view_features, sets),
        support.labels,
        data.text,
        data.logit_scale,
        seed=seed,
        raw_prototypes=data.raw_prototypes,
        groups=_groups_in_order(support),
        unlabelled=data.unlabelled and _only(data.unlabelled, sets),
        raw=data.raw,
        device=device,
    )
    if not adapter.allows_empty_classes and not task.counts.all():
        empty = [label for label, count in zip(classes, task.counts, strict=True) if not count]
        raise LiraError(
            f"{recipe.name} needs an image of every class, and there is none of {listed(empty)}. "
            f"Add one, remove the class, or use {DEFAULT_METHOD}."
        )
    adapter.fit(task)
    if isinstance(adapter, TowerAdapter):  # Fail now, if it cannot score as its file will have to.
        adapter.attach(None)
        adapter(take(task.as_queries, slice(1)))
    novelty = Novelty() if len(support) else None
    held_out = novelty.fit(task) if novelty else torch.empty(0)
    read = sets if novelty else adapter.feature_sets
    model = Model(
        recipe.name,
        adapter,
        novelty,
        Acceptance.estimate(target_accuracy),
        classes,
        {name: task.support[name].shape[2] for name in read},
        origin,
        encoder_adapter,
        torch.device(device),
        Texture.of(support.features["original"] if novelty else data.text),
        class_counts=task.counts.tolist(),
        templates=data.templates,
        own_sentences=data.own_sentences,
    )
    if data.cheapest and task.unlabelled:  # First, so that the validation tests the stage too.
        model = with_stage(model, data.cheapest, PileLesson.of(task, data.unlabelled_groups))
    if validation:
        model.validated = _certify(model, validation, certainty)
    if validation and len(validation) >= min(len(support), _FEWEST_AS_REFERENCE):
        logits, labels = model.scores(validation.features)[0], torch.tensor(validation.labels)
        model.set_evidence = SetEvidence.of(logits, labels.long(), is_validation=True)
    if validation and (model.acceptance.certainty or len(validation) >= _FEWEST_AS_REFERENCE):
        unseen = validation.features
        model.reference = reference_of_unseen(model, unseen, "the validation images")
    else:
        model.reference = reference_of_support(model, task, held_out)
    return FitResult(model, recipe, task, support.paths)


def _no_examples(data: TrainingData) -> Items:
    like = data.unlabelled or {"original": data.text}
    features = {name: torch.empty(0, 1, values.shape[-1]) for name, values in like.items()}
    return Items([], np.empty(0, np.int64), view_features=features)


def _only(features: Features, sets: Sequence[str]) -> Features:
    if missing := [name for name in sets if name not in features]:
        raise LiraError(f"The unlabelled features lack {listed(missing)}. Use the same backbone.")
    return {name: features[name] for name in sets}


def _groups_in_order(support: Items) -> Tensor | None:
    """Numbered by their first rows, so that folds do not depend on how the images were listed."""
    _, first_rows, which = np.unique(support.groups, return_index=True, return_inverse=True)
    return torch.from_numpy(first_rows[which]) if len(first_rows) < len(support) else None


def _certify(model: Model, validation: Items, certainty: float) -> Scorecard:
    """Set the model's threshold from labelled images that it was not fitted on."""
    judged = list(model.judge(validation.features, validation.paths))
    labels = [model.classes[label] for label in validation.labels.tolist()]
    known = np.array([one.decision != "unknown" for one in judged])
    confidence = np.array([one.confidence for one in judged])
    correct = np.array([one.predicted == label for one, label in zip(judged, labels, strict=True)])
    target = model.acceptance.target
    model.acceptance = certify(confidence[known], correct[known], target, certainty)
    accepted = known & (confidence >= model.acceptance.threshold)
    outcomes = zip(labels, (one.predicted for one in judged), accepted.tolist(), strict=True)
    return Scorecard.of(model.classes, list(outcomes))
