"""Simulated labelling: piles of known images, and a person who answers from the true labels."""

from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

from lira_pl.adapters.algebra import unit
from lira_pl.adapters.task import take
from lira_pl.images.related.groupings import numbered
from lira_pl.images.related.pictures import group_pictures
from lira_pl.labelling.learning.estimate import Estimate, Trials
from lira_pl.labelling.learning.learner import UNLABELLED, Assessment, Learner
from lira_pl.sources.opening import SourceReader

ROUND = 10
SKEW, FOREIGN_SHARE, SLIPS = 20, 0.05, 0.05
# A domain is not foreign to another that shows the same kind of thing.
RELATED = ({"eurosat", "rsscn7"}, {"corn_leaf", "tomato_leaf"})


@dataclass(frozen=True)
class KnownPile:
    name: str
    features: dict[str, torch.Tensor]
    truth: torch.Tensor  # The number of classes stands for a foreign image.
    groups: torch.Tensor
    text: torch.Tensor  # Unit vectors, times the logit scale.

    @classmethod
    def open(cls, data, reader: SourceReader):
        """All the splits of a bank or an image folder, together."""
        source = reader.open(data, ("train", "val", "test"))
        parts = {split: source.read_all(split) for split in source.labels}
        sets = [
            {k: v[:, 0] if v.ndim == 3 else v for k, v in one.items()} for one, _ in parts.values()
        ]
        truth = np.concatenate([source.labels[split][rows] for split, (_, rows) in parts.items()])
        pictures = [
            source.picture(split, row) for split, (_, rows) in parts.items() for row in rows
        ]
        if all(pictures):
            groups = group_pictures(pictures, reader.cache, cut_films=True)
        elif source.copies.keys() == parts.keys():
            groups = numbered(np.concatenate([source.copies[split] for split in parts]))
        else:
            groups = np.arange(len(truth))
        return cls(
            source.name.split("-")[0],
            {name: torch.cat([one[name] for one in sets]).float() for name in sets[0]},
            torch.from_numpy(truth),
            torch.from_numpy(groups),
            source.logit_scale * unit(unit(source.text.float()).mean(1)),
        )

    @property
    def text_logits(self):
        return unit(self.features["original"]) @ self.text.T

    def take(self, rows):
        taken = take(self.features, rows), self.truth[rows], self.groups[rows]
        return KnownPile(self.name, *taken, self.text)

    def skewed(self, generator):
        """The classes' shares fall evenly on a log scale, from 20 to 1, in a random order."""
        order = torch.randperm(len(self.text), generator=generator)
        kept = []
        for label, share in zip(order, SKEW ** -torch.linspace(0, 1, len(order)), strict=True):
            rows = (self.truth == label).nonzero()[:, 0]
            kept.append(
                rows[
                    torch.randperm(len(rows), generator=generator)[
                        : round(float(share) * len(rows))
                    ]
                ]
            )
        return self.take(torch.cat(kept))

    def of_two_classes(self, generator):
        classes = torch.randperm(len(self.text), generator=generator)[:2].sort().values
        pile = self.take(torch.isin(self.truth, classes).nonzero()[:, 0])
        return replace(pile, truth=torch.searchsorted(classes, pile.truth), text=self.text[classes])

    def with_foreign(self, piles, generator):
        """Each foreign image comes from one of the other piles, chosen at random."""
        related = next((names for names in RELATED if self.name in names), {self.name})
        others = [pile for pile in piles if pile.name not in related]
        number = round(len(self.truth) * FOREIGN_SHARE / (1 - FOREIGN_SHARE))
        counts = torch.randint(len(others), (number,), generator=generator).bincount()
        added = [
            pile.take(torch.randperm(len(pile.truth), generator=generator)[:some]).features
            for pile, some in zip(others, counts, strict=False)
        ]
        return replace(
            self,
            features={
                k: torch.cat([v, *(one[k] for one in added)]) for k, v in self.features.items()
            },
            truth=torch.cat([self.truth, torch.full((number,), len(self.text))]),
            groups=torch.cat([self.groups, -1 - torch.arange(number)]),
        )


class Round(NamedTuple):
    answers: int  # Given so far, those for images that were offered again included.
    accuracy: float  # The truth about the whole pile. A wrong answer counts as wrong.
    estimate: Estimate | None = None
    done: bool = False
    assessment: Assessment | None = None


def label(pile, learner: Learner, target, generator, order="suggested", slips=0.0):
    """Yield the state before each round, as the `Labeller`'s loop goes."""
    truth, text_logits = pile.truth, pile.text_logits
    labels, trials, confirmed, answers = torch.full_like(truth, UNLABELLED), {}, set(), 0
    while True:
        tested = [(lead, guess == labels[row], n) for row, guess, lead, n in trials.values()]
        seen = learner.assess(text_logits, labels.clone(), Trials.of(tested))
        doubted = [row for row in seen.suspects.tolist() if row not in confirmed]
        accuracy = float(
            (labels.where(labels != UNLABELLED, seen.guesses) == truth).double().mean()
        )
        yield Round(answers, accuracy, seen.estimate, seen.reaches(target) and not doubted, seen)

        doubted = doubted[: ROUND // 2]
        if order == "suggested":
            fresh = learner.suggest(seen, ROUND - len(doubted), target)
        else:
            sureness = (
                seen.leads
                if order == "least confident"
                else torch.rand(len(truth), generator=generator)
            )
            fresh = _first_unlabelled(sureness, labels, ROUND - len(doubted))
        for row in fresh:
            trials[int(pile.groups[row])] = (
                row,
                int(seen.guesses[row]),
                float(seen.leads[row]),
                seen.taught,
            )
        for row in doubted + fresh:
            answer = truth[row]
            if torch.rand(1, generator=generator) < slips:
                answer = (answer + torch.randint(1, len(pile.text), (), generator=generator)) % len(
                    pile.text
                )
            if answer == labels[row]:
                confirmed.add(row)
            labels[row], answers = answer, answers + 1


def label_by_logistic_regression(pile, learner: Learner, generator):
    """On the learner's components, the least confident first. It has no rule for stopping."""
    inputs, truth = learner.geometry.components.numpy(), pile.truth
    labels, guesses = torch.full_like(truth, UNLABELLED), pile.text_logits.argmax(1)
    sureness = torch.rand(len(truth), generator=generator)
    for answers in count(0, ROUND):
        labelled = labels != UNLABELLED
        if len(labels[labelled].unique()) > 1:
            model = LogisticRegression(C=100).fit(inputs[labelled], labels[labelled])
            sureness, best = torch.from_numpy(model.predict_proba(inputs)).max(1)
            guesses = torch.from_numpy(model.classes_)[best]
        yield Round(answers, float((labelled | (guesses == truth)).double().mean()))
        rows = _first_unlabelled(sureness, labels, ROUND)
        labels[rows] = truth[rows]


def _first_unlabelled(keys, labels, number):
    rows = (labels == UNLABELLED).nonzero()[:, 0]
    return rows[keys[rows].argsort()[:number]].tolist()
