"""The one place where pydantic's errors become messages."""

import difflib
import reprlib
from collections.abc import Callable, Collection

from pydantic import ValidationError


def explain(
    error: ValidationError, known: Collection[str], spell: Callable[[str], str] = str
) -> str:
    """The first mistake. `known` are the settings' names, and `spell` writes one as users do."""
    first = error.errors()[0]
    name, *inner = map(str, first["loc"] or ["config"])
    if first["type"] == "extra_forbidden" and inner:
        return f"{spell(name)} has an unknown key {inner[-1]!r}."
    if first["type"] == "extra_forbidden":
        close = difflib.get_close_matches(name, known, 1)
        hint = f"Did you mean {close[0]!r}?" if close else f"Use {', '.join(known)}."
        return f"There is an unknown key {name!r}. {hint}"
    if first["type"] == "missing":
        return f"{spell(name)} needs a {inner[-1]}." if inner else f"{spell(name)} is required."
    reason = first["msg"].removeprefix("Value error, ")
    if first["type"] == "string_type":  # YAML reads 1.10 as the number 1.1.
        reason = "that is not text. Put it in quotes"
    return f"{spell(name)} is {reprlib.repr(first['input'])}. {reason[:1].upper()}{reason[1:]}."
