"""Simulated labelling: piles of known images, and a person who answers from the true labels."""

from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_predict

from lira_pl.adapters.algebra import unit
from lira_pl.adapters.task import take
from lira_pl.images.related.groupings import numbered
from lira_pl.images.related.pictures import group_pictures
from lira_pl.labelling.learning.estimate import Trials
from lira_pl.labelling.learning.learner import SKIPPED, UNLABELLED, Assessment, Learner
from lira_pl.labelling.learning.suspects import Agreements
from lira_pl.sources.bank_file import is_bank
from lira_pl.sources.opening import SourceReader

ROUND = 10
SKEW, FOREIGN_SHARE, RARE_SHARE = 20, 0.05, 0.015
HARDNESS_WIDTH = 64  # Principal components.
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
        if is_bank(Path(data)):
            source = reader.open(data, ("train", "val", "test"))
            parts, text, scale = [*source.splits.values()], source.text, source.logit_scale
            apart = [one.groups * len(parts) + at for at, one in enumerate(parts)]
            groups = numbered(np.concatenate(apart))
        else:
            parts = [items := reader.read_images(data).encoded(reader.extractor)[0]]
            text = reader.extractor.text(reader.class_sentences(items.class_names))
            scale = reader.extractor.logit_scale
            groups = group_pictures(items.pictures, reader.cache, cut_films=True)
        sets = [one.features for one in parts]
        return cls(
            Path(data).stem.split("-")[0],
            {name: torch.cat([one[name] for one in sets]).float() for name in sets[0]},
            torch.from_numpy(np.concatenate([one.labels for one in parts])),
            torch.from_numpy(groups),
            scale * unit(unit(text.float()).mean(1)),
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

    def with_a_rare_class(self, label, generator, share=RARE_SHARE):
        rows, others = (
            (self.truth == label).nonzero()[:, 0],
            (self.truth != label).nonzero()[:, 0],
        )
        number = round(len(others) * share / (1 - share))
        kept = rows[torch.randperm(len(rows), generator=generator)[:number]]
        return self.take(torch.cat([others, kept]))

    def without_the_name_of(self, label):
        named = torch.arange(len(self.text)) != label
        truth = (self.truth - (self.truth > label).long()).where(self.truth != label, named.sum())
        return replace(self, truth=truth, text=self.text[named])

    def hardest(self, share):
        """Marks the images whose class is least likely to a model that has seen all the others."""
        inputs = torch.cat([unit(values) for values in self.features.values()], 1)
        inputs = PCA(min(HARDNESS_WIDTH, *inputs.shape), random_state=0).fit_transform(inputs)
        chances = cross_val_predict(
            LogisticRegression(C=10, max_iter=1000),
            *(inputs, self.truth.numpy()),
            cv=KFold(shuffle=True, random_state=0),
            method="predict_proba",
        )
        own = torch.from_numpy(chances).gather(1, self.truth[:, None])[:, 0]
        return own <= own.quantile(share)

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


@dataclass(frozen=True)
class Person:
    slips: float = 0.0  # The share of the answers that name another class at random.
    unseen: float = 0.0  # The share of the cards that are confirmed without a look.
    skipped: torch.Tensor | None = None  # Marks the images that are always skipped.

    def answer(self, pile, row, shown, generator):
        classes, (slip, glance) = len(pile.text), torch.rand(2, generator=generator)
        if glance < self.unseen:
            return shown
        if self.skipped is not None and self.skipped[row]:
            return SKIPPED
        if slip < self.slips:
            return (pile.truth[row] + torch.randint(1, classes, (), generator=generator)) % classes
        return pile.truth[row]


class Round(NamedTuple):
    answers: int  # Given so far, those for images that were offered again included.
    outcomes: torch.Tensor  # How the pile is sorted now. A wrong answer is a wrong outcome.
    done: bool = False
    assessment: Assessment | None = None


def label(
    pile, learner: Learner, person: Person, target, generator, order="suggested", opinion=None
):
    """Yield the state before each round, as the `Labeller`'s loop goes."""
    text_logits, labels = pile.text_logits, torch.full_like(pile.truth, UNLABELLED)
    forecasts, first, confirmed, answers = {}, {}, set(), 0
    while True:
        trials = Trials.of(
            [
                (lead, guess == labels[row], taught, pile.groups[row])
                for row, (guess, lead, taught) in forecasts.items()
            ]
        )
        agreements = Agreements.of(
            (row, int(labels[row]) != guess, row in confirmed)
            for row, (guess, _, _) in forecasts.items()
            if first[row] == guess
        )
        seen = learner.assess(text_logits, labels.clone(), trials, agreements, opinion=opinion)
        doubted = [row for row in seen.suspects.tolist() if row not in confirmed]
        shown = labels.where(labels >= 0, seen.guesses)
        yield Round(answers, shown, seen.is_settled(target) and not doubted, seen)

        only_doubts = doubted and seen.is_settled(target)
        doubted = doubted[: ROUND if only_doubts else ROUND // 2]
        if only_doubts:
            fresh = []
        elif order == "suggested":
            fresh = learner.suggest(seen, ROUND - len(doubted), target)
        else:
            chance = torch.rand(len(labels), generator=generator)
            sureness = seen.leads if order == "least confident" else chance
            sureness = sureness.index_fill(0, torch.tensor(seen.unvisited[:1]).long(), -torch.inf)
            fresh = _first_unlabelled(sureness, labels, ROUND - len(doubted))
        for row in fresh:
            forecasts[row] = int(seen.guesses[row]), float(seen.leads[row]), seen.taught
        for row in doubted + fresh:
            answer = person.answer(pile, row, shown[row], generator)
            first.setdefault(row, int(answer))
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
        yield Round(answers, labels.where(labelled, guesses))
        rows = _first_unlabelled(sureness, labels, ROUND)
        labels[rows] = truth[rows]


def _first_unlabelled(keys, labels, number):
    rows = (labels == UNLABELLED).nonzero()[:, 0]
    return rows[keys[rows].argsort()[:number]].tolist()
