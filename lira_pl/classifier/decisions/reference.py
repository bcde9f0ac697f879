"""What a promise was made for, and the tests of whether a batch is like that.

A difference counts only if chance does not explain it and it is also large enough to matter. So a
small batch seldom raises the alarm by luck, and a large one never by its size alone.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

from torch import Tensor

from lira_pl.errors import listed

FEWEST_IMAGES = 10  # A handful may well be of one class, or hard. Only their look is compared.

_HARMLESS = 0.2  # Cohen's "small" effect: his h between shares, and his d between means.
_LEAST_SHIFT = 0.01  # Of a mean, however little the images vary: one point of confidence.
# Each test's risk of an alarm by chance. These and the bias come from benchmarks/batches.py.
_SHARES_RISK, _MEAN_RISK, _UNKNOWN_RISK = 0.03, 0.005, 0.001
_BIAS = 0.7  # Predicted shares stray from the true ones by up to this h for each unit of doubt.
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
        profile: dict[str, Any] = {
            name: value if name in ("shares", "images") else value and Average(*value)
            for name, value in stored["profile"].items()
        }
        return cls(**{**stored, "profile": Profile(**profile)})

    def differences(self, batch: Profile, classes: Sequence[Any]) -> list[str]:
        """A sentence for each way in which the batch differs."""
        found = [*self._in_look(batch)]
        if batch.doubt and batch.doubt.images >= FEWEST_IMAGES:
            found += self._in_doubt(batch.doubt)
            found += self._in_shares(batch.shares or [], batch.doubt, classes)
        return found

    def _in_look(self, batch: Profile) -> Iterator[str]:
        usual = self.profile
        if batch.unknown and usual.unknown and _is_more_often(batch.unknown, usual.unknown):
            yield (
                f"About {batch.unknown.mean:.0%} of its images are unknown, where "
                f"{usual.unknown.mean:.0%} were expected."
            )
        signs = (batch.novelty, usual.novelty), (batch.remoteness, usual.remoteness)
        if any(new and old and _is_higher(new, old) for new, old in signs):
            yield f"Its images look unlike {self.source}."

    def _in_doubt(self, doubt: Average) -> Iterator[str]:
        if (usual := self.profile.doubt) and _is_higher(doubt, usual):
            yield (
                f"Its images are harder: the mean confidence is {1 - doubt.mean:.0%}, against "
                f"{1 - usual.mean:.0%}."
            )

    def _in_shares(
        self, shares: Sequence[float], doubt: Average, classes: Sequence[Any]
    ) -> Iterator[str]:
        if not (usual := self.profile).shares:
            return
        # A probability varies less than a count of 0 or 1 does, by about the confidence.
        by_chance = _chance(doubt.images, usual.images, _SHARES_RISK / len(classes))
        allowed = (1 - doubt.mean) * by_chance + (0 if usual.images else _BIAS * doubt.mean)
        rows = sorted(zip(shares, usual.shares, classes, strict=True), key=lambda row: -row[0])
        larger = [
            f"{share:.0%} {name} (against {expected:.0%})"
            for share, expected, name in rows
            if _cohens_h(share, expected) > max(allowed, _HARMLESS)
        ]
        if larger:
            yield f"Its class shares differ: it seems to be {listed(larger, _CLASSES_SHOWN)}."


def _is_more_often(batch: Average, usual: Average) -> bool:
    allowed = max(_chance(batch.images, usual.images, _UNKNOWN_RISK), _HARMLESS)
    return _cohens_h(batch.mean, usual.mean) > allowed


def _is_higher(batch: Average, usual: Average) -> bool:
    allowed = max(_chance(batch.images, usual.images, _MEAN_RISK), _HARMLESS)
    # One or two images show no variance, so the batch is given at least the usual one.
    deviation = math.sqrt((max(batch.variance, usual.variance) + usual.variance) / 2)
    return batch.mean - usual.mean > max(allowed * deviation, _LEAST_SHIFT)


def _cohens_h(share: float, other: float) -> float:
    """On the arcsine scale, one image has a standard deviation of 1 whatever the share."""
    return 2 * (math.asin(math.sqrt(min(share, 1))) - math.asin(math.sqrt(min(other, 1))))


def _chance(images: float, others: float | None, risk: float) -> float:
    """How far one mean exceeds the other at this risk, in one image's standard deviations."""
    return NormalDist().inv_cdf(1 - risk) * math.sqrt(1 / images + (1 / others if others else 0))
