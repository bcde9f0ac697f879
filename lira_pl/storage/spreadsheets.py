"""Writing CSV, with cells that a spreadsheet shows as text, and never runs as a formula."""

import csv
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import SimpleNamespace

from lira_pl.storage.atomic import replacing
from lira_pl.storage.outputs import keeping_edits

_FORMULA = re.compile(r"'*(?![-+][\d.]*(e[-+]?\d+)?\Z)[-+=@\t\r\n]")  # A plain number is harmless.
_FORMULA_STARTS = frozenset("'-+=@\t\r\n")  # A quick first look.
_LINE_ENDS = "\r\n"


def is_formula(text: str) -> bool:
    return text[:1] in _FORMULA_STARTS and bool(_FORMULA.match(text))


def as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and is_formula(cell) else cell


def from_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and is_formula(cell) else cell


def write_csv(
    path: Path,
    rows: Iterable[Iterable[object]],
    *,
    encoding: str = "utf-8",
    errors: str = "backslashreplace",
    keep_edits: bool = False,
) -> None:
    """Stream the rows into the file, whole or not at all.

    Excel takes UTF-8 for a local code page unless the `encoding` is "utf-8-sig". With `keep_edits`,
    an earlier file that a person has changed is kept aside.
    """
    with (
        (keeping_edits if keep_edits else replacing)(path) as draft,
        draft.open("w", encoding=encoding, errors=errors, newline="") as file,
    ):
        file.writelines(_lines(rows))


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    return "".join(_lines(rows))


def _lines(rows: Iterable[Iterable[object]]) -> Iterator[str]:
    """None and NaN are empty cells."""
    # The writer quotes a cell for the characters of its own line ending, so it is given both.
    # `writerow` returns what `write` does, which here is the line.
    writer = csv.writer(SimpleNamespace(write=str), lineterminator=_LINE_ENDS)
    for row in rows:
        cells = [
            None if c != c else as_text(c) if isinstance(c, str) and c[:1] in _FORMULA_STARTS else c
            for c in row
        ]
        yield writer.writerow(cells).removesuffix(_LINE_ENDS) + "\n"
