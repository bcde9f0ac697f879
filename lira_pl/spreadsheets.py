"""CSV cells that a spreadsheet shows as text, and never runs as a formula."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

_FORMULA = re.compile(r"'*(?![-+][\d.]*(e[-+]?\d+)?\Z)[-+=@\t\r]")  # A plain number is harmless.


def as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def from_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    """None and NaN are empty cells."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows([as_text(cell) if cell == cell else None for cell in row] for row in rows)
    return text.getvalue()
