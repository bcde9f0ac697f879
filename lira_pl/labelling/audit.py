"""Certifying the sorted pile from a random sample, however often the result is looked at.

An audit freezes the model's guesses, and puts the images that have no answer in a random order.
For each possible number of wrong guesses, the likelihood ratio of "fewer than that" against
"exactly that" is a martingale. By Ville's inequality, it ever reaches 1 / risk at the true number
with probability at most risk (Waudby-Smith and Ramdas, 2020, for sampling without replacement).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import takewhile

import numpy as np
from scipy.special import gammaln, logsumexp

from lira_pl.labelling.journal.record import Answer

# "Fewer" is an even mixture of these shares of the number. Nearer to 1, it would take more draws to
# tell the two apart than anyone would make.
_FEWER = (0.0, 0.15, 0.3, 0.45, 0.6, 0.75)
_LENGTH_STEP = 1.25  # Between the lengths of an audit that are tried for the forecast.


@dataclass(frozen=True)
class Certificate:
    checked: int  # Randomly drawn images that have been answered.
    errors: int  # Of those, the ones that the model had wrong, or that were skipped.
    at_least: float  # The accuracy of the whole pile, with the person's corrections.
    certainty: float  # The probability with which every `at_least` of this work folder holds.
    passed: bool  # Whether `at_least` has reached the target.
    skipped: int = 0  # Of the errors. The others have been corrected by their answers.

    def __str__(self) -> str:
        if not self.checked and not self.passed:
            return "The audit has begun. The guesses stay as they are until it ends."
        verdict = "Certified" if self.passed else "Not certified yet"
        corrected = self.errors - self.skipped
        found = f"corrected {corrected} wrong guesses" if corrected else "found no wrong guess"
        return (
            f"{verdict}: with probability {100 * self.certainty:g}%, at least "
            f"{np.floor(1000 * self.at_least + 1e-9) / 10:.1f}% of the pile is right now. "
            f"The audit has {found} in {self.checked} random images"
        ) + (f", and counts {self.skipped} skipped ones as wrong." if self.skipped else ".")


@dataclass(frozen=True)
class Audit:
    guesses: Sequence[int | None]  # For each image. None where a person had already answered.
    seed: int
    certainty: float
    number: int = 1  # Among the audits of this work folder.
    withdrawn: int = 0  # Answers that it took to be right, and that have been changed since.
    overruled: Sequence[int] = ()  # Rows. An unchecked answer has replaced their guess.

    @cached_property
    def order(self) -> list[int]:
        """The images to check."""
        rows = [row for row, guess in enumerate(self.guesses) if guess is not None]
        # NumPy promises that this generator's numbers never change, so the order survives upgrades.
        return np.random.RandomState(self.seed).permutation(rows).tolist()

    @property
    def risk(self) -> float:
        """Three quarters for the first audit, and less for each later one. The shares sum to 1."""
        return (1 - self.certainty) * (self.number**-2 - (self.number + 1) ** -2)

    def sample(self, answers: Mapping[int, int]) -> list[int]:
        """Only an unbroken run of answers counts, so leaving a hard image out gains nothing."""
        return list(takewhile(answers.__contains__, self.order))

    def certificate(self, answers: Mapping[int, int], target: float) -> Certificate:
        sample = self.sample(answers)
        errors = sum(answers[row] != self.guesses[row] for row in sample)
        skipped = sum(answers[row] == Answer.SKIP for row in sample)
        at_least = self._accuracy(self._most_wrong(answers) - errors + skipped)
        return Certificate(
            len(sample), errors, at_least, self.certainty, at_least >= target, skipped
        )

    def is_refuted(self, answers: Mapping[int, int]) -> bool:
        """Whether the answers, drawn or not, show more wrong guesses than the sample allows."""
        found = sum(answers[row] != self.guesses[row] for row in self.order if row in answers)
        return found > self._most_wrong(answers)

    def draws_left(self, so_far: Certificate, target: float) -> int | None:
        """How many more it takes if errors and skips go on as they have. None if none will do."""
        images, length = len(self.order), so_far.checked
        while length < images:
            length = min(int(_LENGTH_STEP * length) + 1, images)
            errors, skipped = (
                round(count * length / max(so_far.checked, 1))
                for count in (so_far.errors, so_far.skipped)
            )
            left = most_errors(images, length, errors, self.risk) - errors + skipped
            if self._accuracy(left) >= target:
                return length - so_far.checked
        return None

    def _most_wrong(self, answers: Mapping[int, int]) -> int:
        sample = self.sample(answers)
        wrong = [at for at, row in enumerate(sample) if answers[row] != self.guesses[row]]
        # All the bounds on the way hold together, and each is tightest just before an error.
        bounds = (
            most_errors(len(self.order), length, errors, self.risk)
            for errors, length in enumerate([*wrong, len(sample)])
        )
        return min(bound for bound in bounds if bound >= len(wrong))

    def _accuracy(self, wrong_guesses: int) -> float:
        """One of the two answers to a withdrawn image was wrong, and it may be the present one."""
        wrong = wrong_guesses + self.withdrawn + len(self.overruled)
        return max(len(self.guesses) - wrong, 0) / len(self.guesses)


@lru_cache(1024)
def most_errors(images: int, checked: int, errors: int, risk: float) -> int:
    """The largest number of wrong guesses among `images` that the sample has not ruled out."""

    def log_likelihood(wrong: np.ndarray) -> np.ndarray:
        return _log_falling(wrong, errors) + _log_falling(images - wrong, checked - errors)

    possible = np.arange(errors, images - (checked - errors) + 1)
    fewer = [log_likelihood(np.floor(share * possible)) for share in _FEWER]
    log_ratio = logsumexp(fewer, axis=0) - np.log(len(_FEWER)) - log_likelihood(possible)
    return int(possible[log_ratio < -np.log(risk)].max(initial=errors))


def _log_falling(start: np.ndarray, factors: int) -> np.ndarray:
    """log(start · (start − 1) ⋯), which is −∞ where there are too few to draw from."""
    return gammaln(start + 1) - gammaln(np.maximum(start - factors + 1, 0))
