"""From a sorted pile to a classifier that gives the same answers, and sorts new images alike."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lira_pl.adapters.lira_plus.pile.graph import Graph
from lira_pl.adapters.task import Features
from lira_pl.classifier.batches import reference_of_pile
from lira_pl.classifier.decisions.acceptance import Acceptance
from lira_pl.classifier.fitting import choose_recipe, fit_classifier
from lira_pl.classifier.memory import PileMemory
from lira_pl.classifier.model import Model
from lira_pl.classifier.training_data import TrainingData
from lira_pl.labelling.learning.learner import UNLABELLED, Assessment
from lira_pl.settings.classifier import DEFAULT_METHOD
from lira_pl.sources.items import Items

_MOST_SUPPORT = 2000  # Images. More would add time and little else.
_KNOWN, _UNKNOWN = -0.1, 0.5  # The highest novelty of an image in a class, and the lowest in none.
_AHEAD = 1.02  # The factor by which an image's class leads any other, at the least.
_LEAST_PROBABILITY = 1e-9  # Keeps a logarithm finite.


class Lesson:
    """The default method, fitted on the sorted images as though they were labelled.

    `data` has the classes and their text. `labels` are the person's answers, and `outcomes` say
    where each image is sorted, which is the number of classes for "none of these". Related images
    share a number in `groups`, or else each would vouch for the others and make new ones look odd.
    """

    def __init__(
        self,
        data: TrainingData,
        features: Features,
        assessment: Assessment,
        labels: Tensor,
        outcomes: Tensor,
        groups: np.ndarray | None = None,
    ):
        self.features, classes, labelled = features, len(data.classes), labels >= 0
        unknown = outcomes == classes
        chances = assessment.probabilities[:, :classes].clamp(min=_LEAST_PROBABILITY)
        # An answer is sure, and an audit's frozen guess stays ahead whatever the model now thinks.
        ahead = torch.where(labelled, 1 / _LEAST_PROBABILITY, _AHEAD * chances.amax(1))
        known = (~unknown).nonzero()[:, 0]
        chances[known, outcomes[known]] = ahead[known]
        self.logits = chances.log()

        # Answers and skips come first, and the others in an order that is random but repeatable.
        shuffled = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
        self.order = shuffled[(labels[shuffled] == UNLABELLED).argsort(stable=True)]
        rows = _evenly(self.order[~(unknown | assessment.set_aside)[self.order]], outcomes)
        views = {name: values[rows, None] for name, values in features.items()}
        names, related = (
            [*map(str, rows.tolist())],
            None if groups is None else groups[rows.numpy()],
        )
        support = Items(names, outcomes[rows].numpy(), related=related, view_features=views)
        recipe = choose_recipe({"name": DEFAULT_METHOD}, has_support=bool(len(rows)))
        self.model = fit_classifier(recipe, replace(data, support=support or None)).model
        logits, novelty = self.model.scores(features)
        self.own = logits, torch.zeros(len(labels)) if novelty is None else novelty
        # Only a person's "none of these" makes an image of the pile unknown.
        self.novelty = self.own[1].clamp(min=_UNKNOWN).where(unknown, self.own[1].clamp(max=_KNOWN))

    def classifier(self, acceptance: Acceptance) -> Model:
        if not self.model.novelty:  # No image is in a class, so there are only the names.
            return replace(self.model, acceptance=acceptance)
        memory, projection = PileMemory(), Graph.of(self.features).projection
        memory.fit(projection, self.features, self.own, (self.logits, self.novelty), self.order)
        model = replace(self.model, acceptance=acceptance, memory=memory)
        return replace(model, reference=reference_of_pile(model, self.features))


def _evenly(rows: Tensor, outcomes: Tensor) -> Tensor:
    """The first rows of each class, so that a small class keeps all of its own."""
    by_class = outcomes[rows].sort(stable=True)
    ranks = torch.arange(len(rows)) - torch.searchsorted(by_class.values, by_class.values)
    return rows[by_class.indices[ranks.argsort(stable=True)[:_MOST_SUPPORT]]]
