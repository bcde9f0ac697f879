"""tables/ and figures/, where a report replaces its own files and leaves the user's alone."""

import json
import logging
import os
import re
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from lira_pl.report.ownership import INDEX
from lira_pl.storage.atomic import write_bytes, write_text
from lira_pl.storage.formats import require_format
from lira_pl.storage.hashing import file_digest, fingerprint

log = logging.getLogger(__name__)

INDEX_VERSION = 1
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
    """Its index lists our files, each with a hash of its content and of what it was made from."""

    def __init__(self, folder: Path):
        self.folder, self.index = folder, _read_index(folder)

    def is_current(self, name: str, source: str) -> bool:
        """Whether this file is as we wrote it, and was made from the same source."""
        return (self.folder / name).is_file() and self.index.get(name) == self._seal(name, source)

    def update(self, sources: Mapping[str, str], contents: Mapping[str, bytes]) -> None:
        """Make the files that `sources` names our only ones here, and write those in `contents`."""
        if not (sources or self.index):
            return
        theirs = {n for n in sources if n not in self.index and os.path.lexists(self.folder / n)}
        for name in sorted(theirs):
            log.warning(
                "%s was not written by lira-pl, so it is left as it is.", self.folder / name
            )
        ours = [name for name in sources if name not in theirs]
        self._save(dict.fromkeys(ours, "") | self.index)  # A run that is killed still owns them.
        new = {self.folder / name: data for name, data in contents.items() if name not in theirs}
        with ThreadPoolExecutor() as pool:  # Each write waits for the disk, so they wait together.
            list(pool.map(write_bytes, new, new.values()))
        for path in self.folder.iterdir():
            if path.name in self.index and path.name not in sources and path.is_file():
                path.unlink()
        self._save({name: self._seal(name, sources[name]) for name in ours})

    def _seal(self, name: str, source: str) -> str:
        return fingerprint([source, file_digest(self.folder / name)])

    def _save(self, index: dict[str, str]) -> None:
        content = {"format_version": INDEX_VERSION, "files": index}
        write_text(self.folder / INDEX, json.dumps(content, indent=1))
        self.index = index


def _read_index(folder: Path) -> dict[str, str]:
    if not (path := folder / INDEX).exists():
        return _tables_of_format_1(folder)
    try:
        content = json.loads(path.read_bytes())
        version, files = int(content["format_version"]), dict(content["files"])
    except (ValueError, LookupError, TypeError):
        return {}
    require_format(version, INDEX_VERSION, path)
    return files


def _tables_of_format_1(folder: Path) -> dict[str, str]:
    """Those reports kept no index, and left stale tables. Their tables are known by the header."""
    headers = re.compile(r"Method,(K = \d|Accuracy \(%\),|Datasets,)|Against,Metric,|Dataset,Backb")
    names = r"overall-.*|paired-tests-of-.*|intra-modal-overlap|.*-(accuracy|a?ece|nll|sel-9.|cost)"
    found = {}
    for path in folder.glob("*.csv"):
        with suppress(OSError), path.open(encoding="utf-8", errors="replace") as file:
            if re.fullmatch(names, path.stem) and headers.match(file.readline()):
                found[path.name] = ""
    return found


def _slug(title: str) -> str:
    return re.sub(r"\W+", "-", title.lower().replace("++", "pp")).strip("-")
