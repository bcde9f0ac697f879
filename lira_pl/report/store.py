"""The files of a results folder.

episodes/CONFIG_HASH/ holds setup.yaml, which says what the hash stands for, and one JSON record for
each finished episode. results.csv is made from the records, and keeps a row whose record is gone.
"""

import json
import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd
from pydantic import BaseModel, FiniteFloat, model_validator

from lira_pl.errors import LiraError
from lira_pl.report.csv_files import open_table, read_rows, write_table
from lira_pl.report.record import Record
from lira_pl.report.rows import (
    ClassRow,
    EpisodeKey,
    OverlapRow,
    ResultRow,
    as_results,
    episode_key,
    summarise,
)
from lira_pl.storage.atomic import write_text
from lira_pl.storage.formats import require_format
from lira_pl.storage.hashing import fingerprint
from lira_pl.storage.legacy import is_result
from lira_pl.storage.outputs import Inputs, claim_output_folder
from lira_pl.storage.yaml_files import read_yaml, write_yaml

log = logging.getLogger(__name__)

FORMAT_VERSION = 3
NAMES = (
    *("results.csv", "summary.csv", "per_class.csv", "predictions.csv", "overlap.csv", "run.yaml"),
    *("report.html", "tables.md", "tables.tex", "tables", "figures"),
    *("episodes", "constants", "histograms", "wandb"),
)


def claim_results_folder(folder: Path, inputs: Inputs = ()) -> None:
    """Make the folder, or refuse it if results would replace an input or someone else's file."""
    # A run can be repeated from its own run.yaml, which names its copies of the constants.
    repeatable = [folder / name for name in ("run.yaml", "constants") if is_result(folder / name)]
    others = [
        path
        for path in inputs
        if path and path.exists()
        if not any(path.resolve().is_relative_to(own.resolve()) for own in repeatable)
    ]
    claim_output_folder(folder, NAMES, is_ours=is_result, inputs=others)
    open_table(folder / "results.csv", ResultRow)
    open_table(folder / "overlap.csv", OverlapRow)


class Histogram(BaseModel, defer_build=True):
    """The share of the same-class and of the different-class pairs in each bin of cosines."""

    format_version: int = FORMAT_VERSION
    edges: list[FiniteFloat]
    same: list[FiniteFloat]
    different: list[FiniteFloat]

    @model_validator(mode="after")
    def _has_a_share_for_each_bin(self) -> Self:
        if not len(self.edges) - 1 == len(self.same) == len(self.different):
            raise ValueError("the edges do not match the bins")
        return self


@dataclass(frozen=True)
class ResultStore:
    folder: Path

    def series_folder(self, config_hash: str) -> Path:
        return self.folder / "episodes" / config_hash

    def path(self, config_hash: str, shots: int, seed: int, suffix: str = ".json") -> Path:
        return self.series_folder(config_hash) / f"shots{shots}-seed{seed}{suffix}"

    def save(self, record: Record) -> None:
        content = {"format_version": FORMAT_VERSION, **vars(record)}
        content["row"] = {key: None if v != v else v for key, v in record.row.items()}
        text = json.dumps(content, default=str, separators=(",", ":"))
        write_text(self.path(*episode_key(record.row)), text)

    def load(self, path: Path) -> Record | None:
        """A missing, damaged or misplaced record is an episode that is still to be run."""
        try:
            content = json.loads(path.read_bytes())
            require_format(int(content["format_version"]), FORMAT_VERSION, path)
            record = Record(**content)
        except LiraError:
            raise
        except (OSError, ValueError, LookupError, TypeError, OverflowError, RecursionError):
            return None
        return record if path == self.path(*episode_key(record.row)) else None

    def records(self) -> list[Record]:
        paths = sorted(self.folder.glob("episodes/*/shots*.json"))
        return [record for path in paths if (record := self.load(path))]

    def setups(self) -> dict[str, dict[str, Any]]:
        """Each setup.yaml, by config hash. A damaged one is left out until its method is rerun."""
        found = {}
        for path in self.folder.glob("episodes/*/setup.yaml"):
            try:
                setup = read_yaml(path)
            except LiraError:
                setup = {}
            if _is_whole(setup):
                found[path.parent.name] = setup
            else:
                log.warning("%s is damaged, so the report knows less about those results.", path)
        return found

    def write_setups(self, setups: Mapping[str, Mapping[str, Any]]) -> None:
        for config_hash, setup in setups.items():
            write_yaml(self.series_folder(config_hash) / "setup.yaml", setup)

    def holds_a_run(self) -> bool:
        """Whether results were measured here, and not only merged from other folders."""
        measured = [self.folder / "run.yaml", self.folder / "overlap.csv"]
        return any(map(Path.exists, measured)) or any(self.folder.glob("episodes/*/shots*.json"))

    def results(self, more: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
        """The rows of results.csv, and then these. The records replace any rows that it lost."""
        rows = read_rows(table := self.folder / "results.csv", ResultRow)
        # Without the end of its line, the last number may have been cut short.
        whole = rows if rows and table.read_bytes().endswith(b"\n") else rows[:-1]
        known = {self.path(*episode_key(row)) for row in whole}
        more = list(more)
        known |= {self.path(*episode_key(row)) for row in more}
        unlisted = sorted(set(self.folder.glob("episodes/*/shots*.json")) - known)
        restored = [record.row for path in unlisted if (record := self.load(path))]
        return as_results([*rows, *restored, *more])

    def write_results(self, results: pd.DataFrame) -> None:
        write_table(self.folder / "results.csv", results)
        write_table(self.folder / "summary.csv", summarise(results))

    def overlaps(self) -> list[dict[str, Any]]:
        return read_rows(self.folder / "overlap.csv", OverlapRow)

    def per_class(self) -> dict[EpisodeKey, list[list[Any]]]:
        """The lines of per_class.csv, by episode."""
        lines: dict[EpisodeKey, list[list[Any]]] = {}
        for row in read_rows(self.folder / "per_class.csv", ClassRow):
            lines.setdefault(episode_key(row), []).append(list(row.values()))
        return lines

    def save_histogram(self, row: Mapping[str, Any], histogram: Histogram) -> None:
        write_text(self._histogram_path(row), histogram.model_dump_json())

    def histograms(self, rows: Iterable[Mapping[str, Any]]) -> dict[tuple[str, str], Histogram]:
        """The saved histograms of these rows of overlap.csv, by config hash and feature set."""
        found = {}
        for row in rows:
            path = self._histogram_path(row)
            try:
                histogram = Histogram.model_validate_json(path.read_bytes())
            except (OSError, ValueError):
                continue
            require_format(histogram.format_version, FORMAT_VERSION, path)
            found[row["config_hash"], row["features"]] = histogram
        return found

    def _histogram_path(self, row: Mapping[str, Any]) -> Path:
        name = fingerprint([row["config_hash"], row["features"]])
        return self.folder / "histograms" / f"{name}.json"


def _is_whole(setup: Mapping[str, Any]) -> bool:
    adapter = setup.get("adapter")
    return (
        isinstance(adapter, dict)
        and isinstance(adapter.get("settings"), dict)
        and isinstance(adapter.get("constants", ""), str)
        and "version" in adapter  # It is written last, so a file that was cut short lacks it.
        and isinstance(setup.get("protocol", {}), dict)
        and isinstance(setup.get("scoring", {}), dict)
    )
