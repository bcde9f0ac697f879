"""Means over seeds with their standard errors, and the published figures beside them."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from statistics import fmean
from typing import Any, NamedTuple

from lira_pl.configs import shipped
from lira_pl.report.measures import COVERAGE_METRICS, STANDARD, Measure, promise_behind
from lira_pl.report.table import Cell
from lira_pl.settings.common import DEFAULT_SHOTS

_PUBLISHED_AS = {"lira-literal": "lira"}  # Both are readings of the same paper.
# The papers' splits, with any limits after a +. A bank that names no split is taken at its word.
_PUBLISHED_SPLIT = re.compile(r"(official|split_zhou_\w+|bank)(\+.*)?")
_SHORT_NOTE = "A size is not ranked if its sets cover over half a point less than promised."


class SeedMean(NamedTuple):
    mean: float
    error: float
    published: float | None = None
    failed: int = 0  # Seeds whose selection broke its promise, out of `seeds`.
    seeds: int = 1
    short_coverage: float | None = None  # Beside the size of sets that broke their promise.

    @classmethod
    def of(cls, row: Any, metric: str) -> "SeedMean":
        """From one row of the summary."""
        mean, error = getattr(row, metric), getattr(row, f"{metric}_se")
        failed = getattr(row, f"{metric}_failed", 0)
        return cls(mean, error, published(row, metric), failed, row.seeds, _short([row], metric))

    @classmethod
    def over(cls, episodes: Sequence[Any], metric: str) -> "SeedMean | None":
        """From one method's rows of the results. Each dataset and number of shots counts once.

        A seed's support sets are nested, so its shots are averaged before the error is taken.
        """
        if not episodes:
            return None
        cells: dict[tuple[str, int], list[Any]] = defaultdict(list)
        by_seed: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
        for row in episodes:
            cells[row.source, row.shots].append(row)
            by_seed[row.source][row.seed].append(getattr(row, metric))
        errors = [
            _standard_error([fmean(values) for values in seeds.values()])
            * fmean(dataset == its_dataset for its_dataset, _ in cells)
            for dataset, seeds in by_seed.items()
        ]
        mean = _mean_of_cells(episodes, metric)
        paper = [published(rows[0], metric) for rows in cells.values()]
        known = [0 if math.isnan(figure) else figure for figure in paper if figure is not None]
        figure = fmean(known) if len(known) == len(paper) else None
        return cls(mean, math.hypot(*errors), figure, short_coverage=_short(episodes, metric))

    @property
    def competes(self) -> bool:
        return self.failed < self.seeds and self.short_coverage is None

    def text(self, digits: int = 2) -> str:
        if math.isnan(self.mean):
            return ""
        if self.failed == self.seeds:
            return "✗"
        error = "" if math.isnan(self.error) else f" ± {self.error:.{digits}f}"
        failed = f" ({self.failed}✗)" if self.failed else ""
        short = "" if self.short_coverage is None else f" (covers {self.short_coverage:.1f}%)"
        return f"{self.mean:.{digits}f}{error}{failed}{short}"


def ranked_cells(
    estimates: Sequence[SeedMean | None], measure: Measure = STANDARD["accuracy"]
) -> list[Cell]:
    """The cells of one comparison, with the best two marked."""
    digits, higher = measure.digits, measure.higher_is_better
    scores = [round(one.mean, digits) if one and one.competes else math.nan for one in estimates]
    contenders = {score for score in scores if not math.isnan(score)}
    if measure.name in COVERAGE_METRICS:
        contenders.discard(0)  # Selecting nothing wins nothing.
    is_contest = len(scores) > 1 and higher is not None
    podium = sorted(contenders, reverse=bool(higher))[:2] if is_contest else []

    def cell(estimate: SeedMean, score: float) -> Cell:
        paper = estimate.published
        aside = "" if paper is None else "✗" if math.isnan(paper) else f"{paper:.2f}"
        rank = podium.index(score) + 1 if score in podium else 0
        note = "" if estimate.short_coverage is None else _SHORT_NOTE
        return Cell(estimate.text(digits), rank, aside, note)

    return [cell(e, score) if e else Cell("") for e, score in zip(estimates, scores, strict=True)]


def published(row: Any, metric: str) -> float | None:
    """The papers' figure for a row of the results or the summary. It is NaN for their ✗."""
    if row.variant or row.test_subset or row.calibrator != "none":
        return None
    if not _PUBLISHED_SPLIT.fullmatch(row.split) or not row.is_plain:
        return None
    figures: Any = _published()
    method = _PUBLISHED_AS.get(row.method, row.method)
    for key in (row.backbone, row.tuning, row.dataset, metric, method):
        figures = figures.get(key, {})
    by_shots = dict(zip(DEFAULT_SHOTS, figures, strict=False))
    if row.shots not in by_shots:
        return None
    return math.nan if by_shots[row.shots] is None else by_shots[row.shots]


@cache
def _published() -> dict[str, Any]:
    return shipped("published")


def _mean_of_cells(rows: Sequence[Any], metric: str) -> float:
    """Each dataset and number of shots counts once."""
    cells = defaultdict(list)
    for row in rows:
        cells[row.source, row.shots].append(getattr(row, metric, math.nan))
    return fmean(map(fmean, cells.values()))


def _short(rows: Sequence[Any], metric: str) -> float | None:
    """The sets' coverage, if the metric is their size and they broke their promise."""
    if not (promise := promise_behind(metric)):
        return None
    coverage = _mean_of_cells(rows, promise.column)
    return coverage if coverage < promise.least else None


def _standard_error(values: Sequence[float]) -> float:
    if (count := len(values)) < 2:
        return math.nan
    mean = fmean(values)
    return math.sqrt(sum((value - mean) ** 2 for value in values) / (count - 1) / count)
