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

UNLABELLED = -1

# One suggestion in so many is random, which tests the confident guesses too. Once the target seems
# to be met, that test is most of what is missing.
_RANDOM_EVERY, _RANDOM_EVERY_NEAR_THE_END = 10, 2
_NEAR_THE_END = 0.75  # The estimated errors, as a share of those that the target allows.
_EXPLORING = 10  # Outliers may be of no class or a new one. Their pull halves by this label.
_COPY_LEAD = 5.5  # Of a guess that is its near-copy's label. One in 250 is then taken to be wrong.
_FEWEST_TRIALS = 50  # On fewer, the odd pile stops far short of its target.
# A label looks wrong if, without it, the model gives it such odds against its guess, or scores the
# guess higher by such a margin. The second serves a pile whose confidence is still untested.
_SUSPECT_ODDS, _SUSPECT_MARGIN = 0.02, 0.9


@dataclass(frozen=True)
class Assessment:
    labels: Tensor  # Each image's outcome, or UNLABELLED.
    guesses: Tensor  # The model's outcome, which for a labelled image is made without its label.
    signs: dict[str, Tensor]
    leads: Tensor  # The log odds that each guess is right, before this pile's calibration.
    probabilities: Tensor  # images × outcomes, calibrated.
    suspects: Tensor  # The rows whose labels look wrong, the worst first.
    estimate: Estimate
    trials_needed: int  # Further tested guesses, before the estimate is believed.
    answered: float  # The share of the pile that needs no guess.

    @property
    def taught(self) -> int:
        return int((self.labels != UNLABELLED).sum())

    def reaches(self, target: float) -> bool:
        return self.answered >= target or (not self.trials_needed and self.estimate.low >= target)


class Learner:
    """Images with the same number in `groups` are near-copies.

    The first `size` rows are the pile. Any others only serve as labelled examples.
    """

    def __init__(
        self,
        features: Features,
        groups: Tensor | None = None,
        size: int | None = None,
        seed: int = 0,
    ):
        rows = torch.arange(len(features["original"]))
        self.geometry, self.seed, self.size = Geometry(features), seed, size or len(rows)
        self.scorer, self.in_pile = Scorer(self.geometry), rows < self.size
        _, self.groups, sizes = (rows if groups is None else groups).unique(
            return_inverse=True, return_counts=True
        )
        self.copies = sizes[self.groups]

    def assess(
        self, text_logits: Tensor, labels: Tensor, trials: Trials, answered: Tensor | None = None
    ) -> Assessment:
        """`answered` marks the images that count as right. By default, the labelled ones do."""
        labelled, stranger = labels != UNLABELLED, text_logits.shape[1]
        rows, stand_ins = self._one_of_each_group(labels)
        scores = self.scorer(text_logits, rows, labels[rows])
        scores.final[labelled] = scores.held_out[stand_ins]
        if not (labels == stranger).any():  # Nothing is unknown until a person has said so.
            scores.final[:, stranger] = scores.final.amin(1) - 1
        guesses = scores.final.argmax(1)
        signs = leads.signs(scores, guesses, rows, labels[rows], self.geometry)
        vouched = ~labelled & torch.isin(self._kinds(guesses), self._kinds(labels)[rows])
        log_odds = leads.weigh(signs).masked_fill(vouched, _COPY_LEAD)
        calibration = Calibration(trials, int(labelled.sum()))
        probabilities = _probabilities(scores.final, guesses, calibration.confidence(log_odds))
        guessed = self.in_pile & ~(labelled if answered is None else answered)
        together = self.copies.masked_fill(vouched, 1)
        return Assessment(
            labels,
            guesses,
            signs,
            log_odds,
            probabilities,
            rows[_suspects(scores.held_out, probabilities[rows], labels[rows])],
            calibration.estimate(log_odds[guessed], together[guessed], self.size),
            0 if vouched[guessed].all() else max(0, _FEWEST_TRIALS - len(trials.leads)),
            (self.size - int(guessed.sum())) / self.size,
        )

    def suggest(
        self, assessment: Assessment, count: int, target: float, skipped: Tensor | None = None
    ) -> list[int]:
        """Up to `count` unlabelled rows. The same labels always give the same rows."""
        labelled, taught = assessment.labels != UNLABELLED, assessment.taught
        askable = self.in_pile & ~labelled & (True if skipped is None else ~skipped)
        unseen = askable & ~torch.isin(self.groups, self.groups[~askable])
        outliers = (2 * self.geometry.strangeness - 1).relu() * _EXPLORING / (_EXPLORING + taught)
        doubt = ((-assessment.leads).sigmoid() + outliers) * askable
        generator = torch.Generator().manual_seed(hash((self.seed, taught)))
        herd = Herd(self.geometry.points, doubt, labelled.nonzero()[:, 0], generator)
        is_near_the_end = 1 - assessment.estimate.accuracy <= _NEAR_THE_END * (1 - target)
        every = _RANDOM_EVERY_NEAR_THE_END if is_near_the_end else _RANDOM_EVERY
        picks: list[int] = []
        for place in range(taught + 1, taught + 1 + min(count, int(askable.sum()))):
            allowed = unseen if unseen.any() else askable
            pick = herd.pick(allowed) if place % every else None
            if pick is None:
                pick = int(torch.multinomial(allowed * doubt.sqrt(), 1, generator=generator))
            picks.append(pick)
            askable[pick] = False
            unseen &= self.groups != self.groups[pick]
        return picks

    def _one_of_each_group(self, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Near-copies with one label count once. Also, for each labelled image, its stand-in."""
        rows = (labels != UNLABELLED).nonzero()[:, 0]
        kinds, stand_ins = self._kinds(labels)[rows].unique(return_inverse=True)
        firsts = torch.full_like(kinds, len(labels)).scatter_reduce_(0, stand_ins, rows, "amin")
        return firsts, stand_ins

    def _kinds(self, outcomes: Tensor) -> Tensor:
        """One number for each pair of an outcome and a group."""
        return outcomes * len(outcomes) + self.groups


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
