"""Naming content by its hash."""

import hashlib
import json
from pathlib import Path
from typing import Any


def plain(value: object) -> Any:
    """Tuples as lists and paths as text, as they would come back from a file."""
    return json.loads(json.dumps(value, default=str))


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(value: object) -> str:
    """A short, stable hash of plain data."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]
