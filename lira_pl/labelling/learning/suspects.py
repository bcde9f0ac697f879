"""Which answers look wrong, and how many wrong ones may remain.

An answer that only agreed with the guess may have been given without a look. If that happens to a
share ρ of the cards, the odds that such an answer is wrong are ρ times the model's odds against it.
The likeliest are asked again, and those that the person then overturns show what ρ is.

The hits of a search are answered in bulk, and wrong ones among them support one another, so the
model cannot judge them. Some are asked again, and the share that is overturned stands for the rest.

An answer is also outdated if its image belongs to a class that was added later.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from lira_pl.adapters.algebra import class_means, unit
from lira_pl.labelling.learning.leads import margin

# Any label looks wrong if, without it, the model gives it such odds against its guess, or scores
# the guess higher by such a margin. The second serves a pile whose confidence is still untested.
_SUSPECT_ODDS, _SUSPECT_MARGIN = 0.02, 0.9
_MOST_AGAINST = 5.0  # The tempered odds against an answer go no higher.
_WORTH_ASKING = 0.25  # The chance of being wrong at which an agreement is asked again.
_CHECKED_EVERY = 15  # Even of a person who seems careful, one in so many is, if it looks doubtful.
# One answer to a hit in so many is asked again, and all are while this share has been overturned.
_HITS_CHECKED_EVERY, _TOO_MANY_WRONG_HITS = 8, 0.05


class Agreements(NamedTuple):
    """The answers that at first agreed with the guess which was offered."""

    unchecked: list[int]  # Rows.
    upheld: list[int]  # The rows whose answer was given a second time.
    overturned: int

    @classmethod
    def of(cls, answers: Iterable[tuple[int, bool, bool]]) -> "Agreements":
        """Each is a row, whether its answer has changed, and whether it has been given twice."""
        given = list(answers)
        return cls(
            [row for row, changed, twice in given if not changed and not twice],
            [row for row, changed, twice in given if not changed and twice],
            sum(changed for _, changed, _ in given),
        )


class Suspects(NamedTuple):
    rows: Tensor  # Of the labels that look wrong, the worst first.
    unseen: float  # ρ
    unnoticed: float  # The expected number of answers that are wrong.

    @classmethod
    def of(
        cls, scores: Tensor, probabilities: Tensor, labels: Tensor, rows: Tensor, agreed: Agreements
    ) -> "Suspects":
        """`rows` are the labelled images, whose scores and probabilities are held out."""
        own = probabilities.gather(1, labels.clamp(min=0)[:, None])[:, 0]
        # Long odds against a label are mostly the model's own mistakes, so they count by their log.
        against = (2 * (1 - own) / own).asinh().clamp(max=_MOST_AGAINST)
        # Mantel and Haenszel's estimator, as though one most doubtful agreement had been upheld.
        unseen = agreed.overturned / (float(against[agreed.upheld].sum()) + _MOST_AGAINST)
        unchecked = torch.zeros(len(labels))
        unchecked[agreed.unchecked] = against[agreed.unchecked]
        wrong = unseen * unchecked / (1 + unseen * unchecked)
        checked = agreed.overturned + len(agreed.upheld)
        probes = unchecked.topk(
            max((checked + len(agreed.unchecked)) // _CHECKED_EVERY - checked, 0)
        )

        odds = own / probabilities.amax(1)
        looks_wrong = (odds < _SUSPECT_ODDS) | (wrong > _WORTH_ASKING)
        looks_wrong[rows] |= margin(scores[rows], labels[rows]) < -_SUSPECT_MARGIN
        looks_wrong[probes.indices] |= (probes.values > 0) & (odds[probes.indices] < 1)
        # An outcome's only label is no suspect: without it, the model cannot know the outcome.
        found = rows[looks_wrong[rows] & (labels[rows].bincount()[labels[rows]] > 1)]
        # A second look is missed as often as a first, so some that were upheld are wrong too.
        unnoticed = float(wrong.sum()) + min(unseen, 1) * agreed.overturned
        return cls(found[odds[found].argsort()], min(unseen, 1), unnoticed)

    def with_found(self, probabilities: Tensor, labels: Tensor, found: Agreements) -> "Suspects":
        """The least likely and the random take turns. The former can only raise the share."""
        if not found.unchecked:
            return self
        rows, checked = torch.tensor(found.unchecked), found.overturned + len(found.upheld)
        share = found.overturned / (checked + 1)
        due = (checked + len(rows)) // _HITS_CHECKED_EVERY - checked
        least_likely = rows[probabilities[rows, labels[rows]].argsort(stable=True)]
        shuffled = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(checked))]
        order = [*dict.fromkeys(torch.stack([least_likely, shuffled], 1).flatten().tolist())]
        asked = rows.new_tensor(order if share >= _TOO_MANY_WRONG_HITS else order[: max(due, 0)])
        return self._replace(
            rows=torch.cat([self.rows, asked[~torch.isin(asked, self.rows)]]),
            unnoticed=self.unnoticed + share * len(rows),
        )

    def with_outdated(
        self, points: Tensor, labels: Tensor, predating: Mapping[int, list[int]]
    ) -> "Suspects":
        """Add the earlier answers that are nearer to a new class's mean than to their own's.

        Held-out scores miss them, since the earlier answers of a split class support one another.
        """
        rows = (labels >= 0).nonzero()[:, 0]
        if not (predating and len(rows)):
            return self
        labelled = points[rows]
        means = unit(class_means(labelled, labels[rows], int(labels.max()) + 1))
        own = (labelled * means[labels[rows]]).sum(1)
        is_outdated = torch.zeros(len(rows), dtype=torch.bool)
        for outcome in predating.keys() & set(labels[rows].tolist()):
            is_nearer = labelled @ means[outcome] > own
            is_earlier = torch.isin(rows, rows.new_tensor(predating[outcome]))
            is_outdated |= is_earlier & is_nearer & (labels[rows] != outcome)
        more = rows[is_outdated & ~torch.isin(rows, self.rows)]
        return self._replace(
            rows=torch.cat([self.rows, more]), unnoticed=self.unnoticed + len(more)
        )
