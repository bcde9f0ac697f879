"""The number of images in each class, for the whole pile or by a column."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import torch

from lira_pl.errors import LiraError
from lira_pl.labelling.learning.counting import SortedRows, certified_counts, estimated_counts
from lira_pl.labelling.snapshot import Snapshot
from lira_pl.sources.items import Items
from lira_pl.sources.parts import in_order, require_column

MOST_PARTS = 5000


class Count(NamedTuple):
    part: str | None  # The column's value, or None for the whole pile.
    label: str | None  # None for "none of these".
    count: int  # type: ignore[assignment]  # The images that are sorted there.
    low: int  # A 95% interval for the images that belong there.
    high: int
    # During an audit, bounds that do not rely on the model. All hold if its certificate does.
    at_least: int | None = None
    at_most: int | None = None


def require_countable(table: Items, by: str | None) -> None:
    require_column(by, table.columns)
    if by is not None and (parts := len(set(table.columns[by]))) > MOST_PARTS:
        raise LiraError(
            f"The column {by!r} has {parts} different values, and counts take at most "
            f"{MOST_PARTS}. Choose a coarser one, such as a month in place of a time."
        )


def count_classes(snapshot: Snapshot, by: str | None = None) -> list[Count]:
    """A row for each part and class. Unreadable images are left out."""
    pile, certificate = snapshot.pile, snapshot.certificate
    require_countable(pile.table, by)
    names: Sequence[str | None] = [None]
    parts = torch.zeros(pile.size, dtype=torch.long)
    if by is not None:
        cells = dict(zip(pile.table.paths, pile.table.columns[by], strict=True))
        names = in_order(cells.values())
        places = {name: place for place, name in enumerate(names)}
        parts = torch.tensor([places[cells[one.name]] for one in pile.pictures[: pile.size]])
    unsampled = torch.zeros(len(names), dtype=torch.long)
    answered, outcomes = snapshot.labelled[: pile.size], snapshot.outcomes[: pile.size]
    rows = SortedRows.of(snapshot.assessment, answered, outcomes)
    counts, *bounds = estimated_counts(rows, parts, unsampled)
    if certificate:
        most_wrong = round((1 - certificate.at_least) * pile.size)
        certified = certified_counts(rows, parts, unsampled, most_wrong)
        bounds = [*(end.clamp(*certified) for end in bounds), *certified]
    labels = [*snapshot.evidence.classes, None][: counts.shape[1]]
    figures = torch.stack([counts, *bounds], 2).flatten(0, 1).tolist()
    return [Count(*cell, *some) for cell, some in zip(product(names, labels), figures, strict=True)]


def as_table(counts: Sequence[Count]) -> Iterator[Sequence[object]]:
    """The rows of counts.csv."""
    yield Count._fields
    yield from counts
