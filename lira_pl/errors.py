"""The exceptions that the command line shows without a traceback, and the text of messages."""

import re
from collections.abc import Iterable

# Control codes, the marks that turn the direction of the text after them, and the stand-ins for a
# file name's undecodable bytes, which no UTF-8 log can write.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class LiraError(ValueError):
    """A mistake that the user can mend. Its message names the cause and the remedy."""


class UnreadableImageError(Exception):
    """An image that cannot be used. The message is the reason."""


def printable(text: object) -> str:
    """Text that a terminal shows on one line, and never obeys."""
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), str(text))


def printable_lines(text: object) -> str:
    return "\n".join(map(printable, str(text).split("\n")))


def listed(names: Iterable[object], limit: int = 10) -> str:
    """Join names for a message, counting those beyond the limit."""
    given = list(names)
    rest = f" and {len(given) - limit} more" if len(given) > limit else ""
    return ", ".join(map(printable, given[:limit])) + rest
