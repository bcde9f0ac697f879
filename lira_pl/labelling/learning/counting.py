"""How many images of each part of the pile, such as a site, belong to each outcome.

A count is the number of images that are sorted there. The truth is lower by those that do not
belong, and higher by those that are missing. Errors often run one way, so neither is trusted to
cancel the other: the interval goes down by the most of the first, and up by the most of the second.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from scipy.special import betaincinv, gammaincinv
from torch import Tensor

from lira_pl.labelling.learning.estimate import Calibration
from lira_pl.labelling.learning.learner import UNLABELLED, Assessment

_TAIL = 0.025  # On each side of a 95% interval.

# These were chosen on the design piles of docs/measurements.md. A number of errors with the mean μ
# is taken to be gamma distributed, with the variance dispersion · μ + (misjudged · μ)².
_DISPERSION, _MISJUDGED = 1.25, 0.3
# Past this share of wrong guesses whole clusters go wrong, and the dispersion grows as its square.
_SETTLED = 0.04
_UNSUSPECTED = 0.003  # The chance of an error that no doubt points to.
_HIDDEN = 0.015  # The share of the guesses that may be of a class which is still searched for.
_MOST_CARELESS = 3.0  # The factor by which unseen and wrong answers may multiply the errors.
_WRONG_HITS = 0.05  # The share of the labels given in bulk that may be wrong unnoticed.
_PULL_POWER = 4  # A class has to be labelled far more fully than the others before that matters.
_PRIOR_ERRORS = 2  # An audit's errors count against so many that the model is taken to foresee.
_TEMPERING = 0.8  # Of a classifier's log odds. It learned the guesses as though all were right.
_TINY = 1e-9


class Intervals(NamedTuple):
    """Whole numbers, each parts × outcomes."""

    counts: Tensor
    low: Tensor
    high: Tensor


class SortedRows(NamedTuple):
    """A row for each image. One that is neither answered nor vouched for may be anything."""

    outcomes: Tensor  # Where it is sorted.
    errors: Tensor  # images × outcomes: the chance that it belongs there instead.
    answered: Tensor
    vouched: Tensor  # Marks the guesses that a tested model speaks for.
    clumps: Tensor  # How many images it stands or falls with.
    searched: Tensor  # Marks the outcomes whose missing images are still being looked for.

    @classmethod
    def of(
        cls, seen: Assessment, answered: Tensor, outcomes: Tensor, beyond: int = 0
    ) -> "SortedRows":
        """The tensors have a row for each image of the pile, or of a sample with more `beyond`.

        A label that is not marked as `answered` was given in bulk. Such labels count as guesses,
        but only once those that test them have been answered a second time.
        """
        pile, classes = slice(len(outcomes)), seen.probabilities.shape[1] - 1
        # Nothing is in "none of these" until a person has said so.
        kinds = classes + int((outcomes == classes).any() or (seen.labels == classes).any())
        taught = seen.labels[pile] >= 0
        in_bulk = taught & ~answered
        untested = in_bulk & torch.isin(in_bulk.nonzero()[:, 0], seen.suspects).any()
        vouched = ~(answered | seen.set_aside[pile] | untested) & (not seen.trials_needed)
        errors = seen.probabilities[pile, :kinds].scatter(1, outcomes[:, None], 0)
        errors *= _carelessness(seen, len(outcomes), beyond)
        errors *= _surprise(seen, answered, outcomes, kinds)
        least = _pull(taught, outcomes)[outcomes].where(~taught, _WRONG_HITS)
        errors = _shared_among_others(errors.sum(1).maximum(least).clamp(max=1), errors, outcomes)
        searched = torch.isin(torch.arange(kinds), torch.tensor(seen.search.classes))
        return cls(outcomes, errors, answered, vouched, seen.clumps[pile], searched)

    def with_further(self, probabilities: Tensor, calibration: Calibration) -> "SortedRows":
        """Add images of which these rows are a random sample, as the taught classifier sees them.

        `probabilities` has a column for each outcome.
        """
        kinds, probabilities = len(self.searched), probabilities.float()
        confidence, outcomes = probabilities.max(1)
        confidence = calibration.confidence(_TEMPERING * confidence.logit(1e-6))
        # They are like the skipped images as often as the sample is.
        sizes, aside = (
            self.outcomes[rows].bincount(minlength=kinds) for rows in (slice(None), self.unknowable)
        )
        doubts = 1 - confidence * (1 - aside / sizes.clamp(min=1))[outcomes]
        errors = _shared_among_others(doubts, probabilities, outcomes)
        ones = torch.ones_like(outcomes)
        more = outcomes, errors, ones == 0, ones.bool() & self.vouched.any(), ones
        fields = [*map(torch.cat, zip(self[:-1], more, strict=True)), self.searched]
        return SortedRows(*fields)

    @property
    def unknowable(self) -> Tensor:
        return ~(self.answered | self.vouched)


def estimated_counts(rows: SortedRows, parts: Tensor, unsampled: Tensor) -> Intervals:
    """With 95% intervals. `parts` has the number of each row's part.

    `unsampled` has an entry for each part: how many further images it has, with no row. The rows
    must be a uniform random sample of all the images.
    """
    table = _Table(rows, parts, len(unsampled))
    counts, aside = table.sorted_there(), table.sorted_there(rows.unknowable)
    fewer, more = _most_errors(rows, table, counts)
    known = counts - aside
    low, high = known - fewer, known + more + aside.sum(1, keepdim=True)
    if not unsampled.any():
        return Intervals(counts.long(), low.long(), high.long())

    # The model's error grows with the part, and is independent of the sample's, so their squares
    # add up. What is unknowable is no random error, and moves the point that each end starts from.
    sizes, further = counts.sum(1, keepdim=True), unsampled[:, None].double()
    growth = 1 + further / sizes.clamp(min=1)
    least, most = known, high - more
    drawn_fewer = least * (growth - 1) - _fewest_further(least, sizes, further)
    drawn_more = further - _fewest_further(sizes - most, sizes, further) - most * (growth - 1)
    lowest = (least * growth - drawn_fewer.hypot(fewer * growth)).round().maximum(low)
    highest = (most * growth + drawn_more.hypot(more * growth)).round().minimum(high + further)
    counts = counts + _shared_out(further, counts.where(sizes > 0, counts.sum(0)))
    return Intervals(counts.long(), lowest.minimum(counts).long(), highest.maximum(counts).long())


def certified_counts(
    rows: SortedRows, parts: Tensor, most_wrong: int, part_count: int
) -> tuple[Tensor, Tensor]:
    """The least and the most that there can be, if at most so many rows are sorted wrongly.

    So they all hold together, for any parts, whenever an audit's bound does.
    """
    table = _Table(rows, parts, part_count)
    counts, guessed = table.sorted_there().long(), table.sorted_there(~rows.answered).long()
    missing = _elsewhere(guessed).clamp(max=most_wrong)
    return counts - guessed.clamp(max=most_wrong), counts + missing


class _Table:
    """Sums over the rows, as parts × outcomes."""

    def __init__(self, rows: SortedRows, parts: Tensor, count: int):
        self.parts, self.shape = parts, (count, len(rows.searched))
        self._cells = parts * self.shape[1] + rows.outcomes

    def sorted_there(self, weights: Tensor | None = None) -> Tensor:
        weights = None if weights is None else weights.double()
        return (
            self._cells.bincount(weights, self.shape[0] * self.shape[1]).view(self.shape).double()
        )

    def by_part(self, values: Tensor) -> Tensor:
        return torch.zeros(self.shape).index_add_(0, self.parts, values).double()


def _carelessness(seen: Assessment, size: int, beyond: int) -> Tensor:
    """The factor by which the pile's estimate has raised the errors, for answers given unseen."""
    weights = (seen.askable + beyond / size) * ~seen.set_aside
    doubted = (1 - seen.probabilities[:size].amax(1)) @ weights[:size]
    estimated = (1 - seen.others.accuracy) * seen.attainable * (size + beyond)
    return (estimated / (doubted + _TINY)).clamp(1, _MOST_CARELESS)


