"""From what a manifest writes for an image to its file."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from urllib.parse import parse_qs, unquote, urlsplit

from lira_pl.errors import listed
from lira_pl.images.decoding import SUFFIXES
from lira_pl.sources.manifest_tables import Cells
from lira_pl.sources.names import DERIVED, folded, split_name, words
from lira_pl.sources.walking import Walker
from lira_pl.storage.archives import is_file

log = logging.getLogger(__name__)

_DEEPEST = 3  # How many folders a manifest may leave out, as in images/train/cat.
_ADDRESS = re.compile(r"[a-z][a-z\d]+://|/data/(upload/|local-files/)")  # Label Studio's too.
_UPLOAD_PREFIX = re.compile(r"^[\da-f]{8}-")  # What Label Studio puts before an upload's name.


def find_files(
    table: Cells,
    written: Sequence[str],
    labels: Sequence[str],
    splits: Sequence[str],
    walker: Walker,
) -> list[Path]:
    """Each row's file. One that is not found keeps its path, to be reported."""
    paths = [_beside(table, row, text) for row, text in enumerate(written)]
    if not (missing := [row for row, path in enumerate(paths) if not is_file(path)]):
        return paths
    parts = {row: _parts(written[row]) for row in missing}
    folder = table.file.parent
    folder = folder.parent if folder.name == "annotations" else folder  # As COCO has it.
    # A walker of its own, since the files that a table does not list are not passed over.
    search = _Search(Walker(walker.root, walker.options), folder, max(map(len, parts.values())))
    found = {row: search.files(parts[row], _is_address(written[row])) for row in missing}
    # One lost file must not be taken for a namesake in a place where the others are not.
    nearby = {row: [f for f in found[row] if not search.left_out(f, parts[row])] for row in missing}
    if len(missing) < len(paths) or any(nearby.values()):
        found |= {row: nearby[row] for row in missing if not _is_address(written[row])}
    in_split = {row: search.of_split(found[row], splits[row]) for row in missing}
    only_derived: list[Path] = []
    for row, files in (in_split if any(in_split.values()) else found).items():
        in_class = [file for file in files if folded(file.parent.name) == folded(labels[row])]
        derived = [file for file in files if search.is_derived(file, parts[row])]
        files = in_class or [file for file in files if file not in derived]
        only_derived += [] if files else derived
        if len(files) > 1:
            raise table.fault(
                row,
                f"{written[row]} could be {files[0]} or {files[1]}. Write its whole path, or "
                "pass over one of them with --exclude.",
            )
        paths[row] = files[0] if files else _lost(table, row, written[row])
    if only_derived:
        log.warning(
            "Some files of %s exist only in a folder of masks or previews, as %s does. If they are "
            "the images, write their whole paths.",
            *(table.file, only_derived[0]),
        )
    deeper = (paths[row] for row in missing if search.left_out(paths[row], parts[row]))
    if places := {path.parent for path in deeper if is_file(path)}:
        log.info("The images of %s were found in %s.", table.file, listed(sorted(places), 3))
    return paths


class _Search:
    """The files under a folder by name, whatever their suffix, letter case or Unicode form."""

    def __init__(self, walker: Walker, folder: Path, longest: int):
        self.start = len(folder.parts)
        self.by_name: dict[str, list[Path]] = defaultdict(list)
        for file in walker.files(folder, _DEEPEST + longest):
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

    def left_out(self, file: Path, parts: Sequence[str]) -> Sequence[str]:
        """The file's first folders, which the written `parts` do not have."""
        return file.parts[self.start : -len(parts)]

    def is_derived(self, file: Path, parts: Sequence[str]) -> bool:
        """A folder such as images_and_masks may hold the images themselves."""
        names = (set(words(name)) for name in self.left_out(file, parts))
        return any(name & DERIVED and "images" not in name for name in names)

    def of_split(self, files: list[Path], split: str) -> list[Path]:
        """Without those in a folder that is named for another split. Often train/ holds val too."""
        named = {f: {n.split for n in map(split_name, self._folders(f)) if n} for f in files}
        own = [file for file in files if split in named[file]]
        return own or [file for file in files if "test" not in named[file]]

    def _folders(self, file: Path) -> list[str]:
        return [folded(part) for part in file.parts[self.start : -1]]


def _is_address(written: str) -> bool:
    return bool(_ADDRESS.match(written))


def _parts(written: str) -> list[str]:
    if _is_address(written):
        address = urlsplit(written.partition("://")[2] or written)
        written = parse_qs(address.query).get("d", [unquote(address.path)])[0]
    return [folded(part) for part in Path(written.replace("\\", "/")).parts]


def _beside(table: Cells, row: int, written: str) -> Path:
    if not written:
        raise table.fault(row, "the path is empty. Fill it in, or remove the row.")
    return table.file.parent / written.replace("\\", "/")


def _lost(table: Cells, row: int, written: str) -> Path:
    path, beside = Path(written.replace("\\", "/")), _beside(table, row, written)
    if PureWindowsPath(written).drive and not path.is_absolute():
        raise table.fault(
            row,
            f"{written} is on a Windows drive that this machine does not have. Write paths "
            "relative to the manifest.",
        )
    if is_file(path):
        raise table.fault(
            row,
            f"{beside} does not exist. Write paths relative to the manifest, not to the working "
            "directory.",
        )
    return beside
