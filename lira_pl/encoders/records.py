"""Small facts that take seconds to work out, such as a hash of weights, kept in the cache."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from lira_pl.errors import LiraError
from lira_pl.storage.atomic import write_text
from lira_pl.storage.hashing import fingerprint

FORMAT_VERSION = 2


def record_file(folder: Path, key: object) -> Path:
    return folder / f"{fingerprint([FORMAT_VERSION, key])}.json"


def read_record(file: Path) -> Any:
    """None for a record that is missing, damaged or of another format. It is then made again."""
    try:
        stored = json.loads(file.read_bytes())
        is_whole = stored["checksum"] == fingerprint([FORMAT_VERSION, stored["facts"]])
        return stored["facts"] if is_whole else None
    except (OSError, ValueError, TypeError, KeyError):
        return None


def write_record(file: Path, facts: object) -> None:
    record = {"facts": facts, "checksum": fingerprint([FORMAT_VERSION, facts])}
    with suppress(LiraError, OSError):  # Without a writable cache, each run works them out.
        write_text(file, json.dumps(record))
