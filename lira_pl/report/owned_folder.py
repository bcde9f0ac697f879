"""tables/ and figures/, where a report replaces its own files and leaves the user's alone."""

import logging
import os
import re
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lira_pl.storage.atomic import write_bytes
from lira_pl.storage.hashing import file_digest, fingerprint
from lira_pl.storage.ledger import Ledger, LedgerEntry

log = logging.getLogger(__name__)

_LONGEST_STEM = 120  # In bytes. File systems allow 255, and the folder's path needs room too.


def file_stems(titles: Iterable[str]) -> list[str]:
    """A file name for each title. Titles that would share one get a hash, whatever their order."""
    titles = list(titles)
    stems = [_slug(title).encode()[-_LONGEST_STEM:].decode(errors="ignore") for title in titles]
    return [
        f"{stem}-{fingerprint(title)[:6]}" if stems.count(stem) > 1 else stem
        for stem, title in zip(stems, titles, strict=True)
    ]


class OwnedFolder:
    """Its ledger lists our files, each with a hash of its content and of what it was made from."""

    def __init__(self, folder: Path):
        self.folder, self.ledger = folder, Ledger.read(folder)

    def is_current(self, name: str, source: str) -> bool:
        """Whether this file is as we wrote it, and was made from the same source."""
        is_there = (self.folder / name).is_file()
        return is_there and self.ledger.files.get(name) == self._entry(name, source)

    def update(self, sources: Mapping[str, str], contents: Mapping[str, bytes]) -> None:
        """Make the files that `sources` names our only ones here, and write those in `contents`."""
        if not (earlier := self.ledger.files) and not sources:
            return
        theirs = {n for n in sources if n not in earlier and os.path.lexists(self.folder / n)}
        for name in sorted(theirs):
            log.warning(
                "%s was not written by lira-pl, so it is left as it is.", self.folder / name
            )
        ours = [name for name in sources if name not in theirs]
        self.ledger.files = dict.fromkeys(ours, LedgerEntry()) | earlier
        self.ledger.save()  # A run that is killed still owns them.
        new = {self.folder / name: data for name, data in contents.items() if name not in theirs}
        with ThreadPoolExecutor() as pool:  # Each write waits for the disk, so they wait together.
            list(pool.map(write_bytes, new, new.values()))
        for path in self.folder.iterdir():
            if path.name in earlier and path.name not in sources and path.is_file():
                path.unlink()
        self.ledger.files = {name: self._entry(name, sources[name]) for name in ours}
        self.ledger.save()

    def _entry(self, name: str, source: str) -> LedgerEntry:
        return LedgerEntry(file_digest(self.folder / name), fingerprint(source))


def _slug(title: str) -> str:
    return re.sub(r"\W+", "-", title.lower().replace("++", "pp")).strip("-")
