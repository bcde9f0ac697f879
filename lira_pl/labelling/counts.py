"""The number of images in each class, for the whole pile or by a column."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lira_pl.classifier.model import Prediction
from lira_pl.errors import LiraError
from lira_pl.labelling.learning.counting import SortedRows, certified_counts, estimated_counts
from lira_pl.labelling.snapshot import Snapshot
from lira_pl.sources.items import Items
from lira_pl.sources.parts import in_order, require_column

MOST_PARTS = 5000
_NO_VALUE = "(empty)"  # In a table, where an empty part is the whole pile.
LIKELIEST = 3  # The top classes of each prediction that the intervals take into account.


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


def count_classes(
    snapshot: Snapshot, by: str | None = None, results: Sequence[Prediction] = ()
) -> list[Count]:
    """A row for each part and class. Unreadable images are left out.

    A large pile is scaled up from its sample. Its `results`, with their `LIKELIEST` classes, give
    the counts instead, and the intervals of each part where they are narrower.
    """
    pile, certificate, rows = snapshot.pile, snapshot.certificate, _sorted_rows(snapshot)
    require_countable(pile.table, by)
    snapshot.require_guesses()
    cells = [""] * len(pile.table) if by is None else pile.table.columns[by]
    places = {name: place for place, name in enumerate(in_order(cells))}
    part_of = {path: places[cell] for path, cell in zip(pile.table.paths, cells, strict=True)}

    def parts_of(paths: Iterable[str]) -> Tensor:
        return torch.tensor([part_of[path] for path in paths], dtype=torch.long)

    listed = parts_of(picture.name for picture in pile.pictures[: pile.listed])
    parts, unsampled = listed[: pile.size], parts_of(pile.rest.paths).bincount(None, len(places))
    figures = torch.stack(estimated_counts(rows, parts, unsampled))
    if results and pile.rest:
        left, classes = set(pile.rest.paths), snapshot.evidence.classes
        rest = [one for one in results if one.path in left and not one.reason]
        parts = torch.cat([parts, parts_of(one.path for one in rest)])
        if _gains_from_sorting(snapshot):
            whole = rows.with_further(
                _probabilities(rest, classes), snapshot.assessment.calibration
            )
            other = torch.stack(estimated_counts(whole, parts, torch.zeros_like(unsampled)))
            figures = figures.where(_width(figures) < _width(other), other)
        count, low, high = figures
        outcomes = torch.cat([rows.outcomes, _outcomes(rest, classes, count.shape[1])])
        count = _tally(parts, outcomes, like=count)
        figures = torch.stack([count, low.minimum(count), high.maximum(count)])
    # Images that were singled out are no part of the sample, but their answers are facts.
    known = _checked(snapshot)[: pile.listed]
    answers = snapshot.outcomes[: pile.listed][known]
    figures = figures.maximum(_tally(listed[known], answers, like=figures[0]))
    if certificate:  # An audit has the whole pile.
        most_wrong = round((1 - certificate.at_least) * pile.size)
        certified = certified_counts(rows, parts, most_wrong, len(places))
        figures = torch.stack([*figures.clamp(*certified), *certified])
    labels = [*snapshot.evidence.classes, None][: figures.shape[2]]
    names = product([None] if by is None else places, labels)
    table = zip(names, figures.flatten(1).T.tolist(), strict=True)
    return [Count(part, label, *some) for (part, label), some in table]


def _gains_from_sorting(snapshot: Snapshot) -> bool:
    """Whether the classifier's view of the images beyond the sample can narrow an interval.

    No answer has tested how well it finds those that are "none of these".
    """
    is_tested = snapshot.estimate and snapshot.assessment.askable.any()
    return bool(is_tested and not snapshot.unknown.any())


def as_table(counts: Sequence[Count]) -> Iterator[Sequence[object]]:
    """The rows of counts.csv."""
    yield Count._fields
    yield from (one._replace(part=_NO_VALUE) if one.part == "" else one for one in counts)


def _sorted_rows(snapshot: Snapshot) -> SortedRows:
    size, beyond = snapshot.pile.size, len(snapshot.pile.rest)
    answered, outcomes = _checked(snapshot)[:size], snapshot.outcomes[:size]
    return SortedRows.of(snapshot.assessment, answered, outcomes, beyond)


def _checked(snapshot: Snapshot) -> Tensor:
    """Marks the labelled images, apart from the hits of a search that were labelled in bulk."""
    return snapshot.evidence.outcomes(snapshot.evidence.checked, len(snapshot.labels)) >= 0


def _tally(parts: Tensor, outcomes: Tensor, like: Tensor) -> Tensor:
    return torch.zeros_like(like).index_put_((parts, outcomes), torch.tensor(1), accumulate=True)


def _outcomes(results: Sequence[Prediction], classes: Sequence[str], kinds: int) -> Tensor:
    """An unknown image is "none of these", if that is one of the `kinds`."""
    places = {name: place for place, name in enumerate([*classes, None][:kinds])}
    names = (
        None if one.decision == "unknown" and None in places else one.predicted for one in results
    )
    return torch.tensor([places[name] for name in names], dtype=torch.long)


def _probabilities(results: Sequence[Prediction], classes: Sequence[str]) -> Tensor:
    places = {name: place for place, name in enumerate(classes)}
    chances = np.zeros((len(results), len(classes)), np.float32)
    for row, one in enumerate(results):
        for name, chance in (*(one.top or ()), (one.predicted, one.confidence)):
            chances[row, places[name]] = chance
    return torch.from_numpy(chances)


def _width(figures: Tensor) -> Tensor:
    """Of each part's intervals together."""
    _, low, high = figures
    return (high - low).sum(1, keepdim=True)