def _surprise(seen: Assessment, answered: Tensor, outcomes: Tensor, kinds: int) -> Tensor:
    """images × outcomes: how many times more such errors an audit has found than were foreseen."""
    drawn = (answered & (seen.labels[: len(answered)] == UNLABELLED)).nonzero()[:, 0]
    tables = (F.one_hot(outcomes[drawn], kinds).float(), seen.probabilities[drawn, :kinds])
    found, foreseen = (
        torch.zeros(kinds, kinds).index_add_(0, seen.guesses[drawn], one).fill_diagonal_(0)
        for one in tables
    )
    missing, intruders = (
        (found.sum(side) + _PRIOR_ERRORS) / (foreseen.sum(side) + _PRIOR_ERRORS) for side in (0, 1)
    )
    return intruders[outcomes, None].maximum(missing).clamp(min=1)


def _pull(taught: Tensor, outcomes: Tensor) -> Tensor:
    """For each outcome, a floor under the chance that a guess of it is wrong.

    The model leans towards a class whose images are labelled more often than the others' are.
    """
    labels, sizes = outcomes.bincount(taught.float()), outcomes.bincount()
    of_the_others = (labels.sum() - labels) / (sizes.sum() - sizes).clamp(min=1)
    return (labels / sizes.clamp(min=1) - of_the_others).relu() ** _PULL_POWER


