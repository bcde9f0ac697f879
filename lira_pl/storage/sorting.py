"""Sorting images into class folders, as links or copies. No file of the user's is ever touched.

A ledger in the destination lists what was placed there. A later run removes an entry only if it is
still exactly what the ledger says, so anything that the user has added or edited stays.
"""

import json
import logging
import os
import re
import shutil
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from lira_pl.errors import LiraError, listed
from lira_pl.storage.atomic import replacing, write_text
from lira_pl.storage.formats import require_format
from lira_pl.storage.hashing import file_digest
from lira_pl.storage.outputs import claim_output_folder

log = logging.getLogger(__name__)

LEDGER, FORMAT_VERSION = ".lira-pl-sorted.json", 1
UNSURE, UNKNOWN = "unsure", "unknown"

_LONGEST_NAME = 200  # In bytes. File systems allow 255, and a suffix and a number may follow.
_NOT_IN_NAMES = re.compile(r'[<>:"/\\|?*\x00-\x1f\x7f-\x9f\u2028\u2029]|^[. ]|[. ]$')
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)

Row = tuple[str | Path, object, str]  # An image's path, its predicted class and its decision.


class _Entry(NamedTuple):
    source: str
    digest: str | None  # Of a copy. A link has none.


def claim_sorting(folder: Path, classes: Sequence[object], inputs: Iterable[Path] = ()) -> None:
    """Refuse a bad destination before the work, and mark it so that it is never read as data."""
    claim_output_folder(folder, [*_folder_names(classes).values(), UNSURE, UNKNOWN], inputs=inputs)


def sort_into(
    folder: Path, classes: Sequence[object], rows: Iterable[Row], copy: bool = False
) -> Counter[str]:
    """Make `folder` show these rows and no earlier ones. Return each subfolder's count."""
    names = _folder_names(classes)
    wanted = [
        (decision if decision in (UNSURE, UNKNOWN) else names.get(predicted, UNKNOWN), Path(path))
        for path, predicted, decision in rows
        if decision != "unreadable"
    ]
    entries = [(subfolder, _entry(path, copy), path) for subfolder, path in wanted]
    sources = {one.parent for _, entry, path in entries for one in (path, Path(entry.source))}
    claim_sorting(folder, classes, sources)
    plan = _remove_stale(folder, {(subfolder, entry) for subfolder, entry, _ in entries})
    plan |= _name_new_entries(folder, entries, plan)
    ledger = {"format_version": FORMAT_VERSION, "entries": plan}
    write_text(folder / LEDGER, json.dumps(ledger))  # First, so a killed run leaves none unlisted.
    for name, entry in plan.items():
        if not os.path.lexists(folder / name):
            _place(folder / name, entry)
    return Counter(name.partition("/")[0] for name in plan)


def _folder_names(classes: Sequence[object]) -> dict[object, str]:
    """Names that every file system takes. A class whose name is already one has the first pick."""
    taken, names = {UNSURE, UNKNOWN}, {}
    for label in sorted(classes, key=lambda label: _portable(str(label)) != str(label)):
        numbered = _numbered(_portable(str(label)), "")
        names[label] = next(name for name in numbered if _folded(name) not in taken)
        taken.add(_folded(names[label]))
    return names


def _entry(path: Path, copy: bool) -> _Entry:
    return _Entry(str(path.resolve()), file_digest(path) if copy else None)


def _remove_stale(folder: Path, wanted: set[tuple[str, _Entry]]) -> dict[str, _Entry]:
    """Remove what an earlier run placed and this one does not want. Return what stays of ours."""
    kept, last_copies = {}, []
    copied_again = {entry.digest for _, entry in wanted}
    for name, entry in _read_ledger(folder).items():
        path = folder / name
        if not _is_intact(path, entry):
            continue
        if (path.parent.name, entry) in wanted:
            kept[name] = entry
        elif entry.digest and entry.digest not in copied_again and _is_last_copy(path, entry):
            last_copies.append(path)
        else:
            path.unlink()
            with suppress(OSError):  # Only an empty folder goes.
                path.parent.rmdir()
    if last_copies:
        log.warning("Kept these copies, whose originals are gone: %s", listed(last_copies, 5))
    return kept


def _name_new_entries(
    folder: Path, entries: Sequence[tuple[str, _Entry, Path]], kept: dict[str, _Entry]
) -> dict[str, _Entry]:
    placed = {(name.partition("/")[0], entry) for name, entry in kept.items()}
    taken = {
        _folded(f"{subfolder}/{path.name}")
        for subfolder in {subfolder for subfolder, _, _ in entries}
        for path in (folder / subfolder).glob("*")
    }
    candidates: dict[str, Iterator[str]] = {}  # Kept, since thousands may share one name.
    new = {}
    for subfolder, entry, path in entries:
        if (subfolder, entry) in placed:
            continue
        stem = f"{subfolder}/{_portable(path.stem)}"
        numbered = candidates.setdefault(stem + path.suffix, _numbered(stem, path.suffix))
        name = next(name for name in numbered if _folded(name) not in taken)
        new[name] = entry
        taken.add(_folded(name))
        placed.add((subfolder, entry))
    return new


def _place(path: Path, entry: _Entry) -> None:
    if entry.digest:
        with replacing(path) as draft:
            shutil.copyfile(entry.source, draft)
            # A copy of a private image is private too.
            draft.chmod(Path(entry.source).stat().st_mode & 0o666 | 0o600)
        return
    path.parent.mkdir(exist_ok=True)
    try:
        path.symlink_to(entry.source)
    except OSError as error:
        raise LiraError(
            f"Could not make the link {path}: {error.strerror}. Ask for copies, with --copy."
        ) from error


def _read_ledger(folder: Path) -> dict[str, _Entry]:
    if not (file := folder / LEDGER).exists():
        return {}
    try:
        ledger = json.loads(file.read_bytes())
        version = ledger["format_version"]
        stored = ledger["entries"] if version == FORMAT_VERSION else {}
        entries = {name: _Entry(*entry) for name, entry in stored.items()}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise LiraError(f"{file} is damaged. Sort into a new folder.") from error
    require_format(version, FORMAT_VERSION, file)
    inside = folder.resolve()
    return {n: e for n, e in entries.items() if (folder / n).parent.resolve().parent == inside}


def _is_intact(path: Path, entry: _Entry) -> bool:
    if path.is_symlink():
        return not entry.digest and path.readlink() == Path(entry.source)
    return _holds(path, entry)


def _is_last_copy(path: Path, entry: _Entry) -> bool:
    """The original may be gone or edited, or may have been replaced by a link to its copy."""
    return not _holds(entry.source, entry) or Path(entry.source).resolve() == path.resolve()


def _holds(path: str | Path, entry: _Entry) -> bool:
    return Path(path).is_file() and file_digest(Path(path)) == entry.digest


def _portable(name: str) -> str:
    short = name.encode(errors="replace")[:_LONGEST_NAME].decode(errors="ignore")
    safe = _NOT_IN_NAMES.sub("_", short)
    return f"_{safe}" if not safe or _WINDOWS_DEVICE.match(safe) else safe


def _numbered(stem: str, suffix: str) -> Iterator[str]:
    return (f"{stem}{suffix}" if n == 1 else f"{stem} ({n}){suffix}" for n in count(1))


def _folded(name: str) -> str:
    """macOS and Windows take names that differ only in case or in accents' encoding as one."""
    return unicodedata.normalize("NFC", name).casefold()
