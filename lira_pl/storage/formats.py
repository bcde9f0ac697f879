"""The version that every stored format carries."""

from pathlib import Path

from lira_pl.errors import LiraError


def require_format(found: object, newest: int, path: Path) -> None:
    """Refuse a stored file whose format this release does not know."""
    if found not in range(1, newest + 1):
        raise LiraError(
            f"{path} has format version {found}, and this release reads up to {newest}. "
            "Upgrade lira-pl to open it."
        )
