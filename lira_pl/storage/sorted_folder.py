"""The files that were sorted into a folder, wherever in it a person has moved them since."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path, PurePosixPath

from lira_pl.errors import LiraError
from lira_pl.storage.archives import is_file, read_bytes
from lira_pl.storage.file_names import folded
from lira_pl.storage.ledger import LEDGER, Ledger, LedgerEntry

_WINDOWS_PREFIX = re.compile(r"^\\\\\?\\(UNC(?=\\))?")  # `readlink` gives \\?\C:\a for C:\a.


@contextmanager
def opened(folder: Path) -> Iterator["SortedFolder"]:
    """One run at a time, since two would give the same free name to different images."""
    from filelock import FileLock  # Only a run that sorts waits for it.

    with FileLock(folder / f"{LEDGER}-sorting.lock"):
        yield SortedFolder(folder)


class SortedFolder:
    """`files` holds the ledger's sorted images, by names such as cat/a.png."""

    def __init__(self, folder: Path):
        self.folder, self._ledger = folder, Ledger.read(folder)
        is_inside = cache(lambda name: not (folder / name).is_symlink())
        self.files = {
            name: entry
            for name, entry in self._ledger.files.items()
            if "/" in name and entry.source and is_inside(subfolder(name))
        }
        for name, entry in self.files.items():
            if not entry.digest:  # Version 1 recorded none for a link.
                self.files[name] = entry._replace(digest=digest_if_readable(entry.source))

    @property
    def subfolders(self) -> set[str]:
        return set(map(subfolder, self.files))

    def save(self) -> None:
        others = {name: entry for name, entry in self._ledger.files.items() if "/" not in name}
        self._ledger.files = others | self.files
        self._ledger.names |= self.subfolders
        self._ledger.save()

    def follow_moves(self, checked: Container[str] = ()) -> None:
        """Bring `files` in line with the disk. A file that was deleted or edited is dropped.

        Reading every file would take as long as all the batches together, so only the images whose
        digests are `checked` are read. The others count as intact if they exist.
        """
        lost = {
            name: entry
            for name, entry in self.files.items()
            if not os.path.lexists(self.folder / name)
            or (entry.digest in checked and not entry.moved and not self._holds(name, entry))
        }
        missing = defaultdict(list)
        for name, entry in lost.items():
            del self.files[name]
            for sign in {entry.source, entry.digest} - {""}:
                missing[sign].append(name)
        for found in self._strays(lost) if lost else ():
            names = missing.get(_sign(self.folder / found), [])
            while names and names[-1] not in lost:
                names.pop()
            if names:
                entry = lost.pop(name := names.pop())
                moved = entry.moved or folded(subfolder(found)) != folded(subfolder(name))
                self.files[found] = entry._replace(moved=moved)

    def _holds(self, name: str, entry: LedgerEntry) -> bool:
        return _sign(self.folder / name) in {entry.source, entry.digest} - {""}

    def _strays(self, lost: dict[str, LedgerEntry]) -> list[str]:
        """Where a lost file may be: anywhere in our folders, or by its own name in a new one."""
        file_names = {PurePosixPath(name).name for name in lost}
        originals = {entry.source for entry in lost.values()}
        known, inside, found = set(map(folded, self.files)), self.folder.resolve(), []
        for top in sorted(inside.iterdir()):
            is_ours = top.name in self._ledger.names
            if top.name.startswith(".") or top.is_symlink() or not top.is_dir():
                continue
            for path in sorted(top.glob("**/*" if is_ours else "*")):
                name = path.relative_to(inside).as_posix()
                # A moved file may have replaced one of ours that had the same name.
                is_likely = path.name in file_names or (is_ours and folded(name) not in known)
                if is_likely and str(path) not in originals:
                    found.append(name)
        return [n for n in found if n not in self.files or not self._holds(n, self.files[n])]


def subfolder(name: str) -> str:
    return name.partition("/")[0]


def link_target(path: Path) -> str:
    """Empty if the file is no link."""
    if not path.is_symlink():
        return ""
    return _WINDOWS_PREFIX.sub(lambda found: "\\" if found[1] else "", str(path.readlink()))


def digest_if_readable(path: str | Path) -> str:
    with suppress(OSError, LiraError):
        if is_file(Path(path)):
            return hashlib.sha256(read_bytes(Path(path))).hexdigest()
    return ""


def _sign(path: Path) -> str:
    """A link is known by its target, and a copy by its digest."""
    return link_target(path) or digest_if_readable(path)
