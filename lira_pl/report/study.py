"""Results from any number of runs, arranged for comparison."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from lira_pl.configs import shipped
from lira_pl.errors import LiraError
from lira_pl.report.store import Record, ResultStore, as_results, read_rows, summarise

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
OVERLAP_COLUMNS = [
    *["dataset", "backbone", "features", "overlap", "published", "images", "bins"],
    *["split", "encoder_adapter", "config_hash"],
]


class Study:
    def __init__(
        self,
        results: pd.DataFrame,
        records: Iterable[Record] = (),
        overlaps: Sequence[dict[str, Any]] = (),
    ):
        labels = _labels(results)
        self.results = results.assign(label=results["config_hash"].map(labels))
        summary = summarise(results)
        self.summary = summary.assign(label=summary["config_hash"].map(labels))
        self.labels = list(dict.fromkeys(labels.values()))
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
        for folder in folders:
            store = ResultStore(folder)
            records += (stored := store.records())
            rows += (found := store.results(r.row for r in stored).to_dict("records"))
            overlaps += (measured := read_rows(folder / "overlap.csv", OVERLAP_COLUMNS))
            if not found and not measured:
                raise LiraError(f"{folder} holds no results. Give the --out folder of a run.")
        return cls(as_results(rows), records, overlaps)

    def by_dataset(self) -> Iterator[tuple[str, pd.DataFrame]]:
        """The summary of each dataset and backbone, with its title."""
        for (dataset, backbone), summary in self.summary.groupby(
            ["dataset", "backbone"], sort=False
        ):
            yield f"{dataset}, {backbone}", summary


def published(row: Any, metric: str) -> float | None:
    """The papers' figure for a row of the summary. It is NaN for their ✗."""
    figures: Any = _published()
    for key in (row.backbone, row.tuning, row.dataset, metric, row.method.removesuffix("-literal")):
        figures = figures.get(key, {})
    by_shots = dict(zip((1, 2, 4, 8, 16, 32), figures, strict=False))
    if row.variant or row.shots not in by_shots:
        return None
    return float("nan") if by_shots[row.shots] is None else by_shots[row.shots]


@cache
def _published() -> dict[str, Any]:
    return shipped("published")


def _labels(results: pd.DataFrame) -> dict[str, str]:
    """A name for each config hash, which includes the hash only where two would be alike."""
    series = results.drop_duplicates("config_hash")
    names = [
        " ".join(filter(None, [row.method, row.variant, "(tuned)" * (row.tuning == "validation")]))
        for row in series.itertuples()
    ]
    alike = series.assign(name=names).duplicated(["dataset", "backbone", "name"], keep=False)
    return {
        config_hash: f"{name} #{config_hash[:6]}" if ambiguous else name
        for config_hash, name, ambiguous in zip(series["config_hash"], names, alike, strict=True)
    }
