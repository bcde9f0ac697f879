"""Keeping the cache within its size, and clearing it. Only its own files are ever deleted."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from lira_pl.errors import LiraError
from lira_pl.storage.atomic import DRAFT_SUFFIX, is_abandoned_draft
from lira_pl.storage.cache import INDEX_NAME, SHARD_NAME

LIMIT_VARIABLE = "LIRA_CACHE_GB"
DEFAULT_LIMIT_GB = 20  # The default backbone's features of about a million images.
GIGABYTE = 10**9
KINDS = ("images", "text", "thumbnails")  # Each holds one folder of shards for each fingerprint.

_FINGERPRINT = re.compile(r"[0-9a-f]{16}")


@dataclass(frozen=True, order=True)
class CachedFile:
    last_used: float
    size: int
    kind: str
    path: Path


def size_limit() -> float:
    """In bytes."""
    given = os.environ.get(LIMIT_VARIABLE) or DEFAULT_LIMIT_GB
    with suppress(ValueError):
        if float(given) >= 0:
            return float(given) * GIGABYTE
    raise LiraError(f"{LIMIT_VARIABLE} is {given!r}. Set it to a number of gigabytes, such as 50.")


def cached_files(cache: Path) -> Iterator[CachedFile]:
    for kind in KINDS:
        for folder in _entries(cache / kind):
            for entry in _entries(folder) if _FINGERPRINT.fullmatch(folder.name) else ():
                with suppress(OSError):  # Another process may have deleted it since.
                    if _is_ours(entry):
                        status = entry.stat()
                        yield CachedFile(status.st_mtime, status.st_size, kind, Path(entry))


def trim(cache: Path, limit: float, in_use_since: float) -> None:
    """Delete the least recently used files, but none that was read or written since that time."""
    found = sorted(cached_files(cache))
    delete(file for file in found if file.path.suffix == DRAFT_SUFFIX)
    files = [file for file in found if file.path.suffix != DRAFT_SUFFIX]
    excess, doomed = sum(file.size for file in files) - limit, []
    for file in files:
        if excess <= 0 or file.last_used >= in_use_since:
            break
        # Reading does not renew an index, and it is small beside the shards that it lists.
        if file.path.name != INDEX_NAME:
            doomed.append(file)
            excess -= file.size
    delete(doomed)


def delete(files: Iterable[CachedFile]) -> int:
    """Returns the number of bytes freed."""
    freed, folders = 0, set()
    for file in files:
        with suppress(OSError):
            file.path.unlink()
            freed += file.size
            folders.add(file.path.parent)
    for folder in folders:
        with suppress(OSError):
            if [entry.name for entry in _entries(folder)] == [INDEX_NAME]:
                (folder / INDEX_NAME).unlink()
    return freed


def _is_ours(entry: os.DirEntry[str]) -> bool:
    if not entry.is_file(follow_symlinks=False):
        return False
    if entry.name == INDEX_NAME or SHARD_NAME.fullmatch(entry.name):
        return True
    return is_abandoned_draft(Path(entry).parent, entry.name)


def _entries(folder: os.PathLike[str]) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except OSError:
        return []
