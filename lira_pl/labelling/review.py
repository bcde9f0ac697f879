"""Looking over a sorted pile: by class, by confused pair, and one image at a time."""

from typing import NamedTuple

import torch

from lira_pl.labelling.journal.record import Answer
from lira_pl.labelling.snapshot import Snapshot

_PAIRS, _LIKELIEST, _NEAREST = 4, 3, 6  # As many as the page has room for.

Name = str | Answer


class Tally(NamedTuple):
    name: Name
    images: int  # That are sorted into it.
    labels: int
    accuracy: float | None  # The estimated share of those images that belong there.


class Confusion(NamedTuple):
    first: Name
    second: Name
    images: float  # The expected number that are sorted into one and belong in the other.


class Explanation(NamedTuple):
    likeliest: list[tuple[Name, float]]
    nearest: list[int]  # The rows of labelled images.


def tallies(snapshot: Snapshot) -> list[Tally]:
    names, size = snapshot.evidence.names, snapshot.pile.size
    outcomes, labelled = snapshot.outcomes[:size], snapshot.labelled[:size]
    right = snapshot.confidence[:size].masked_fill(labelled, 1)
    columns = (
        outcomes.bincount(weights, len(names)).tolist()
        for weights in (None, labelled.float(), right)
    )
    return [
        Tally(name, images, int(labels), expected / images if images else None)
        for name, images, labels, expected in zip(names, *columns, strict=True)
    ]


def confusions(snapshot: Snapshot) -> list[Confusion]:
    names, guessed = snapshot.evidence.names, ~snapshot.labelled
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
    """The rows of a class, the least sure first. With `other`, those torn between the two."""
    names, probabilities = snapshot.evidence.names, snapshot.assessment.probabilities
    wanted = torch.tensor([one in (name, other) for one in names])
    shown = wanted[snapshot.outcomes]
    if other is not None:
        shown &= wanted[probabilities.topk(2).indices].all(1)
    rows = shown[: snapshot.pile.size].nonzero()[:, 0]
    return rows[(snapshot.confidence + snapshot.labelled)[rows].argsort(stable=True)].tolist()


def explain(snapshot: Snapshot, row: int) -> Explanation:
    names, points = snapshot.evidence.names, snapshot.learner.geometry.points
    best = snapshot.assessment.probabilities[row].topk(_LIKELIEST)
    pairs = zip(best.indices.tolist(), best.values.tolist(), strict=True)
    others = snapshot.labelled.nonzero()[:, 0]
    others = others[others != row]
    nearest = others[(points[others] @ points[row]).argsort(descending=True)[:_NEAREST]]
    return Explanation([(names[at], chance) for at, chance in pairs], nearest.tolist())
