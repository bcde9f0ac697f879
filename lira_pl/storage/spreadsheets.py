"""CSV cells that a spreadsheet shows as text, and never runs as a formula."""

import csv
import re
from collections.abc import Iterable, Sequence
from types import SimpleNamespace

_FORMULA = re.compile(r"'*(?![-+][\d.]*(e[-+]?\d+)?\Z)[-+=@\t\r\n]")  # A plain number is harmless.
_FORMULA_STARTS = frozenset("'-+=@\t\r\n")  # A quick first look.
_LINE_ENDS = "\r\n"


def is_formula(text: str) -> bool:
    return text[:1] in _FORMULA_STARTS and bool(_FORMULA.match(text))


def as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and is_formula(cell) else cell


def from_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and is_formula(cell) else cell


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    """None and NaN are empty cells."""
    return unguarded_csv_text([as_text(c) if c == c else None for c in row] for row in rows)


def unguarded_csv_text(rows: Iterable[Iterable[object]]) -> str:
    """For cells that have been through `as_text`, or that cannot be formulas."""
    lines: list[str] = []
    # The writer quotes a cell for the characters of its own line ending, so it is given both.
    writer = csv.writer(SimpleNamespace(write=lines.append), lineterminator=_LINE_ENDS)
    writer.writerows(rows)
    return "".join([line.removesuffix(_LINE_ENDS) + "\n" for line in lines])