def _shared_among_others(doubts: Tensor, weights: Tensor, outcomes: Tensor) -> Tensor:
    return doubts[:, None] * F.normalize((weights + _TINY).scatter_(1, outcomes[:, None], 0), p=1)


def _most_errors(rows: SortedRows, table: _Table, counts: Tensor) -> tuple[Tensor, Tensor]:
    """Of the guesses that are vouched for: those that do not belong, and those that are missing."""
    kinds = len(rows.searched)
    errors = rows.errors + _UNSUSPECTED / max(kinds - 1, 1)
    errors.scatter_(1, rows.outcomes[:, None], 0).mul_(rows.vouched[:, None])
    doubts, others = errors.sum(1), rows.clumps - 1.0
    confusion = torch.zeros(kinds, kinds).index_add_(0, rows.outcomes, errors).double()
    guessed = table.sorted_there(rows.vouched)
    # The model knows nothing of parts. But where one class abounds, so do its misplaced images.
    places = F.normalize(counts.where(counts.any(0), counts.sum(1, keepdim=True)), p=1, dim=0)
    hidden = _HIDDEN * rows.searched * _elsewhere(guessed)
    dispersion = _DISPERSION * max(1, float(doubts.mean()) / _SETTLED) ** 2
    intruders = _most(
        table.sorted_there(doubts),
        places @ confusion.T,
        table.sorted_there(doubts * others),
        guessed,
        dispersion,
    )
    missing = _most(
        table.by_part(errors) + hidden,
        places * (confusion.sum(0) + hidden.sum(0)),
        table.by_part(errors * others[:, None]),
        _elsewhere(guessed),
        dispersion,
    )
    return intruders, missing


def _most(
    by_doubt: Tensor, by_class: Tensor, together: Tensor, possible: Tensor, dispersion: float
) -> Tensor:
    """The upper bound on a number of errors, which is expected midway between two forecasts.

    `together` is the variance that related images add to the first.
    """
    mean = ((by_doubt + by_class.minimum(possible)) / 2).clamp(min=_TINY)
    scale = dispersion + together / by_doubt.clamp(min=_TINY) + _MISJUDGED**2 * mean
    quantile = scale * torch.from_numpy(gammaincinv((mean / scale).numpy(), 1 - _TAIL))
    return quantile.maximum(mean).round().minimum(possible)


def _fewest_further(found: Tensor, sampled: Tensor, further: Tensor) -> Tensor:
    """The lower bound on how many of the further images are of a kind that was found so often.

    The exact hypergeometric bound is a quantile of BetaBinomial(further, found, sampled − found
    + 1). This takes it from the beta distribution with the same mean and variance.
    """
    share = found / (sampled + 1)
    firmness = (further * (sampled + 2) / (further + sampled + 1) - 1).clamp(min=_TINY)
    shapes = ((firmness * one).clamp(min=_TINY).numpy() for one in (share, 1 - share))
    return (further * torch.from_numpy(betaincinv(*shapes, _TAIL))).where(found > 0, 0)


def _shared_out(totals: Tensor, weights: Tensor) -> Tensor:
    """Whole numbers in proportion to each row of the weights, which sum to its total."""
    edges = (totals * F.normalize(weights, p=1).cumsum(1)).round()
    return edges.diff(prepend=torch.zeros_like(totals))


def _elsewhere(counts: Tensor) -> Tensor:
    """Those of the same part and any other outcome."""
    return counts.sum(1, keepdim=True) - counts
