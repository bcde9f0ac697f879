"""Writing CSV, with cells that a spreadsheet shows as text, and never runs as a formula."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from lira_pl.storage.atomic import replacing
from lira_pl.storage.outputs import keeping_edits

_FORMULA = re.compile(r"'*(?![-+][\d.]*(e[-+]?\d+)?\Z)[-+=@\t\r\n]")  # A plain number is harmless.
_FORMULA_STARTS = frozenset("'-+=@\t\r\n")  # A quick first look.
_QUOTED = ',"\r\n'
_LINE_ENDS = "\r\n"
_ROWS_AT_ONCE = 256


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
    """Several lines at a time."""
    for width, alike in groupby(map(tuple, rows), len):
        while batch := list(islice(alike, _ROWS_AT_ONCE)):
            columns = [*map(_cells, zip(*batch, strict=True))]
            if width == 1:  # A blank line would be no row.
                columns = [[cell or '""' for cell in columns[0]]]
            lines = map(",".join, zip(*columns, strict=True) if width else batch)
            yield "\n".join(lines) + "\n"


def _cells(column: Sequence[Any]) -> Sequence[str]:
    """None and NaN are empty. Most columns can be seen to need no work on each cell."""
    kinds = set(map(type, column))
    if kinds <= {int, float} and "nan" not in (texts := list(map(repr, column))):
        return texts
    if kinds == {str} and _FORMULA_STARTS.isdisjoint(map(itemgetter(slice(1)), column)):
        whole = "".join(column)
        if not any(mark in whole for mark in _QUOTED):
            return column
    # The writer quotes a cell for the characters of its own line ending, so it is given both.
    # `writerow` returns what `write` does. A second cell keeps an empty one from being quoted.
    write = csv.writer(SimpleNamespace(write=str), lineterminator=_LINE_ENDS).writerow
    cells = (None if cell != cell else as_text(cell) for cell in column)
    return ["" if c is None else write([c, None]).removesuffix(f",{_LINE_ENDS}") for c in cells]
