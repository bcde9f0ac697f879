"""From what a manifest writes for an image to its file."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath
from urllib.parse import parse_qs, unquote, urlsplit

from lira_pl.images.decoding import SUFFIXES
from lira_pl.sources.manifest_tables import Table
from lira_pl.sources.names import folded, split_name
from lira_pl.sources.rows import Row
from lira_pl.sources.walking import Walker, can_list

_DEEPEST = 3  # How many folders a manifest may leave out, as in images/train/cat.
_ADDRESS = re.compile(r"[a-z][a-z\d]+://|/data/(upload/|local-files/)")  # Label Studio's too.
_UPLOAD_PREFIX = re.compile(r"^[\da-f]{8}-")  # What Label Studio puts before an upload's name.


def with_files(table: Table, written: Sequence[str], rows: Sequence[Row]) -> list[Row]:
    """The rows with their files. A file that is not found keeps its path, to be reported."""
    paths = [_beside(table, row, text) for row, text in enumerate(written)]
    missing = [row for row, path in enumerate(paths) if not _exists(path)]
    for row, files in _candidates(table, written, rows, missing).items():
        in_class = [file for file in files if folded(file.parent.name) == folded(rows[row].label)]
        if len(files := in_class or files) > 1:
            message = f"{written[row]} could be {files[0]} or {files[1]}. Write its whole path."
            raise table.fault(row, message)
        paths[row] = files[0] if files else _lost(table, row, written[row])
    return [row._replace(path=path) for row, path in zip(rows, paths, strict=True)]


def _candidates(
    table: Table, written: Sequence[str], rows: Sequence[Row], missing: list[int]
) -> dict[int, list[Path]]:
    """The files that each missing row could mean."""
    if not missing:
        return {}
    parts = {row: _parts(written[row]) for row in missing}
    search = _Search(table.file.parent, _DEEPEST + max(map(len, parts.values())))
    found = {row: search.files(parts[row], _is_address(written[row])) for row in missing}
    # One lost file must not be taken for a namesake in a place where the others are not.
    nearby = {row: [f for f in found[row] if search.is_at(f, parts[row])] for row in missing}
    if len(missing) < len(rows) or any(nearby.values()):
        found |= {row: nearby[row] for row in missing if not _is_address(written[row])}
    in_split = {row: search.of_split(found[row], rows[row].split) for row in missing}
    return in_split if any(in_split.values()) else found


class _Search:
    """The files under a folder by name, whatever their suffix, letter case or Unicode form."""

    def __init__(self, folder: Path, depth: int):
        self.start = len(folder.parts)
        self.by_name: dict[str, list[Path]] = defaultdict(list)
        for file in _files(folder, depth, frozenset()):
            self.by_name[folded(file.name)].append(file)
            if file.suffix.lower() in SUFFIXES:
                self.by_name[folded(file.stem)].append(file)

    def files(self, parts: Sequence[str], is_address: bool) -> list[Path]:
        """The files whose paths end in these parts, or for an address, in the most of them."""
        *folders, name = parts or [""]
        files = self.by_name.get(name, [])
        if is_address and not files:
            files = self.by_name.get(_UPLOAD_PREFIX.sub("", name), [])
        for skipped in range(len(folders) + 1 if is_address else 1):
            end = folders[skipped:]
            if found := [f for f in files if not end or self._folders(f)[-len(end) :] == end]:
                return found
        return []

    def is_at(self, file: Path, parts: Sequence[str]) -> bool:
        return len(file.parts) == self.start + len(parts)

    def of_split(self, files: list[Path], split: str) -> list[Path]:
        """Without those in a folder that is named for another split. Often train/ holds val too."""
        named = {f: {n.split for n in map(split_name, self._folders(f)) if n} for f in files}
        own = [file for file in files if split in named[file]]
        return own or [file for file in files if "test" not in named[file]]

    def _folders(self, file: Path) -> list[str]:
        return [folded(part) for part in file.parts[self.start : -1]]


def _files(folder: Path, depth: int, above: frozenset[Path]) -> Iterator[Path]:
    if depth and can_list(folder) and (real := folder.resolve()) not in above:
        for path in Walker().entries(folder):
            yield from _files(path, depth - 1, above | {real}) if path.is_dir() else [path]


def _exists(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # Such as a name that is too long.
        return False


def _is_address(written: str) -> bool:
    return bool(_ADDRESS.match(written))


def _parts(written: str) -> list[str]:
    if _is_address(written):
        address = urlsplit(written.partition("://")[2] or written)
        written = parse_qs(address.query).get("d", [unquote(address.path)])[0]
    return [folded(part) for part in Path(written.replace("\\", "/")).parts]


def _beside(table: Table, row: int, written: str) -> Path:
    if not written:
        raise table.fault(row, "the path is empty. Fill it in, or remove the row.")
    return table.file.parent / written.replace("\\", "/")


def _lost(table: Table, row: int, written: str) -> Path:
    path, beside = Path(written.replace("\\", "/")), _beside(table, row, written)
    if PureWindowsPath(written).drive and not path.is_absolute():
        raise table.fault(
            row,
            f"{written} is on a Windows drive that this machine does not have. Write paths "
            "relative to the manifest.",
        )
    if _exists(path):
        raise table.fault(
            row,
            f"{beside} does not exist. Write paths relative to the manifest, not to the working "
            "directory.",
        )
    return beside
