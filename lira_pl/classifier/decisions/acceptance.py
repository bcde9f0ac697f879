"""The confidence at which a prediction is accepted, and what can be promised of it."""

import math
from dataclasses import dataclass

import numpy as np

from lira_pl.classifier.decisions.decide import LEAST_CONFIDENCE

_STEPS = 20  # The thresholds that are tried accept 100%, 95%, ... 5% of the validation images.
_MULTIPLES = (2, 3, 5, 10, 20, 50)  # Of too small a validation set, tried for the advice.
_ROUNDING = 1e-12  # So that 1 error in 10 meets a target of 0.9.


@dataclass(frozen=True)
class Acceptance:
    target: float  # The accuracy wanted of the accepted images.
    threshold: float  # A known image is accepted at this confidence or more.
    certainty: float | None = None  # The probability that the target is met, if it is certified.
    remark: str = ""

    def __post_init__(self) -> None:
        """The threshold that is shown and stored is the one in force."""
        object.__setattr__(self, "threshold", max(self.threshold, LEAST_CONFIDENCE))

    @classmethod
    def estimate(cls, target: float) -> "Acceptance":
        return cls(target, target)

    @property
    def accepts_any(self) -> bool:
        return self.threshold <= 1

    @property
    def rule(self) -> str:
        return f"An image is accepted at confidence ≥ {self.threshold:.4g}, unless it is unknown."

    def __str__(self) -> str:
        if not self.accepts_any:
            return f"No image is accepted.\n{self.remark}".strip()
        target = f"at least {100 * self.target:g}% of the accepted images are right"
        if self.certainty:
            return (
                f"{self.rule}\nCertified: with probability {100 * self.certainty:g}%, {target}, "
                "for images drawn like the validation images."
            )
        return (
            f"{self.rule}\nIf every image belongs to one of the classes, {target}. This is an "
            f"estimate, not certified.\n{self.remark}"
        ).strip()


def fewest_images(target: float, risk: float) -> int:
    """How many right answers in a row it takes to certify the target at this risk."""
    return math.ceil(math.log(risk) / math.log(target))


def certify(
    confidence: np.ndarray, correct: np.ndarray, target: float, certainty: float
) -> Acceptance:
    """The lowest threshold that an exact binomial test certifies on these validation images.

    The candidates are ranks among the images above `_floor`, fixed by their number alone. Given
    the confidence at a rank, the images above it are independent draws from all the images above
    it, so their errors are binomial. The risk is shared equally among the candidates (Bonferroni).
    """
    order = np.argsort(-confidence, kind="stable")
    confidence, errors = confidence[order], np.append(0, np.cumsum(~correct[order]))
    if (threshold := _lowest_certified(confidence, errors, target, 1 - certainty)) is not None:
        return Acceptance(target, threshold, certainty)

    # Uncertified, the estimate stands, but is raised until these images do not contradict it.
    def above(level: float) -> int:
        return int(np.searchsorted(-confidence, -level, "right"))

    least = max(target, LEAST_CONFIDENCE)
    levels = [least, *np.nextafter(confidence[confidence >= least][::-1], 2)]
    level = next(at for at in levels if errors[above(at)] <= (1 - target + _ROUNDING) * above(at))
    return Acceptance(
        target, float(level), remark=_shortfall(confidence, errors, target, certainty)
    )


def _lowest_certified(
    confidence: np.ndarray, errors: np.ndarray, target: float, risk: float
) -> float | None:
    """`confidence` is descending, and `errors[k]` counts the errors among its first k."""
    from scipy.special import bdtr  # Predicting does not need it.

    floor = _floor(confidence, target, risk)
    count = int((confidence >= floor).sum())
    ranks = [round(count * (1 - step / _STEPS)) for step in range(_STEPS)]
    # A rank too small to pass even without an error would only use up risk.
    ranks = [k for tried, k in enumerate(ranks, 1) if k >= fewest_images(target, risk / tried)]
    for rank in ranks:
        threshold = float(np.nextafter(confidence[rank], 2)) if rank < count else floor
        selected = int((confidence >= threshold).sum())
        if selected and bdtr(int(errors[selected]), selected, 1 - target) <= risk / len(ranks):
            return threshold
    return None


def _floor(confidence: np.ndarray, target: float, risk: float) -> float:
    """The lowest threshold on offer, for descending confidences.

    Easy validation images would pass any threshold, though they hardly test the doubtful answers
    of which a harder batch is full. So it goes below the target only as far as there are still as
    many images beneath it as a certificate takes. That rule looks at no image above the floor, so
    those remain independent draws.
    """
    needed = fewest_images(target, risk)
    tested = np.nextafter(confidence[-needed], 2) if needed <= len(confidence) else target
    return max(min(float(tested), target), LEAST_CONFIDENCE)


def _shortfall(confidence: np.ndarray, errors: np.ndarray, target: float, certainty: float) -> str:
    count, risk = len(confidence), 1 - certainty
    if count < (fewest := fewest_images(target, risk)):
        return (
            f"Certifying takes at least {fewest} validation images that are not unknown, even if "
            f"all are right, and there are {count}."
        )
    for times in _MULTIPLES:
        more_errors = np.append(0, np.cumsum(np.diff(errors).repeat(times)))
        if _lowest_certified(confidence.repeat(times), more_errors, target, risk) is not None:
            return (
                f"The {count} validation images are too few to certify it, since only those that "
                f"are accepted count. With such results, it would take about {count * times}."
            )
    return (
        f"The {count} validation images show too many confident errors to certify it. Add support "
        "images, or lower the target."
    )
