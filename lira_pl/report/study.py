"""Results from any number of runs, arranged for comparison."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from lira_pl.configs import shipped
from lira_pl.errors import LiraError, listed
from lira_pl.report.naming import name_series
from lira_pl.report.record import Record
from lira_pl.report.rows import OVERLAP_COLUMNS, as_results, summarise
from lira_pl.report.store import ResultStore
from lira_pl.settings.common import DEFAULT_SHOTS

TITLES = {
    "accuracy": "Accuracy (%)",
    "ece": "ECE (%)",
    "aece": "AECE (%)",
    "nll": "NLL",
    "sel95": "Sel@95 (%)",
    "sel99": "Sel@99 (%)",
}
HIGHER_IS_BETTER = {"accuracy", "sel95", "sel99"}
FEW_SHOTS = 4  # The paper averages reliable coverage over K ≤ 4.


class Study:
    def __init__(
        self,
        results: pd.DataFrame,
        records: Iterable[Record] = (),
        overlaps: Sequence[dict[str, Any]] = (),
        setups: Mapping[str, Mapping[str, Any]] | None = None,
    ):
        names = self._names = name_series(results, setups or {})
        self.results, self.summary = results.merge(names), summarise(results).merge(names)
        self.labels = list(names["label"].unique())
        self.overlaps = pd.DataFrame(overlaps, columns=OVERLAP_COLUMNS).drop_duplicates()
        self.records: dict[tuple[str, int], dict[int, Record]] = {}  # By hash and shots, then seed.
        for record in records:
            row = record.row
            self.records.setdefault((row["config_hash"], row["shots"]), {})[row["seed"]] = record

    @classmethod
    def of(cls, records: Sequence[Record]) -> "Study":
        return cls(as_results([record.row for record in records]), records)

    @classmethod
    def read(cls, folders: Sequence[Path]) -> "Study":
        records, rows, overlaps = [], [], []
        setups: dict[str, dict[str, Any]] = {}
        for folder in folders:
            store = ResultStore(folder)
            setups |= store.setups()
            records += (stored := store.records())
            rows += (found := store.results(r.row for r in stored).to_dict("records"))
            overlaps += (measured := store.overlaps())
            if not found and not measured:
                inside = listed(sorted(file.parent for file in folder.glob("*/results.csv")))
                example = f", such as: {inside}" if inside else ""
                raise LiraError(f"{folder} holds no results. Give a run's --out folder{example}.")
        return cls(as_results(rows), records, overlaps, setups)

    def only(self, episodes: pd.DataFrame) -> "Study":
        """The study of some rows of `results`."""
        part = copy(self)
        part.results, part.summary = episodes, summarise(episodes).merge(self._names)
        return part

    def by_dataset(self) -> Iterator[tuple[str, pd.DataFrame]]:
        """The summary of each condition, with its title."""
        return iter(self.summary.groupby("condition", sort=False))


def is_test_subset(split: str) -> bool:
    """Such a result cannot stand beside a published one."""
    return "+test" in split


def published(row: Any, metric: str) -> float | None:
    """The papers' figure for a row of the summary. It is NaN for their ✗."""
    figures: Any = _published()
    for key in (row.backbone, row.tuning, row.dataset, metric, row.method.removesuffix("-literal")):
        figures = figures.get(key, {})
    by_shots = dict(zip(DEFAULT_SHOTS, figures, strict=False))
    if row.variant or is_test_subset(row.split) or row.shots not in by_shots:
        return None
    return float("nan") if by_shots[row.shots] is None else by_shots[row.shots]


@cache
def _published() -> dict[str, Any]:
    return shipped("published")
