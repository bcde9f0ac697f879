"""The files of a results folder.

episodes/CONFIG_HASH/ holds setup.yaml, which says what the hash stands for, and one JSON record for
each finished episode. results.csv is made from the records, and keeps a row whose record is gone.
"""

import csv
import json
import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import BaseModel

from lira_pl.errors import LiraError, listed
from lira_pl.report.ownership import NAMES, is_ours
from lira_pl.report.record import Record
from lira_pl.report.rows import OverlapRow, ResultRow, as_results, episode_key, summarise
from lira_pl.report.rows import COLUMNS as COLUMNS, METRICS as METRICS, TIMES as TIMES  # noqa
from lira_pl.storage.atomic import write_text
from lira_pl.storage.formats import require_format
from lira_pl.storage.outputs import Inputs, claim_output_folder
from lira_pl.storage.spreadsheets import csv_text, from_text
from lira_pl.storage.yaml_files import read_yaml

log = logging.getLogger(__name__)

FORMAT_VERSION = 2


def claim_results_folder(folder: Path, inputs: Inputs = ()) -> None:
    """Make the folder, or refuse it if results would replace an input or someone else's file."""
    # A run can be repeated from its own run.yaml, which names its copies of the constants.
    repeatable = [folder / name for name in ("run.yaml", "constants") if is_ours(folder / name)]
    others = [
        path
        for path in inputs
        if path and path.exists()
        if not any(path.resolve().is_relative_to(own.resolve()) for own in repeatable)
    ]
    claim_output_folder(folder, NAMES, is_ours=is_ours, inputs=others)
    _read_header(folder / "results.csv", ResultRow)
    _read_header(folder / "overlap.csv", OverlapRow)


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
        """By config hash. A damaged setup.yaml is left out, and running its method restores it."""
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

    def results(self, more: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
        """The rows of results.csv, and then these. The records replace any rows that it lost."""
        rows = read_rows(self.folder / "results.csv", ResultRow)
        known = {self.path(*episode_key(row)) for row in rows}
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


def _is_whole(setup: Mapping[str, Any]) -> bool:
    adapter = setup.get("adapter")
    return (
        isinstance(adapter, dict)
        and isinstance(adapter.get("settings"), dict)
        and isinstance(adapter.get("constants", ""), str)
        and "version" in adapter  # It is written last, so a file that was cut short lacks it.
        and isinstance(setup.get("protocol", {}), dict)
    )


def read_rows(path: Path, kind: type[BaseModel]) -> list[dict[str, Any]]:
    """The typed rows of one of our CSV files. A damaged line is left out, with a warning."""
    if not (header := _read_header(path, kind)):
        return []
    rows, damaged = [], []
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        reader = csv.reader(file)
        next(reader)
        while True:
            try:
                if any(cells := next(reader)):
                    rows.append(dict(kind(**dict(zip(header, map(from_text, cells), strict=True)))))
            except (ValueError, csv.Error):
                damaged.append(reader.line_num)
            except StopIteration:
                break
    if damaged:
        log.warning("%s is damaged, and these lines are left out: %s.", path, listed(damaged))
    return rows


def _read_header(path: Path, kind: type[BaseModel]) -> list[str]:
    """The columns, or none if the file is missing or ends within its header."""
    if not path.exists():
        return []
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        line = file.readline()
    if ",".join(kind.model_fields).startswith(line):
        return []
    header = [name.strip('"') for name in line.strip().split(",")]
    required = {name for name, field in kind.model_fields.items() if field.is_required()}
    if different := (required - set(header)) | (set(header) - set(kind.model_fields)):
        raise LiraError(
            f"{path} was not written by lira-pl, or was edited: its columns differ in "
            f"{listed(sorted(different), 3)}. Move it away, or choose another --out."
        )
    return header


def write_table(path: Path, table: pd.DataFrame) -> None:
    write_text(path, csv_text([list(table.columns), *table.itertuples(index=False)]))
