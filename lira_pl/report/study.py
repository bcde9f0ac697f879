"""Results from any number of runs, arranged for comparison."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import pandas as pd

from lira_pl.errors import LiraError, listed
from lira_pl.report.joining import joined, latest_hashes
from lira_pl.report.measures import measures_of
from lira_pl.report.naming import Setups, method_name, name_series
from lira_pl.report.record import Record
from lira_pl.report.rows import OVERLAP_COLUMNS, EpisodeKey, as_results, episode_key, summarise
from lira_pl.report.store import Histogram, ResultStore
from lira_pl.storage.ledger import LEDGER

log = logging.getLogger(__name__)


class Study:
    """`results` has a row for each episode, and `summary` one for each series and number of shots.

    Both also have the columns that `naming.name_series` works out. `rows` has not, and holds
    the episodes as results.csv does, before any are joined.
    """

    def __init__(
        self,
        results: pd.DataFrame,
        records: Sequence[Record] = (),
        setups: Setups | None = None,
        display_names: Mapping[str, str] | None = None,
    ):
        self.rows, self.setups = results, setups or {}
        latest = latest_hashes(results, self.setups)
        results = joined(results, self.setups, latest)
        self.measures = measures_of(results, self.setups.values())
        classes = {record.row["config_hash"]: record.class_names for record in records}
        names = name_series(results, self.setups, classes, display_names or {})
        self.results, self.summary = results.merge(names), summarise(results).merge(names)
        self.overlaps = pd.DataFrame(columns=OVERLAP_COLUMNS)
        self.histograms: dict[tuple[str, str], Histogram] = {}  # By config hash and feature set.
        # Lines of per_class.csv. A merged report has these, and no records to make them from.
        self.per_class: dict[EpisodeKey, list[list[Any]]] = {}
        self.record_of = {episode_key(record.row): record for record in records}
        self._records: dict[tuple[str, int], dict[int, Record]] = {}
        for config_hash, shots, seed in map(episode_key, self.rows.to_dict("records")):
            if record := self.record_of.get((config_hash, shots, seed)):
                self._records.setdefault((latest[config_hash], shots), {})[seed] = record

    @classmethod
    def of(
        cls,
        records: Sequence[Record],
        display_names: Mapping[str, str] | None = None,
        setups: Setups | None = None,
    ) -> Self:
        return cls(as_results(record.row for record in records), records, setups, display_names)

    @classmethod
    def read(cls, folders: Sequence[Path], display_names: Mapping[str, str] | None = None) -> Self:
        records, rows, overlaps = [], [], []
        per_class: dict[EpisodeKey, list[list[Any]]] = {}
        setups: dict[str, dict[str, Any]] = {}
        histograms: dict[tuple[str, str], Histogram] = {}
        for store in map(ResultStore, folders):
            stored, measured = store.records(), store.overlaps()
            found = store.results(record.row for record in stored).to_dict("records")
            if not found and not measured:
                # A command that was refused leaves a marked, empty folder, which `runs/*` names.
                if not (store.folder / LEDGER).exists():
                    raise _no_results(store.folder)
                log.warning("%s holds no results, so it is left out.", store.folder)
            if sum(bool(record.confusion) for record in stored) < len(found):
                per_class |= store.per_class()
            records += stored
            rows += found
            overlaps += measured
            setups |= store.setups()
            histograms |= store.histograms(measured)
        if not (rows or overlaps):
            raise _no_results(folders[0])
        study = cls(as_results(rows), records, setups, display_names)
        study.histograms, study.per_class = histograms, per_class
        study.overlaps = pd.DataFrame(overlaps, columns=OVERLAP_COLUMNS).drop_duplicates(
            ["config_hash", "features"], keep="last"
        )
        return study

    def records(self, row: Any) -> list[Record]:
        """The records of the seeds behind one row of the summary."""
        return list(self._records.get((row.config_hash, row.shots), {}).values())

    def by_dataset(self) -> Iterator[tuple[str, pd.DataFrame]]:
        """The summary of each condition, with its title."""
        return iter(self.summary.groupby("condition", sort=False))


def find_label(rows: pd.DataFrame, wanted: str) -> str | None:
    """The label of the method that the user means, among rows of the results or the summary."""
    series = rows.drop_duplicates("config_hash").to_dict("records")
    exact = [one for one in series if wanted in (one["name"], one["label"])]
    # A method that ran with several constants files is meant with the last of them.
    current = [one for one in series if method_name(one) == wanted and not one["earlier"]]
    return (exact or current)[-1]["label"] if exact or current else None


def _no_results(folder: Path) -> LiraError:
    inside = listed(sorted(file.parent for file in folder.glob("*/results.csv")))
    example = f", such as: {inside}" if inside else ""
    return LiraError(f"{folder} holds no results. Give a run's --out folder{example}.")
