"""From labels to guesses, an estimate of their accuracy, and the images to ask about next.

An outcome is a class's index, or the number of classes for "none of these".
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from lira_pl.adapters.task import QUERIES_PER_BATCH, Features
from lira_pl.labelling.learning import leads, naming
from lira_pl.labelling.learning.estimate import Calibration, Estimate, Trials
from lira_pl.labelling.learning.geometry import Geometry
from lira_pl.labelling.learning.herding import Herd
from lira_pl.labelling.learning.opinion import Opinion
from lira_pl.labelling.learning.regions import Regions
from lira_pl.labelling.learning.scoring import Scorer
from lira_pl.labelling.learning.search import Search
from lira_pl.labelling.learning.suspects import Agreements, Suspects
from lira_pl.matrices import dots

UNLABELLED, SKIPPED = -1, -2
_FEWEST_CLASSES = 2  # With fewer, there is nothing to guess.

# One suggestion in so many is random, which tests the confident guesses too. Once the target seems
# to be met, that test is most of what is missing.
_RANDOM_EVERY, _RANDOM_EVERY_NEAR_THE_END = 10, 2
_NEAR_THE_END = 0.75  # The estimated errors, as a share of those that the target allows.
_EXPLORING = 10  # An outlier may be of a new class, so its doubt rises by n / (n + labels).
_FEWEST_TRIALS = 50  # On fewer, the odd pile stops far short of its target.
# An earlier classifier is believed while it keeps half of its prior weight. It then spares the
# first round, which tests only the names, and ranks its classes as so many more labels would.
_BELIEVED, _SPARED_TRIALS, _LENT_LABELS = 0.3, 10, 10
# Those that are tried for `accept`. All are over the even odds of an image that is set aside.
_THRESHOLDS = (0.55, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.97, 0.98)


@dataclass(frozen=True)
class Assessment:
    has_guesses: bool  # With too few classes, the suggestions only show the pile's variety.
    labels: Tensor  # Each image's outcome, or UNLABELLED, or SKIPPED.
    guesses: Tensor  # The model's outcome, which for a labelled image is made without its label.
    signs: dict[str, Tensor]
    leads: Tensor  # The log odds that each guess is right, before this pile's calibration.
    doubt: Tensor  # The chance that a person's answer would surprise the model.
    probabilities: Tensor  # images × outcomes, calibrated.
    suspects: Tensor  # The rows whose labels look wrong, the worst first.
    askable: Tensor  # Marks the pile's images that have no answer.
    set_aside: Tensor  # Marks the skipped images, and those more like them than like any class.
    clumps: Tensor  # How many images each guess stands or falls with.
    calibration: Calibration
    search: Search
    unvisited: list[int]  # A row from each region of the pile that still needs an answer.
    others: Estimate  # Of the images that are not set aside.
    trials_needed: int  # Further tested guesses, before the estimates are believed.
    answered: float  # The share of the pile that needs no guess.
    attainable: float  # The share that is not set aside.

    @property
    def taught(self) -> int:
        return int((self.labels != UNLABELLED).sum())

    @property
    def estimate(self) -> Estimate:
        """Of the whole pile. The images that are set aside count as right only in the high end."""
        accuracy, low, high = (share * self.attainable for share in self.others)
        return Estimate(accuracy, low, high + 1 - self.attainable)

    def is_blocked(self, target: float) -> bool:
        """Whether the skips put the target out of reach, or are most of what keeps it away."""
        if self.trials_needed or self._meets(target):
            return False
        takes_most = 1 - self.attainable > (1 - target) / 2
        return self.attainable < target or (takes_most and self.others.low >= target)

    def is_accurate(self, target: float) -> bool:
        """Whether the pile meets the target or, if that is blocked, the rest of it does."""
        return self._meets(target) or (self.is_blocked(target) and self.others.low >= target)

    def is_settled(self, target: float) -> bool:
        """Whether no further image needs an answer."""
        return self.is_accurate(target) and not self.search.classes

    def reaches(self, target: float) -> bool:
        return self.is_settled(target) and not self.is_blocked(target)

    def threshold(self, target: float) -> float:
        """The lowest confidence from which the guesses are expected to meet the target.

        The target itself always serves. A lower level must also hold by the interval's low end with
        the labelled images as held-out guesses, since a new batch has images as hard as those.
        """
        confidence, labelled = self.probabilities.amax(1), self.labels >= 0
        for level in (level for level in _THRESHOLDS if level < target):
            guessed, held_out = (mask & (confidence >= level) for mask in (self.askable, labelled))
            count, more = int(guessed.sum()), int(held_out.sum())
            estimate = self.calibration.estimate(self.leads[guessed], self.clumps[guessed], count)
            right = estimate.low * count + int((self.guesses == self.labels)[held_out].sum())
            if estimate.accuracy >= target and right >= target * (count + more):
                return level
        return max(target, _THRESHOLDS[0])

    def _meets(self, target: float) -> bool:
        return self.answered >= target or (not self.trials_needed and self.estimate.low >= target)


class Learner:
    """Images with the same number in `groups` are related, and in `copies` identical.

    The first `size` rows are the pile. Any others only serve as labelled examples. `added` marks
    the pile's images that have come since the trials began. If those rows are a random sample,
    `beyond` counts the pile's other images. A first look at a pile gives no estimate.
    """

    def __init__(
        self,
        features: Features,
        groups: Tensor | None = None,
        size: int | None = None,
        seed: int = 0,
        copies: Tensor | None = None,
        added: Tensor | None = None,
        beyond: int = 0,
        is_first_look: bool = False,
    ):
        self.beyond, self.is_first_look = beyond, is_first_look
        rows = torch.arange(len(features["original"]))
        self.geometry, self.seed, self.size = Geometry(features), seed, size or len(rows)
        self.scorer, self.in_pile = Scorer(self.geometry), rows < self.size
        self.regions = Regions(self.geometry.points[: self.size], seed)
        self.added = torch.zeros(self.size, dtype=torch.bool) if added is None else added
        self.groups, self.copies = (
            rows if numbers is None else numbers.unique(return_inverse=True)[1]
            for numbers in (groups, copies)
        )

    def assess(
        self,
        text_logits: Tensor,
        labels: Tensor,
        trials: Trials,
        agreements: Agreements | None = None,
        answers: Tensor | None = None,
        predating: Mapping[int, list[int]] | None = None,
        found: Agreements | None = None,
        quiet_trials: int | None = None,
        opinion: Opinion | None = None,
    ) -> Assessment:
        """`labels` teach the model. `answers` may hold more, which only need no guess.

        `predating` lists, for each class that came late, the rows that were answered before it.
        `found` are the answers to hits of a search. If classes are named as they are met,
        `quiet_trials` counts the trials since the last one was. `opinion` is an earlier
        classifier's.
        """
        answers, other = labels if answers is None else answers, text_logits.shape[1]
        rows, stand_ins = self._distinct(labels != UNLABELLED)
        # The model learns one outcome for all that a person has put in no class, skips included.
        taught = labels[rows].masked_fill(labels[rows] == SKIPPED, other)
        scores = self.scorer(text_logits, rows, taught, opinion)
        scores.final[labels != UNLABELLED] = scores.held_out[stand_ins]
        if not (taught == other).any():  # Nothing is unknown until a person has said so.
            scores.final[:, other] = scores.final.amin(1) - 1
        expected = scores.final.argmax(1)
        signs = leads.signs(scores, expected, rows, taught, self.geometry)
        has_guesses = other >= _FEWEST_CLASSES
        expected_leads = leads.weigh(signs) if has_guesses else torch.zeros(len(labels))

        # Where a skip is expected, the guess is the best class, and is at best even odds.
        near_a_skip = self._is_nearest_to_a_skip(labels, rows[taught == other])
        like_skipped = near_a_skip & (expected == other)
        scores.final[near_a_skip, other] = scores.final[near_a_skip].amin(1) - 1
        guesses = scores.final.argmax(1)
        log_odds = expected_leads.where(~like_skipped, -expected_leads.abs())
        calibration = Calibration(trials, int((labels != UNLABELLED).sum()))
        askable = self.in_pile & (answers == UNLABELLED)
        set_aside = (answers == SKIPPED) | (askable & like_skipped)
        confidence = calibration.confidence(log_odds).masked_fill(set_aside, 0)
        probabilities = _probabilities(scores.final, guesses, confidence)
        known, agreed = rows[labels[rows] != SKIPPED], agreements or Agreements.of([])
        suspects = Suspects.of(scores.final, probabilities, labels, known, agreed)
        suspects = suspects.with_found(probabilities, labels, found) if found else suspects
        late = predating or {}
        suspects = suspects.with_outdated(self.geometry.points, labels, late)
        others = int((self.in_pile & ~set_aside).sum())
        clumps = self._erring_together(guesses, answers)
        # Every image of a sample stands for some beyond it, a labelled one by its held-out guess.
        unseen_each = self.beyond / self.size
        weights = (askable + unseen_each * self.in_pile) * ~set_aside
        guessed, scale = weights > 0, 1 + unseen_each
        rest = calibration.estimate(
            *(log_odds[guessed], scale * clumps[guessed], scale * others),
            *(suspects.unnoticed, suspects.unseen, weights[guessed]),
        )
        outcomes = answers.where(~askable, guesses).masked_fill(set_aside, SKIPPED)
        pile = slice(self.size)
        sought = late if quiet_trials is None else naming.late_classes(late)
        lent, fewest = torch.zeros(other), _FEWEST_TRIALS
        if opinion and scores.earlier.sum(1).mean() >= _BELIEVED:
            lent, fewest = _LENT_LABELS * opinion.knows(other), fewest - _SPARED_TRIALS
        search = Search.of(
            scores.final[pile], text_logits[pile], outcomes[pile], askable[pile], sought, lent
        )
        doubt, missing = (-expected_leads).sigmoid(), fewest - len(trials.leads)
        if not has_guesses:
            doubt, missing = naming.even_doubt(len(labels), self.seed + len(rows)), _FEWEST_TRIALS
        elif quiet_trials is not None:
            doubt += naming.doubt_of_unmet(self.geometry.points, rows, taught)
            missing = max(missing, naming.QUIET_TRIALS - quiet_trials)
        # Any change redraws the regions, so after the trials only those of new images need a visit.
        unvisited = self.regions.unvisited(
            askable[: self.size], None if missing > 0 else self.added
        )
        untested = min(max(missing, len(unvisited)), len(self.copies[askable].unique()))
        answered = int((answers[: self.size] >= 0).sum()) - suspects.unnoticed
        return Assessment(
            has_guesses=has_guesses,
            labels=labels,
            guesses=guesses,
            signs=signs,
            leads=log_odds,
            doubt=doubt,
            probabilities=probabilities,
            suspects=suspects.rows,
            askable=askable,
            set_aside=set_aside,
            clumps=clumps,
            calibration=calibration,
            search=search,
            unvisited=unvisited,
            others=rest,
            trials_needed=max(untested, _RANDOM_EVERY) if self.is_first_look else untested,
            answered=answered / (self.size + self.beyond),
            attainable=others / self.size,
        )

    def suggest(self, assessment: Assessment, count: int, target: float) -> list[int]:
        """Up to `count` rows with no answer. The same labels always give the same rows."""
        if assessment.is_accurate(target) and assessment.search.rows:
            return assessment.search.rows[:count]
        if 0 < assessment.trials_needed < _RANDOM_EVERY and assessment.estimate.low >= target:
            count = min(count, assessment.trials_needed)  # Those few may be all that is missing.
        answered, taught = assessment.labels != UNLABELLED, assessment.taught
        askable = assessment.askable.clone()
        outliers = (2 * self.geometry.strangeness - 1).relu() * _EXPLORING / (_EXPLORING + taught)
        doubt = (assessment.doubt + assessment.has_guesses * outliers) * askable
        generator = torch.Generator().manual_seed(hash((self.seed, taught)))
        herd = Herd(self.geometry.points, doubt, answered.nonzero()[:, 0], generator)
        is_near_the_end = 1 - assessment.estimate.accuracy <= _NEAR_THE_END * (1 - target)
        every = _RANDOM_EVERY_NEAR_THE_END if is_near_the_end else _RANDOM_EVERY
        unrelated, picks = askable.clone(), list[int]()
        while len(picks) < count and askable.any():
            allowed = unrelated if unrelated.any() else askable
            unvisited = self.regions.unvisited(askable[: self.size])
            unvisited.sort(key=lambda row: row not in assessment.unvisited)
            is_a_test = not (taught + 1 + len(picks)) % every
            # Herding visits most regions by itself, so the others wait for the last of the trials.
            is_due = is_a_test or assessment.trials_needed - len(picks) <= len(unvisited)
            pick = next((row for row in unvisited if allowed[row]), None) if is_due else None
            if pick is None and not is_a_test:
                pick = herd.pick(allowed)
            if pick is None:
                pick = int(torch.multinomial(allowed * doubt.sqrt(), 1, generator=generator))
            picks.append(pick)
            askable &= self.copies != self.copies[pick]
            unrelated &= askable & (self.groups != self.groups[pick])
        return picks

    def _distinct(self, mask: Tensor) -> tuple[Tensor, Tensor]:
        """One of the marked rows for each set of copies, and for each marked row its stand-in."""
        rows = mask.nonzero()[:, 0]
        kinds, stand_ins = self.copies[rows].unique(return_inverse=True)
        firsts = torch.full_like(kinds, len(mask)).scatter_reduce_(0, stand_ins, rows, "amin")
        return firsts, stand_ins

    def _is_nearest_to_a_skip(self, labels: Tensor, unclassed: Tensor) -> Tensor:
        """Whether, of these rows that a person put in no class, an image's nearest was skipped."""
        is_skip, points = labels[unclassed] == SKIPPED, self.geometry.points
        if not is_skip.any():
            return torch.zeros(len(labels), dtype=torch.bool)
        batches = points.split(QUERIES_PER_BATCH)
        return is_skip[torch.cat([dots(some, points[unclassed]).argmax(1) for some in batches])]

    def _erring_together(self, guesses: Tensor, answers: Tensor) -> Tensor:
        """How many images each guess stands or falls with.

        Related images with one guess do so, unless an answer has borne that guess out for one.
        """
        kinds = guesses * len(guesses) + self.groups
        _, which, sizes = kinds.unique(return_inverse=True, return_counts=True)
        borne_out = torch.isin(kinds, answers * len(guesses) + self.groups)
        return sizes[which].where(~borne_out, self.copies.bincount()[self.copies])


def _probabilities(scores: Tensor, guesses: Tensor, confidence: Tensor) -> Tensor:
    """The runners-up share what the guess leaves, and none of them may pass it."""
    shares = (leads.SHARPNESS * scores).scatter(1, guesses[:, None], -math.inf).softmax(1)
    shares = shares.nan_to_num()  # A lone outcome has no runner-up.
    second = shares.amax(1)
    confidence = torch.maximum(confidence, second / (1 + second) + 1e-4)[:, None]
    return (shares * (1 - confidence)).scatter_(1, guesses[:, None], confidence)
