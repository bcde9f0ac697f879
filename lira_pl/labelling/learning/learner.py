"""From labels to guesses, an estimate of their accuracy, and the images to ask about next.

An outcome is a class's index, or the number of classes for "none of these".
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from lira_pl.adapters import Features
from lira_pl.labelling.learning import leads
from lira_pl.labelling.learning.estimate import Calibration, Estimate, Trials
from lira_pl.labelling.learning.geometry import Geometry
from lira_pl.labelling.learning.herding import Herd
from lira_pl.labelling.learning.scoring import Scorer
from lira_pl.labelling.learning.search import Search

UNLABELLED, SKIPPED = -1, -2

# One suggestion in so many is random, which tests the confident guesses too. Once the target seems
# to be met, that test is most of what is missing.
_RANDOM_EVERY, _RANDOM_EVERY_NEAR_THE_END = 10, 2
_NEAR_THE_END = 0.75  # The estimated errors, as a share of those that the target allows.
_EXPLORING = 10  # An outlier may be of a new class, so its doubt rises by n / (n + labels).
_FEWEST_TRIALS = 50  # On fewer, the odd pile stops far short of its target.
# A label looks wrong if, without it, the model gives it such odds against its guess, or scores the
# guess higher by such a margin. The second serves a pile whose confidence is still untested.
_SUSPECT_ODDS, _SUSPECT_MARGIN = 0.02, 0.9
# Those that are tried for `accept`. All are over the even odds of an image that is set aside.
_THRESHOLDS = (0.55, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.97, 0.98)


@dataclass(frozen=True)
class Assessment:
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
    estimate: Estimate  # Of the whole pile, where the images that are set aside count as wrong.
    others: Estimate  # Of the images that are not set aside.
    trials_needed: int  # Further tested guesses, before the estimates are believed.
    answered: float  # The share of the pile that needs no guess.
    attainable: float  # The share that is not set aside.

    @property
    def taught(self) -> int:
        return int((self.labels != UNLABELLED).sum())

    def is_blocked(self, target: float) -> bool:
        """Whether the skips put the target out of reach, however well the rest is sorted."""
        return not self.trials_needed and self.attainable < target

    def is_accurate(self, target: float) -> bool:
        """Whether the pile meets the target or, if that is blocked, the rest of it does."""
        estimate = self.others if self.is_blocked(target) else self.estimate
        return self.answered >= target or (not self.trials_needed and estimate.low >= target)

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


class Learner:
    """Images with the same number in `groups` are related, and in `copies` identical.

    The first `size` rows are the pile. Any others only serve as labelled examples.
    """

    def __init__(
        self,
        features: Features,
        groups: Tensor | None = None,
        size: int | None = None,
        seed: int = 0,
        copies: Tensor | None = None,
    ):
        rows = torch.arange(len(features["original"]))
        self.geometry, self.seed, self.size = Geometry(features), seed, size or len(rows)
        self.scorer, self.in_pile = Scorer(self.geometry), rows < self.size
        self.groups, self.copies = (
            rows if numbers is None else numbers.unique(return_inverse=True)[1]
            for numbers in (groups, copies)
        )

    def assess(
        self, text_logits: Tensor, labels: Tensor, trials: Trials, answers: Tensor | None = None
    ) -> Assessment:
        """`labels` teach the model. `answers` may hold more, which only need no guess."""
        answers, other = labels if answers is None else answers, text_logits.shape[1]
        rows, stand_ins = self._distinct(labels != UNLABELLED)
        # The model learns one outcome for all that a person has put in no class, skips included.
        taught = labels[rows].masked_fill(labels[rows] == SKIPPED, other)
        scores = self.scorer(text_logits, rows, taught)
        scores.final[labels != UNLABELLED] = scores.held_out[stand_ins]
        if not (taught == other).any():  # Nothing is unknown until a person has said so.
            scores.final[:, other] = scores.final.amin(1) - 1
        expected = scores.final.argmax(1)
        signs = leads.signs(scores, expected, rows, taught, self.geometry)
        expected_leads = leads.weigh(signs)

        # Where a skip is expected, the guess is the best class, and is at best even odds.
        near_a_skip = self._is_nearest_to_a_skip(labels, rows[taught == other])
        like_skipped = near_a_skip & (expected == other)
        scores.final[near_a_skip, other] = scores.final[near_a_skip].amin(1) - 1
        guesses = scores.final.argmax(1)
        log_odds = expected_leads.where(~like_skipped, -expected_leads.abs())
        calibration = Calibration(trials, int((labels != UNLABELLED).sum()))
        askable = self.in_pile & (answers == UNLABELLED)
        set_aside = (self.in_pile & (answers == SKIPPED)) | (askable & like_skipped)
        confidence = calibration.confidence(log_odds).masked_fill(set_aside, 0)
        probabilities = _probabilities(scores.final, guesses, confidence)
        guessed, others = askable & ~set_aside, self.size - int(set_aside.sum())
        together = self._erring_together(guesses, answers)
        estimate = calibration.estimate(log_odds[guessed], together[guessed], others)
        outcomes = answers.where(~askable, guesses).masked_fill(set_aside, SKIPPED)
        known = rows[labels[rows] != SKIPPED]
        return Assessment(
            labels,
            guesses,
            signs,
            log_odds,
            (-expected_leads).sigmoid(),
            probabilities,
            known[_suspects(scores.final[known], probabilities[known], labels[known])],
            askable,
            set_aside,
            together,
            calibration,
            Search.of(
                *(values[: self.size] for values in (scores.final, text_logits, outcomes, askable))
            ),
            Estimate(*(share * others / self.size for share in estimate)),
            estimate,
            min(max(0, _FEWEST_TRIALS - len(trials.leads)), len(self.copies[askable].unique())),
            int((self.in_pile & (answers >= 0)).sum()) / self.size,
            others / self.size,
        )

    def suggest(self, assessment: Assessment, count: int, target: float) -> list[int]:
        """Up to `count` rows with no answer. The same labels always give the same rows."""
        answered, taught = assessment.labels != UNLABELLED, assessment.taught
        askable = assessment.askable.clone()
        outliers = (2 * self.geometry.strangeness - 1).relu() * _EXPLORING / (_EXPLORING + taught)
        doubt = (assessment.doubt + outliers) * askable
        generator = torch.Generator().manual_seed(hash((self.seed, taught)))
        herd = Herd(self.geometry.points, doubt, answered.nonzero()[:, 0], generator)
        is_near_the_end = 1 - assessment.estimate.accuracy <= _NEAR_THE_END * (1 - target)
        every = _RANDOM_EVERY_NEAR_THE_END if is_near_the_end else _RANDOM_EVERY
        sought = assessment.search.rows if assessment.is_accurate(target) else []
        unrelated, picks = askable.clone(), list[int]()
        while len(picks) < count and askable.any():
            allowed = unrelated if unrelated.any() else askable
            pick = next((row for row in sought if allowed[row]), None)
            if pick is None and (taught + 1 + len(picks)) % every:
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
        return is_skip[(points @ points[unclassed].T).argmax(1)]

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
    second = shares.amax(1)
    confidence = torch.maximum(confidence, second / (1 + second) + 1e-4)[:, None]
    return (shares * (1 - confidence)).scatter_(1, guesses[:, None], confidence)


def _suspects(scores: Tensor, probabilities: Tensor, labels: Tensor) -> Tensor:
    """An outcome's only label is no suspect: without it, the model cannot know the outcome."""
    odds = probabilities.gather(1, labels[:, None])[:, 0] / probabilities.amax(1)
    looks_wrong = (odds < _SUSPECT_ODDS) | (leads.margin(scores, labels) < -_SUSPECT_MARGIN)
    places = (looks_wrong & (labels.bincount()[labels] > 1)).nonzero()[:, 0]
    return places[odds[places].argsort()]
