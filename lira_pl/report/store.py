"""The files under --out.

episodes/CONFIG_HASH/ holds setup.yaml, which says what the hash stands for, and one JSON record for
each finished episode. The CSV files are made from the records, and never lose a row.
"""

import csv
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from lira_pl.errors import LiraError, listed
from lira_pl.storage.atomic import write_text
from lira_pl.storage.formats import require_format
from lira_pl.storage.spreadsheets import csv_text, from_text
from lira_pl.storage.yaml_files import read_yaml

FORMAT_VERSION = 1

METRICS = ["accuracy", "ece", "aece", "nll", "brier", "aurc", "sel95", "sel99"]
MEASURES = [*METRICS, "sel95_accuracy", "sel99_accuracy"]
TIMES = ["fit_seconds", "predict_seconds"]
COUNTS = ["shots", "seed", "n_support", "n_test"]
COLUMNS = [
    *["dataset", "backbone", "method", *COUNTS, *MEASURES, "tuning", *TIMES],
    *["variant", "config_hash", "split", "in_calibration_pool"],
]
EPISODE = ["config_hash", "shots", "seed"]
SERIES = ["dataset", "backbone", "method", "variant", "tuning", "config_hash", "split"]


@dataclass
class Record:
    """One method on one episode."""

    row: dict[str, Any]  # Of results.csv.
    reliability: list[list[float]]  # By bin: images, summed confidence, right answers.
    risk: list[float]  # The error rate at 1%, 2%, ... 100% coverage.
    mistakes: list[dict[str, Any]]  # The most confident ones.
    settings: dict[str, Any]  # After any tuning.
    history: list[dict[str, float]] = field(default_factory=list)  # Of training, by epoch.


@dataclass(frozen=True)
class ResultStore:
    folder: Path

    def series_folder(self, config_hash: str) -> Path:
        return self.folder / "episodes" / config_hash

    def path(self, config_hash: str, shots: int, seed: int, suffix: str = ".json") -> Path:
        return self.series_folder(config_hash) / f"shots{shots}-seed{seed}{suffix}"

    def save(self, record: Record) -> None:
        content = {"format_version": FORMAT_VERSION, **asdict(record)}
        content["row"] = {key: None if v != v else v for key, v in record.row.items()}
        write_text(
            self.path(*(record.row[key] for key in EPISODE)), json.dumps(content, default=str)
        )

    def load(self, path: Path) -> Record | None:
        """A missing or damaged record is an episode that is still to be run."""
        try:
            content = json.loads(path.read_bytes())
            version = content.pop("format_version")
        except (OSError, ValueError, KeyError):
            return None
        require_format(version, FORMAT_VERSION, path)
        return Record(**content)

    def records(self) -> list[Record]:
        paths = sorted(self.folder.glob("episodes/*/shots*.json"))
        return [record for path in paths if (record := self.load(path))]

    def setups(self) -> dict[str, dict[str, Any]]:
        return {p.parent.name: read_yaml(p) for p in self.folder.glob("episodes/*/setup.yaml")}

    def results(self, more: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
        """The rows of results.csv, and then these."""
        return as_results([*read_rows(self.folder / "results.csv", COLUMNS), *more])

    def write_results(self, results: pd.DataFrame) -> None:
        write_table(self.folder / "results.csv", results)
        write_table(self.folder / "summary.csv", summarise(results))


def as_results(rows: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """One typed row an episode, in the order of first appearance. A later row is the one kept."""
    try:
        typed = {
            (row["config_hash"], int(row["shots"]), int(row["seed"])): _typed(row) for row in rows
        }
    except (ValueError, TypeError) as error:
        raise LiraError(f"A results.csv is damaged ({error}). Mend it, or move it away.") from error
    return pd.DataFrame(typed.values(), columns=COLUMNS)


def _typed(row: Mapping[str, Any]) -> dict[str, Any]:
    numbers = {
        key: math.nan if row[key] in ("", None) else float(row[key]) for key in MEASURES + TIMES
    }
    counts = {key: int(row[key]) for key in COUNTS}
    pooled = str(row["in_calibration_pool"]).lower() == "true"
    return {**row, **numbers, **counts, "in_calibration_pool": pooled}


def summarise(results: pd.DataFrame) -> pd.DataFrame:
    """Mean and standard error over the seeds, and the seeds whose selection broke its promise."""
    failed = {f"sel{n}_failed": results[f"sel{n}_accuracy"] < n for n in (95, 99)}
    groups = results.assign(**failed).groupby([*SERIES, "in_calibration_pool", "shots"], sort=False)
    columns = {"seeds": groups.size()}
    for name in MEASURES + TIMES:
        columns |= {name: groups[name].mean(), f"{name}_se": groups[name].sem()}
    return pd.DataFrame(columns | {name: groups[name].sum() for name in failed}).reset_index()


def read_rows(path: Path, columns: Sequence[str]) -> list[dict[str, Any]]:
    if not path.exists():
        return []
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        reader = csv.DictReader(file, restval="")
        if different := set(columns) ^ set(reader.fieldnames or ()):
            raise LiraError(
                f"{path} was not written by lira-pl, or was edited: its columns differ in "
                f"{listed(sorted(different), 3)}. Move it away, or choose another --out."
            )
        return [{key: from_text(row[key]) for key in columns} for row in reader]


def write_table(path: Path, table: pd.DataFrame) -> None:
    write_text(path, csv_text([list(table.columns), *table.itertuples(index=False)]))
