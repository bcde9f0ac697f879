"""From a sorted pile to a classifier that gives the same answers, and sorts new images alike."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from lira_pl.adapters.lira_plus.pile.graph import Graph
from lira_pl.adapters.task import Features
from lira_pl.classifier.batches import reference_of_pile
from lira_pl.classifier.decisions.acceptance import Acceptance
from lira_pl.classifier.examples import NO_CLASS, Examples
from lira_pl.classifier.fitting import choose_recipe, fit_classifier
from lira_pl.classifier.memory import PileMemory
from lira_pl.classifier.model import Model
from lira_pl.classifier.staging import PileLesson, with_exceptions, with_stage
from lira_pl.classifier.training_data import TrainingData
from lira_pl.labelling.learning.learner import UNLABELLED, Assessment
from lira_pl.labelling.rehearsal import Rehearsal
from lira_pl.settings.classifier import DEFAULT_METHOD
from lira_pl.sources.items import Items

_MOST_SUPPORT = 2000  # Images. More would add time and little else.
_MOST_KEPT, _KEPT_OF_A_CLASS = 1000, 4  # The file keeps max(1000, 4·C) examples.
_KNOWN, _UNKNOWN = -0.1, 0.5  # The highest novelty of an image in a class, and the lowest in none.
_AHEAD = 1.02  # The factor by which an image's class leads any other, at the least.
_LEAST_PROBABILITY = 1e-9  # Keeps a logarithm finite.


class Lesson:
    """The default method, fitted on the sorted images as though they were labelled.

    `data` has the classes and their text. `labels` are the person's answers, and `outcomes` say
    where each image is sorted, which is the number of classes for "none of these". Related images
    share a number in `groups`, or else each would vouch for the others and make new ones look odd.
    A `rehearsal` adds an earlier classifier's examples, as rows after the pile's.
    """

    def __init__(
        self,
        data: TrainingData,
        features: Features,
        assessment: Assessment,
        labels: Tensor,
        outcomes: Tensor,
        groups: np.ndarray | None = None,
        rehearsal: Rehearsal | None = None,
    ):
        self.features, classes, rows = features, len(data.classes), torch.arange(len(labels))
        chances = assessment.probabilities[:, :classes]
        confidence = assessment.probabilities.gather(1, outcomes[:, None])[:, 0]
        taught = Examples(
            features,
            outcomes.masked_fill(outcomes == classes, NO_CLASS),
            confidence.masked_fill(labels >= 0, 1),
            rows if groups is None else torch.from_numpy(groups),
            torch.zeros_like(rows),
        )
        # Answers and skips come first, and the others in an order that is random but repeatable.
        shuffled = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
        self.order = shuffled[(labels[shuffled] == UNLABELLED).argsort(stable=True)]
        self.usable, is_sure = self.order[~assessment.set_aside[self.order]], labels >= 0
        fit = partial(_fitted, data, order=self.usable)
        if old := rehearsal and rehearsal.examples(taught, fit):
            more, answered = len(labels) + torch.arange(len(old.labels)), labels != UNLABELLED
            first, last = self.order.tensor_split([int(answered.sum())])
            self.order, self.usable = torch.cat([first, more, last]), torch.cat([self.usable, more])
            taught, is_sure = taught.joined(old), torch.cat([is_sure, old.confidence == 1])
            chances = torch.cat([chances, _chances(old, classes)])
        self.taught, self.model = taught, _fitted(data, taught, self.usable)

        unknown, chances = taught.labels == NO_CLASS, chances.clamp(min=_LEAST_PROBABILITY)
        self.unseen, self.cheapest = chances.log(), data.cheapest
        # An answer is sure, and an audit's frozen guess stays ahead whatever the model now thinks.
        ahead = torch.where(is_sure, 1 / _LEAST_PROBABILITY, _AHEAD * chances.amax(1))
        known = (~unknown).nonzero()[:, 0]
        chances[known, taught.labels[known]] = ahead[known]
        self.logits = chances.log()
        logits, novelty = self.model.scores(taught.features)
        self.own = logits, torch.zeros(len(logits)) if novelty is None else novelty
        # Only a person's "none of these" makes an image of the pile unknown.
        self.novelty = self.own[1].clamp(min=_UNKNOWN).where(unknown, self.own[1].clamp(max=_KNOWN))
        # The novelty from which a further image of the pile is nearer to those than to the others.
        self.like_the_unknown = (_KNOWN + _UNKNOWN) / 2 if unknown.any() else torch.inf

    def classifier(self, acceptance: Acceptance) -> Model:
        if not self.model.novelty:  # No image is in a class, so there are only the names.
            return replace(self.model, acceptance=acceptance)
        memory, images = PileMemory(), self.taught.features
        wanted = self.logits, self.novelty
        memory.fit(Graph.of(images).projection, images, self.own, wanted, self.order)
        most = max(_MOST_KEPT, _KEPT_OF_A_CLASS * len(self.model.classes))
        examples = self.taught.take(_evenly(self.taught, self.usable, most)).packed()
        model = replace(self.model, acceptance=acceptance, memory=memory, examples=examples)
        pile = PileLesson(images, self.order, self.taught.groups, self.unseen)
        model = with_exceptions(with_stage(model, self.cheapest, pile), self.features)
        return replace(model, reference=reference_of_pile(model, self.features))


def _fitted(data: TrainingData, images: Examples, order: Tensor) -> Model:
    rows = _evenly(images, order[images.labels[order] != NO_CLASS], _MOST_SUPPORT)
    support = Items(
        [*map(str, rows.tolist())],
        images.labels[rows].numpy(),
        related=images.groups[rows].numpy(),
        view_features={name: values[rows, None] for name, values in images.features.items()},
    )
    recipe = choose_recipe(
        {"name": DEFAULT_METHOD},
        has_support=bool(support),
        has_encoder_adapter=bool(data.encoder_adapter),
    )
    return fit_classifier(recipe, replace(data, support=support or None)).model


def _chances(old: Examples, classes: int) -> Tensor:
    """The other classes share what the label leaves."""
    is_own, confidence = old.labels[:, None] == torch.arange(classes), old.confidence[:, None]
    return confidence.where(is_own, (1 - confidence) / max(classes - 1, 1))


def _evenly(images: Examples, rows: Tensor, most: int) -> Tensor:
    """The first rows of each class from each labelling, so that a small one keeps all its own."""
    kinds = images.ages * (images.labels.max() + 2) + images.labels
    by_kind = kinds[rows].sort(stable=True)
    ranks = torch.arange(len(rows)) - torch.searchsorted(by_kind.values, by_kind.values)
    return rows[by_kind.indices[ranks.argsort(stable=True)[:most]]]
