"""An earlier classifier's images, taught again beside a new pile so that they are not forgotten."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import final

import torch
from torch import Tensor

from lira_pl.adapters.algebra import class_means, unit
from lira_pl.adapters.lira.generative_head import GenerativeHead
from lira_pl.adapters.task import QUERIES_PER_BATCH, Features, in_batches, take
from lira_pl.classifier.decisions.novelty import Novelty
from lira_pl.classifier.examples import NO_CLASS, Examples
from lira_pl.classifier.model import Model, past_limit
from lira_pl.encoders.extractor import ADAPTED, ORIGINAL
from lira_pl.labelling.learning.opinion import Opinion
from lira_pl.matrices import dots

# For a file with no examples, so many are made up: the most and the fewest a class, and in all.
_MOST_IMAGINED, _FEWEST_IMAGINED, _IMAGINED_IN_ALL = 32, 4, 1000
# A squared distance, as a share of the examples' variance. The file's rounding is a fifth of it.
_SAME_IMAGE = 2.5e-4
# A class has changed once this share of its images is taken for another. Drift can take half.
_CHANGED = 0.6


def opinion_of(model: Model, features: Features) -> Opinion:
    """With its classes as they were. Its novelty would call a whole batch of a new look unknown."""
    is_unknown = torch.zeros(len(features[ORIGINAL]), dtype=torch.bool)
    if model.memory and model.examples and (model.examples["labels"] == NO_CLASS).any():
        old, project = Examples.unpacked(model.examples), model.memory.projection
        points = project(old.features)
        nearest = [dots(project(some), points).argmax(1) for some in in_batches(features)]
        is_unknown = old.labels[torch.cat(nearest)] == NO_CLASS
    return Opinion(_logits(model, features), is_unknown, torch.arange(len(model.classes)))


def _logits(model: Model, features: Features) -> Tensor:
    """Without its memory, whose floor hides the order of the classes in images of another kind."""
    return replace(model, novelty=None, memory=None, stage=None).scores(features)[0].float()


@final
@dataclass(frozen=True)
class Rehearsal:
    model: Model
    opinion: Opinion  # Of the new pile.

    def examples(self, pile: Examples, fit: Callable[[Examples], Model]) -> Examples | None:
        """With today's classes. Where they disagree with the sorted `pile`, the pile is right."""
        if not self.model.novelty or not (pile.labels != NO_CLASS).any():
            return None
        stored = self.model.examples
        old = Examples.unpacked(stored) if stored else self._imagined(pile)
        labels = self.opinion.successors[old.labels].masked_fill(old.labels == NO_CLASS, NO_CLASS)
        is_deleted = (labels == NO_CLASS) & (old.labels != NO_CLASS)
        kept = ~is_deleted & ~_is_among(old, pile)
        old = old._replace(labels=labels, ages=old.ages + 1).take(kept.nonzero()[:, 0])
        return self._mended(old, pile, fit) if len(old.labels) else None

    def _mended(self, old: Examples, pile: Examples, fit: Callable[[Examples], Model]) -> Examples:
        """Relabel the old examples that a classifier of the pile puts in a new or a changed class.

        A class has changed if the earlier classifier takes most of its images for another, and
        today's takes most of another's examples for it. Drift alone does not do both. A class that
        the pile lacks keeps its examples.
        """
        classes, labels = int(pile.labels.max()) + 1, pile.labels
        knows, present = self.opinion.knows(classes), labels[labels != NO_CLASS].unique()
        is_wrong = self.opinion.successors[self.opinion.logits.argmax(1)] != labels
        is_wrong &= _judged(self.model, pile.features)[1]
        taking = [
            c for c in present if not knows[c] or is_wrong[labels == c].float().mean() > _CHANGED
        ]
        if not taking:
            return old
        guesses, moves = _judged(fit(pile), old.features)
        moves &= torch.isin(guesses, torch.stack(taking))
        moves &= torch.isin(old.labels, present) | (old.labels == NO_CLASS)
        for label, guess in torch.stack([old.labels, guesses], 1)[moves].unique(dim=0):
            is_claimed = moves & (old.labels == label) & (guesses == guess)
            if knows[guess] and is_claimed.sum() <= _CHANGED * (old.labels == label).sum():
                moves &= ~is_claimed
        return old._replace(labels=guesses.where(moves, old.labels))

    def _imagined(self, pile: Examples) -> Examples:
        """For a file with no examples: its class means, plus the pile's spread around its own.

        This is feature translation (FeTrIL; Petit et al., 2023).
        """
        seen, means = _class_centres(self.model)
        each = min(max(_IMAGINED_IN_ALL // len(seen), _FEWEST_IMAGINED), _MOST_IMAGINED)
        known = (pile.labels != NO_CLASS).nonzero()[:, 0]
        drawn = torch.randperm(len(known), generator=torch.Generator().manual_seed(0))
        rows = known[drawn[: each * len(seen)]]
        turns = torch.arange(each * len(seen)) % len(rows)
        labels, owners = seen.repeat(each), pile.labels[rows]
        features = {}
        for name, values in take(pile.features, rows).items():
            points = unit(values)
            spread = points - class_means(points, owners, int(owners.max()) + 1)[owners]
            spread = spread[turns].unflatten(0, (each, -1))
            centres = means[name][seen] if name in means else points.mean(0)
            imagined = unit((centres + spread - spread.mean(0)).flatten(0, 1))
            features[name] = imagined * values.norm(dim=1).mean()
        chances = torch.cat([*self.model.probabilities(features)]).float()
        confidence = chances.gather(1, labels[:, None])[:, 0]
        numbers = torch.arange(len(labels))
        return Examples(features, labels, confidence, numbers, torch.zeros_like(numbers))


def _judged(model: Model, features: Features) -> tuple[Tensor, Tensor]:
    """Each image's class, and whether it is familiar."""
    logits, novelty = model.scores(features)
    excess = past_limit(novelty, model.novelty)
    assert excess is not None  # Only a classifier of names alone has no novelty.
    return logits.argmax(1), excess <= 0


def _class_centres(model: Model) -> tuple[Tensor, Features]:
    """The classes that had images, and by set the mean of each class's unit features."""
    novelty, classes = model.novelty, len(model.classes)
    if isinstance(novelty, Novelty):
        signs, seen = novelty.signs, novelty.absent == 0
        joined = signs.means / signs.scale + signs.centre
        widths = [model.widths[name] for name in signs.sets]
        means = dict(zip(signs.sets, joined.split(widths, 1), strict=True))
    elif isinstance(head := getattr(novelty, "head0", None), GenerativeHead):  # Version 1.
        means = {ORIGINAL: (head.location[:-1] * head.deviation + head.mean).float()}
        seen = torch.ones(classes, dtype=torch.bool)
    else:  # With too few images for a head, version 1 kept them all.
        assert novelty
        labels = _logits(model, dict.fromkeys(model.widths, novelty.keys)).argmax(1)
        means = {ORIGINAL: class_means(novelty.keys, labels, classes)}
        seen = labels.bincount(minlength=classes) > 0
    return seen.nonzero()[:, 0], {ADAPTED: means[ORIGINAL]} | means


def _is_among(old: Examples, pile: Examples) -> Tensor:
    variance, centre = torch.var_mean(old.features[ORIGINAL], 0, correction=0)
    points, batches = (
        old.features[ORIGINAL] - centre,
        pile.features[ORIGINAL].split(QUERIES_PER_BATCH),
    )
    nearest = torch.stack([torch.cdist(points, one - centre).amin(1) for one in batches]).amin(0)
    return nearest.square() <= _SAME_IMAGE * variance.sum()
