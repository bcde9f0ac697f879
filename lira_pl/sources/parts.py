"""The parts into which --by divides the images: those with one value of a column."""

import re
from collections.abc import Collection, Iterable

from lira_pl.errors import LiraError, listed


def require_column(by: str | None, columns: Collection[str]) -> None:
    if by is None or (isinstance(by, str) and by in columns):
        return
    remedy = (
        f"Choose one of: {listed(columns, 100)}."
        if columns
        else 'They have no columns. Name their folders, as with --layout "{site}", or give a '
        "manifest that has such a column."
    )
    raise LiraError(f"The images cannot be counted by {by!r}. {remedy}")


def in_order(parts: Iterable[str]) -> list[str]:
    """Each once, with site 2 before site 10."""

    def key(part: str) -> tuple[list[object], str]:
        pieces = enumerate(re.split(r"([0-9]+)", part.casefold()))
        return [(len(n := one.lstrip("0")), n) if at % 2 else one for at, one in pieces], part

    return sorted(set(parts), key=key)
