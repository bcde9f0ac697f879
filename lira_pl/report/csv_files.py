"""Reading and writing our own CSV files, whose columns are the fields of a row's model."""

import csv
import io
import logging
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import BaseModel

from lira_pl.errors import LiraError, listed
from lira_pl.storage.spreadsheets import from_text, write_csv

log = logging.getLogger(__name__)

_NUMBER = re.compile(r"[-+.\deE]*|-?inf|nan")  # Or blank, or cut short.


def read_rows(path: Path, kind: type[BaseModel]) -> list[dict[str, Any]]:
    """The typed rows of one of our CSV files. A damaged line is left out, with a warning."""
    reader, rows, damaged = open_table(path, kind), [], []
    while True:
        try:
            if any((cells := next(reader)).values()):
                rows.append(dict(kind(**{name: from_text(cell) for name, cell in cells.items()})))
        except (ValueError, TypeError, AttributeError, csv.Error):  # Too few cells, or too many.
            damaged.append(reader.reader.line_num)
        except StopIteration:
            break
    if damaged:
        log.warning("%s is damaged, and these lines are left out: %s.", path, listed(damaged))
    return rows


def open_table(path: Path, kind: type[BaseModel]) -> csv.DictReader:
    """It has no rows if the file is missing, or was cut short within its header."""
    text = path.read_bytes().decode("utf-8-sig", "replace") if path.exists() else ""
    usual = ",".join(kind.model_fields)
    if usual.startswith(text) or re.fullmatch(rf"{usual}[,\w]*", text):
        return csv.DictReader([])
    reader, header, fields = csv.DictReader(io.StringIO(text, newline="")), [], kind.model_fields
    with suppress(csv.Error):
        header = [*(reader.fieldnames or ())]
    required = {name for name, field in fields.items() if field.is_required()}
    unknown = set(header) - set(fields)
    if kind.model_config.get("extra") == "allow" and header[: len(fields)] == [*fields]:
        # Further metrics follow the usual columns. A column of notes would be lost.
        unknown = _not_metrics(unknown, text)
    if different := (required - set(header)) | unknown:
        raise LiraError(
            f"{path} was not written by lira-pl, or was edited: its columns differ in "
            f"{listed(sorted(different), 3)}. Move it away, or choose another --out."
        )
    return reader


def _not_metrics(names: set[str], text: str) -> set[str]:
    found = {name for name in names if not name.isidentifier()}
    with suppress(csv.Error):
        for row in csv.DictReader(io.StringIO(text, newline="")) if names else ():
            found |= {name for name in names if not _NUMBER.fullmatch(row[name] or "")}
    return found


def write_table(path: Path, table: pd.DataFrame) -> None:
    write_csv(path, [table.columns, *table.itertuples(index=False)])
