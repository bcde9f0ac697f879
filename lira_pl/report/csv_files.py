"""Reading and writing our own CSV files, whose columns are the fields of a row's model."""

import csv
import logging
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import BaseModel

from lira_pl.errors import LiraError, listed
from lira_pl.storage.spreadsheets import from_text, write_csv

log = logging.getLogger(__name__)


def read_rows(path: Path, kind: type[BaseModel]) -> list[dict[str, Any]]:
    """The typed rows of one of our CSV files. A damaged line is left out, with a warning."""
    if not (header := read_header(path, kind)):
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


def read_header(path: Path, kind: type[BaseModel]) -> list[str]:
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
    write_csv(path, [table.columns, *table.itertuples(index=False)])
