"""The one record of what lira-pl has written in a folder: a hidden file of two lines of JSON.

The first line holds the names that commands have claimed, which are replaced freely and never read
as data. The second describes the files that a person may change, so that a change can be told.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from lira_pl.storage import legacy
from lira_pl.storage.atomic import write_text
from lira_pl.storage.formats import require_format

LEDGER, FORMAT_VERSION = ".lira-pl", 2
_ABOUT = "lira-pl wrote these files and folders."


class LedgerEntry(NamedTuple):
    digest: str = ""  # Of the content that we wrote, or linked to.
    source: str = ""  # A sorted image's original, or a hash of a figure's data.
    moved: bool = False  # Whether a person has moved it to where it is.


@dataclass
class Ledger:
    folder: Path
    names: set[str]
    files: dict[str, LedgerEntry]  # By their paths from the folder, with forward slashes.

    @classmethod
    def read(cls, folder: Path) -> Self:
        """What a lost or damaged ledger listed counts as the user's, so none of it is deleted."""
        names = claimed(folder)
        try:
            stored = json.loads((folder / LEDGER).read_bytes().partition(b"\n")[2])
            files = {name: LedgerEntry(*entry) for name, entry in stored.items()}
        except (OSError, ValueError, TypeError, AttributeError):
            files = {
                name: LedgerEntry(*entry) for name, entry in legacy.listed_files(folder).items()
            }
        return cls(folder, names, {n: e for n, e in files.items() if _stays_inside(n)})

    def save(self) -> None:
        head = {"format_version": FORMAT_VERSION, "about": _ABOUT, "names": sorted(self.names)}
        write_text(self.folder / LEDGER, f"{json.dumps(head)}\n{json.dumps(self.files)}\n")
        for name in legacy.LISTS:
            (self.folder / name).unlink(missing_ok=True)


def claimed(folder: Path) -> set[str]:
    """The ledger's names alone, which are quick to read however many files it describes."""
    try:
        with (folder / LEDGER).open(encoding="utf-8", errors="replace") as file:
            if not (line := file.readline()).startswith("{"):  # Version 1 has one name a line.
                return set(file.read().splitlines())
        head = json.loads(line)
        version, names = head["format_version"], set(head.get("names", ()))
    except (OSError, ValueError, LookupError, TypeError):
        return set()
    require_format(version, FORMAT_VERSION, folder / LEDGER)
    return names


def _stays_inside(name: str) -> bool:
    parts = name.replace("\\", "/").split("/")
    return not {"", ".."} & set(parts) and ":" not in parts[0][1:2]
