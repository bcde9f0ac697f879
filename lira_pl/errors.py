"""The one exception that the command line shows without a traceback."""

from collections.abc import Iterable


class LiraError(ValueError):
    """A mistake that the user can mend. Its message names the cause and the remedy."""


def listed(names: Iterable[object], limit: int = 10) -> str:
    """Join names for a message, counting those beyond the limit."""
    shown = [str(name) for name in names]
    rest = f" and {len(shown) - limit} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + rest
