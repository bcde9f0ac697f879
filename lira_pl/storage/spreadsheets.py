"""CSV cells that a spreadsheet shows as text, and never runs as a formula."""

import csv
import re
from collections.abc import Iterable, Sequence
from types import SimpleNamespace

_FORMULA = re.compile(r"'*(?![-+][\d.]*(e[-+]?\d+)?\Z)[-+=@\t\r\n]")  # A plain number is harmless.
_LINE_ENDS = "\r\n"


def as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def from_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    """None and NaN are empty cells."""
    lines: list[str] = []
    # The writer quotes a cell for the characters of its own line ending, so it is given both.
    writer = csv.writer(SimpleNamespace(write=lines.append), lineterminator=_LINE_ENDS)
    writer.writerows([as_text(cell) if cell == cell else None for cell in row] for row in rows)
    return "".join(line.removesuffix(_LINE_ENDS) + "\n" for line in lines)
