"""What a promise was made for, and the tests of whether a batch is like that.

A difference counts only if it is larger than a harmless one by more than chance would explain. So
a small batch raises no alarm by luck, and a large one none by its size.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

from torch import Tensor

from lira_pl.errors import listed

FEWEST_FOR_SHARES = 10  # A handful of images is often of one class, and says nothing of a batch.

_RISK = 0.01  # That one test raises the alarm by chance.
_SHARES_RISK = 0.05
_HARMLESS_SHARE = 0.05  # Cohen's h.
_HARMLESS_SHIFT = 0.1  # In standard deviations.
_BIAS_OF_DOUBT = 0.3
_CLASSES_SHOWN = 3


class Average(NamedTuple):
    mean: float
    variance: float
    images: float  # Related images count once, so this need not be whole.

    @classmethod
    def of(cls, values: Tensor, weights: Tensor) -> "Average | None":
        if not (images := float(weights.sum())):
            return None
        mean = (weights * values).sum() / images
        return cls(float(mean), float((weights * (values - mean).square()).sum()) / images, images)


@dataclass(frozen=True)
class Profile:
    """A set of images as a classifier sees it. What is not known of them is None."""

    shares: list[float] | None = None  # Each class's mean probability.
    images: float | None = None  # Behind the shares. With None, they are true shares, as assumed.
    doubt: Average | None = None  # One less the confidence.
    unknown: Average | None = None
    novelty: Average | None = None  # Of the images that are not unknown.
    remoteness: Average | None = None  # One less the cosine to the reference's centre.


@dataclass(frozen=True)
class Reference:
    source: str  # What to call its images, such as "the validation images".
    profile: Profile
    centre: list[float] | None = None
    spread: float | None = None  # The usual squared distance between two images of one class.

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "Reference":
        profile = {
            name: value if name in ("shares", "images") else value and Average(*value)
            for name, value in stored["profile"].items()
        }
        return cls(**{**stored, "profile": Profile(**profile)})

    def differences(self, batch: Profile, classes: Sequence[Any]) -> list[str]:
        """A sentence for each way in which the batch differs."""
        return [*self._in_look(batch), *self._in_shares(batch, classes)]

    def _in_look(self, batch: Profile) -> Iterator[str]:
        usual = self.profile
        if batch.unknown and usual.unknown and _is_more_often(batch.unknown, usual.unknown):
            yield (
                f"{batch.unknown.mean:.0%} of its images are unknown, where about "
                f"{usual.unknown.mean:.0%} were expected."
            )
        if _is_higher(batch.novelty, usual.novelty) or _is_higher(
            batch.remoteness, usual.remoteness
        ):
            yield f"Its images look unlike {self.source}."
        if batch.doubt and usual.doubt and _is_more_often(batch.doubt, usual.doubt):
            yield (
                f"Its images are harder: the mean confidence is {1 - batch.doubt.mean:.0%}, "
                f"against {1 - usual.doubt.mean:.0%}."
            )

    def _in_shares(self, batch: Profile, classes: Sequence[Any]) -> Iterator[str]:
        usual = self.profile
        if not (usual.shares and batch.shares and batch.doubt and batch.images):
            return
        if batch.images < FEWEST_FOR_SHARES:
            return
        allowed = _HARMLESS_SHARE + _chance(batch.images, usual.images, _SHARES_RISK / len(classes))
        if usual.images is None:  # Predicted shares stray from true ones as the classifier errs.
            allowed += _BIAS_OF_DOUBT * batch.doubt.mean
        rows = sorted(zip(batch.shares, usual.shares, classes, strict=True), key=lambda r: -r[0])
        larger = [
            f"{share:.0%} {name} (against {expected:.0%})"
            for share, expected, name in rows
            if _cohens_h(share, expected) > allowed
        ]
        if larger:
            yield f"Its class shares differ: it seems to be {listed(larger, _CLASSES_SHOWN)}."


def _is_more_often(batch: Average, usual: Average) -> bool:
    allowed = _HARMLESS_SHARE + _chance(batch.images, usual.images, _RISK)
    return _cohens_h(batch.mean, usual.mean) > allowed


def _is_higher(batch: Average | None, usual: Average | None) -> bool:
    if not batch or not usual:
        return False
    allowed = _HARMLESS_SHIFT + _chance(batch.images, usual.images, _RISK)
    return batch.mean - usual.mean > allowed * math.sqrt(usual.variance)


def _cohens_h(share: float, other: float) -> float:
    """On the arcsine scale, one image has a standard deviation of 1 whatever the share."""
    return 2 * (math.asin(math.sqrt(min(share, 1))) - math.asin(math.sqrt(min(other, 1))))


def _chance(images: float, others: float | None, risk: float) -> float:
    """How far one mean exceeds the other at this risk, in one image's standard deviations."""
    return NormalDist().inv_cdf(1 - risk) * math.sqrt(1 / images + (1 / others if others else 0))
