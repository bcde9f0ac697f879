"""How well a classifier did on labelled images that it was not fitted on."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lira_pl.errors import listed, printable

_CLASSES_SHOWN, _CONFUSIONS_SHOWN = 20, 5


class ClassScore(NamedTuple):
    label: Any
    images: int
    accuracy: float
    accepted: float  # The share of its images.


class Mistake(NamedTuple):
    label: Any
    predicted: Any
    images: int


class Suspect(NamedTuple):
    """A support image whose label looks wrong."""

    item: str
    label: Any
    looks_like: Any
    confidence: float


@dataclass(frozen=True)
class Scorecard:
    images: int
    accuracy: float
    accepted: float  # The share of the images.
    accepted_accuracy: float  # NaN if none is accepted.
    classes_alike: bool  # Whether these three weigh every class alike, or every image.
    per_class: list[ClassScore]  # The worst class comes first.
    confusions: list[Mistake]  # So does the commonest mistake.
    untested: list[Any]  # The classes that had no image here.
    suspects: list[Suspect]

    @classmethod
    def of(
        cls,
        classes: Sequence[Any],
        outcomes: Sequence[tuple[Any, Any, bool]],
        classes_alike: bool = False,
        suspects: Iterable[Suspect] = (),
    ) -> "Scorecard":
        """`outcomes` holds each image's label, its predicted class, and whether it is accepted."""
        labels = {label: at for at, label in enumerate(dict.fromkeys(o[0] for o in outcomes))}
        index = np.array([labels[label] for label, _, _ in outcomes])
        right = np.array([label == predicted for label, predicted, _ in outcomes])
        accepted, sizes = np.array([outcome[2] for outcome in outcomes]), np.bincount(index)
        weights = 1 / sizes[index] if classes_alike else np.ones(len(index))
        shares = ((np.bincount(index, values) / sizes).tolist() for values in (right, accepted))
        wrong = Counter(outcome[:2] for outcome in outcomes if outcome[0] != outcome[1])
        return cls(
            len(outcomes),
            float(np.average(right, weights=weights)),
            float(np.average(accepted, weights=weights)),
            float(np.average(right, weights=weights * accepted)) if accepted.any() else math.nan,
            classes_alike,
            sorted(map(ClassScore, labels, sizes.tolist(), *shares), key=lambda one: one.accuracy),
            [Mistake(*pair, images) for pair, images in wrong.most_common()],
            [label for label in classes if label not in labels],
            sorted(suspects, key=lambda suspect: -suspect.confidence),
        )

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "Scorecard":
        kinds = {"per_class": ClassScore, "confusions": Mistake, "suspects": Suspect}
        lists = {name: [kind(*row) for row in stored[name]] for name, kind in kinds.items()}
        return cls(**{**stored, **lists})

    def __str__(self) -> str:
        of_those = f", and {self.accepted_accuracy:.1%} of those are right" if self.accepted else ""
        text = (
            f"{self.images} images: accuracy {self.accuracy:.1%}; {self.accepted:.1%} are sure "
            f"enough to be accepted{of_those}."
        )
        if self.classes_alike and len({one.images for one in self.per_class}) > 1:
            text += " Every class counts alike."
        if self.untested:
            text += f"\nThese classes could not be tested: {listed(self.untested, _CLASSES_SHOWN)}."
        return text

    def details(self) -> str:
        """A line for each of the worst classes, and the pairs that are confused most."""
        lines = ["  Accuracy  Accepted  Images  Class"]
        lines += [
            f"  {one.accuracy:8.1%}  {one.accepted:8.1%}  {one.images:6}  {printable(one.label)}"
            for one in self.per_class[:_CLASSES_SHOWN]
        ]
        if (others := len(self.per_class) - _CLASSES_SHOWN) > 0:
            lines.append(f"  The other {others} classes did at least as well.")
        if self.confusions:
            pairs = (f"{label} taken for {other} ({n})" for label, other, n in self.confusions)
            lines.append(f"Confused most: {listed(pairs, _CONFUSIONS_SHOWN)}")
        return "\n".join(lines)
