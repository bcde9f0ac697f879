"""Looking over a sorted pile: by class, by confused pair, and one image at a time."""

from enum import IntEnum
from typing import NamedTuple

import torch
from torch import Tensor

from lira_pl.classifier.decisions import decide
from lira_pl.labelling.journal.record import Answer
from lira_pl.labelling.snapshot import Snapshot

_PAIRS, _LIKELIEST, _NEAREST = 4, 3, 6  # As many as the page has room for.


class Doubt(IntEnum):
    """A part of the sorted pile that is no class and no answer. No `Answer` has its number."""

    UNSURE = -3


UNSURE = Doubt.UNSURE

Name = str | Answer | Doubt


class Tally(NamedTuple):
    name: Name
    images: int  # That are sorted into it.
    labels: int
    # Both are estimates, and None until the estimate has been tested.
    precision: float | None  # The share of those images that belong there.
    recall: float | None  # The share of the images that belong there which are among them.


class Confusion(NamedTuple):
    first: Name
    second: Name
    images: float  # The expected number that are sorted into one and belong in the other.


class Explanation(NamedTuple):
    likeliest: list[tuple[Name, float]]
    nearest: list[int]  # The rows of labelled images.


def tallies(snapshot: Snapshot) -> list[Tally]:
    """A row for each outcome, and then for the unsure images and the skipped ones."""
    names, size = _parts(snapshot), snapshot.pile.size
    parts, labelled = _part_of_each(snapshot), snapshot.labelled[:size]
    guessed = _guessed(snapshot)[:size]
    images, labels, right = (
        parts.bincount(weights, len(names)).tolist()
        for weights in (None, labelled.float(), snapshot.confidence[:size].masked_fill(labelled, 1))
    )
    belonging = snapshot.assessment.probabilities[:size][guessed].sum(0).tolist()
    rows = [Tally(name, images[at], int(labels[at]), None, None) for at, name in enumerate(names)]
    for at, expected in enumerate(belonging if snapshot.estimate else ()):
        # Until a small class has been searched, the model cannot know what it has missed.
        is_known = images[at] and at not in snapshot.assessment.search.classes
        rows[at] = rows[at]._replace(
            precision=right[at] / images[at] if images[at] else None,
            recall=right[at] / (labels[at] + expected) if is_known else None,
        )
    return rows


def confusions(snapshot: Snapshot) -> list[Confusion]:
    if not (snapshot.estimate and snapshot.has_guesses):
        return []
    names, guessed = snapshot.evidence.names, _guessed(snapshot)
    expected = torch.zeros(len(names), len(names)).index_add_(
        0, snapshot.outcomes[guessed], snapshot.assessment.probabilities[guessed]
    )
    worst = (expected + expected.T).triu(1).flatten().topk(_PAIRS)
    return [
        Confusion(names[at // len(names)], names[at % len(names)], images)
        for images, at in zip(worst.values.tolist(), worst.indices.tolist(), strict=True)
        if round(images)
    ]


def browse(snapshot: Snapshot, name: Name, other: Name | None = None) -> list[int]:
    """The rows of a tally, the least sure first. With `other`, those torn between two classes."""
    wanted = torch.tensor([one in (name, other) for one in _parts(snapshot)])
    if other is None:
        shown = wanted[_part_of_each(snapshot)]
    else:
        likeliest = snapshot.assessment.probabilities.topk(2).indices
        shown = wanted[snapshot.outcomes] & wanted[likeliest].all(1)
    rows = shown[: snapshot.pile.size].nonzero()[:, 0]
    return rows[(snapshot.confidence + snapshot.labelled)[rows].argsort(stable=True)].tolist()


def explain(snapshot: Snapshot, row: int) -> Explanation:
    names, points = snapshot.evidence.names, snapshot.learner.geometry.points
    best = snapshot.assessment.probabilities[row].topk(min(_LIKELIEST, len(names)))
    pairs = zip(best.indices.tolist(), best.values.tolist(), strict=True)
    others = snapshot.labelled.nonzero()[:, 0]
    others = others[others != row]
    nearest = others[(points[others] @ points[row]).argsort(descending=True)[:_NEAREST]]
    return Explanation([(names[at], chance) for at, chance in pairs], nearest.tolist())


def _guessed(snapshot: Snapshot) -> Tensor:
    """Marks the images whose probabilities count: those neither labelled nor set aside."""
    return ~(snapshot.labelled | snapshot.assessment.set_aside)


def _parts(snapshot: Snapshot) -> list[Name]:
    return [*snapshot.evidence.names, UNSURE, Answer.SKIP]


def _part_of_each(snapshot: Snapshot) -> Tensor:
    """Each image's place in `_parts`. While no guess is accepted, all are shown in their class."""
    names = _parts(snapshot)
    unsure = (snapshot.decisions == decide.UNSURE) & bool(snapshot.estimate)
    unsure = (unsure | (not snapshot.has_guesses)) & ~snapshot.labelled
    parts = snapshot.outcomes.masked_fill(unsure, names.index(UNSURE))
    return parts.masked_fill(snapshot.skipped, names.index(Answer.SKIP))[: snapshot.pile.size]
