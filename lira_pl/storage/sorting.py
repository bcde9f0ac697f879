"""Sorting images into class folders, as copies or links. No file of the user's is ever touched.

Each batch adds to the folder. An image is known by its content, since a camera card reuses its
paths. A run removes a file only to put the same image in a better place, and only if the file is
still as the ledger describes it. An image that a person has moved stays where they put it.
"""

import hashlib
import logging
import os
import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from lira_pl.errors import LiraError, listed
from lira_pl.storage.archives import is_file, is_packed, read_bytes
from lira_pl.storage.atomic import draft_beside, replacing
from lira_pl.storage.file_names import FreeNames, folded, portable
from lira_pl.storage.ledger import LEDGER, LedgerEntry, claimed
from lira_pl.storage.outputs import claim_output_folder
from lira_pl.storage.sorted_folder import (
    SortedFolder,
    digest_if_readable,
    link_target,
    opened,
    subfolder,
)

log = logging.getLogger(__name__)

UNSURE, UNKNOWN = "unsure", "unknown"
_MEGABYTE = 10**6

Row = tuple[str | Path, object, str]  # An image's path, its predicted class and its decision.


class Move(NamedTuple):
    """An image that a person has moved to another folder."""

    digest: str  # The SHA-256 of the image's file.
    file: Path  # Where it is now.
    folder: str  # A class's, `unknown`, `unsure`, or one that the person has made.
    label: object | None  # That folder's class, if it has one.


class _Image(NamedTuple):
    path: Path
    entry: LedgerEntry
    subfolder: str
    size: int
    copy: bool  # An image inside an archive cannot be linked to.


def claim_sorting(
    folder: Path, classes: Sequence[object], inputs: Iterable[Path] = (), copy: bool = True
) -> None:
    """Refuse a bad destination before the work, and mark it so that it is never read as data."""
    claim_new_subfolders(folder)
    placed = SortedFolder(folder)
    names = {*_folder_names(classes).values(), UNSURE, UNKNOWN, *placed.subfolders}

    def holds_moved_images(path: Path) -> bool:
        placed.follow_moves()
        return path.name in placed.subfolders

    claim_output_folder(
        folder, sorted(names), is_ours=holds_moved_images, inputs=inputs, lock=opened
    )
    if not copy:  # Before any copy gives way to a link.
        _link(trial := draft_beside(folder / LEDGER), LEDGER)
        trial.unlink()


def claim_new_subfolders(folder: Path) -> None:
    """One that a person has made for our copies must not be read as part of a pile around it."""
    placed, ours = SortedFolder(folder), claimed(folder)
    others = [one for one in folder.glob("[!.]*/") if one.name not in ours]
    if not others or not placed.files:
        return
    placed.follow_moves()
    # Without its original, a file may be that original itself, after a renaming.
    moved = ((name, entry.source) for name, entry in placed.files.items() if entry.moved)
    copies = {folder / name for name, source in moved if is_file(Path(source))}
    if made := [one.name for one in others if (held := set(one.glob("[!.]*"))) and held <= copies]:
        claim_output_folder(folder, made, is_ours=lambda _: True, lock=opened)


def sort_into(
    folder: Path, classes: Sequence[object], rows: Iterable[Row], copy: bool = True
) -> Counter[str]:
    """Add these images to `folder`, and count them by the subfolder that each ends in."""
    images = _read_images(rows, _folder_names(classes), copy)
    originals = {one.parent for image in images for one in (image.path, Path(image.entry.source))}
    claim_sorting(folder, classes, originals, copy)
    with opened(folder) as placed:
        placed.follow_moves({image.entry.digest for image in images})
        _forget_originals(placed, images)
        places, stale = _plan(placed, images)
        absent = [image for image in images if image not in places or places[image] in stale]
        _require_space(folder, absent, stale)
        for name in stale:
            (folder / name).unlink()
        for name in stale.difference(places.values()):
            del placed.files[name]
            with suppress(OSError):  # Only an empty folder goes.
                (folder / name).parent.rmdir()
        for image, name in _new_names(placed, [one for one in absent if one not in places]):
            places[image], placed.files[name] = name, image.entry
        placed.save()  # First, so that a killed run leaves no file unlisted.
        with ThreadPoolExecutor() as pool:  # Each copy waits for the disk, so they wait together.
            list(pool.map(_place, absent, [folder / places[image] for image in absent]))
    if against := [name for image, name in places.items() if subfolder(name) != image.subfolder]:
        log.warning("These images stay where you moved them: %s", listed(against, 5))
    return Counter(map(subfolder, places.values()))


def moved_images(folder: Path, classes: Sequence[object]) -> list[Move]:
    """The moves that stand in a sorted folder, from any batch. Nothing is written."""
    placed = SortedFolder(folder)
    placed.follow_moves()
    labels = {folded(name): label for label, name in _folder_names(classes).items()}
    return [
        Move(entry.digest, folder / name, subfolder(name), labels.get(folded(subfolder(name))))
        for name, entry in sorted(placed.files.items())
        if entry.moved and entry.digest
    ]


def settle_moves(folder: Path, digests: Collection[str]) -> None:
    """A person has since answered for these images, so the next run may move them again."""
    if not digests or not (folder / LEDGER).exists():
        return
    with opened(folder) as placed:
        placed.follow_moves()
        for name, entry in placed.files.items():
            if entry.digest in digests:
                placed.files[name] = entry._replace(moved=False)
        placed.save()


def _folder_names(classes: Sequence[object]) -> dict[object, str]:
    """A class whose name suits a folder as it is has the first pick."""
    free = FreeNames([UNSURE, UNKNOWN])
    in_order = sorted(classes, key=lambda label: portable(str(label)) != str(label))
    return {label: free.take(portable(str(label))) for label in in_order}


def _read_images(rows: Iterable[Row], folders: Mapping[object, str], copy: bool) -> list[_Image]:
    images = {}
    for given, predicted, decision in rows:
        if decision != "unreadable":
            wanted = decision if decision in (UNSURE, UNKNOWN) else folders.get(predicted, UNKNOWN)
            content, source = read_bytes(path := Path(given)), path.resolve()
            entry = LedgerEntry(hashlib.sha256(content).hexdigest(), str(source))
            images[source] = _Image(path, entry, wanted, len(content), copy or is_packed(path))
    return list(images.values())


def _forget_originals(placed: SortedFolder, images: Iterable[_Image]) -> None:
    """An original that is kept beside the class folders must not pass for a copy that was moved."""
    inside, sources = placed.folder.resolve(), {image.entry.source for image in images}
    for name in [name for name, entry in placed.files.items() if entry.moved]:
        if str(inside / name) in sources:
            del placed.files[name]


def _plan(placed: SortedFolder, images: Sequence[_Image]) -> tuple[dict[_Image, str], set[str]]:
    """The images that keep their places, and the files to remove. A file in both is made anew."""
    places, stale = {}, _misleading_links(placed, images)
    sound = {name: entry for name, entry in placed.files.items() if name not in stale}
    for image, name in _earlier_files(sound, images).items():
        moved = placed.files[name].moved
        if moved or subfolder(name) == image.subfolder:
            places[image], placed.files[name] = name, image.entry._replace(moved=moved)
        if image not in places or _is_outdated(placed.folder / name, image, moved):
            stale.add(name)
    return places, stale


def _misleading_links(placed: SortedFolder, images: Sequence[_Image]) -> set[str]:
    """Links whose path now holds another image, and dead ones of version 1 to a file so named."""
    now = {image.entry.source: image.entry.digest for image in images}
    file_names = {image.path.name for image in images}
    return {
        name
        for name, entry in placed.files.items()
        if now.get(entry.source, entry.digest) != entry.digest
        or (not entry.digest and Path(entry.source).name in file_names)
        if link_target(placed.folder / name) == entry.source
    }


def _earlier_files(files: Mapping[str, LedgerEntry], images: Sequence[_Image]) -> dict[_Image, str]:
    """Pair images with the files of the same content that earlier runs placed, one to one.

    The original had the same path, or the same file name, or else is gone, as after a renaming.
    """
    keys: list[Callable[[LedgerEntry], object]] = [
        lambda entry: (entry.digest, entry.source),
        lambda entry: (entry.digest, Path(entry.source).name),
        lambda entry: entry.digest,
    ]
    digests = {image.entry.digest for image in images}
    left = {name: entry for name, entry in files.items() if entry.digest in digests}
    pairs: dict[_Image, str] = {}
    for key in keys:
        waiting = defaultdict(list)
        for name, entry in left.items():
            if key is not keys[-1] or digest_if_readable(entry.source) != entry.digest:
                waiting[key(entry)].append(name)
        for image in images if waiting else ():
            if image not in pairs and (names := waiting.get(key(image.entry))):
                pairs[image] = names.pop()
                del left[pairs[image]]
    return pairs


def _is_outdated(path: Path, image: _Image, moved: bool) -> bool:
    """Whether it is of the other kind, or links to an old place. A moved copy is the person's."""
    if target := link_target(path):
        return image.copy or target != image.entry.source
    return not image.copy and not moved


def _require_space(folder: Path, added: Iterable[_Image], removed: Iterable[str]) -> None:
    needed = sum(image.size for image in added if image.copy)
    needed -= sum((folder / name).lstat().st_size for name in removed)
    if needed > (free := shutil.disk_usage(folder).free):
        raise LiraError(
            f"The copies need {needed / _MEGABYTE:,.1f} MB, and {folder} has "
            f"{free / _MEGABYTE:,.1f} MB free, so nothing was sorted. Free some space, sort into "
            "another place, or ask for links with --link."
        )


def _new_names(placed: SortedFolder, images: Sequence[_Image]) -> list[tuple[_Image, str]]:
    subfolders = {placed.folder / image.subfolder for image in images}
    present = [f"{one.name}/{path.name}" for one in subfolders for path in one.glob("*")]
    free = FreeNames([*present, *placed.files])
    return [
        (image, free.take(f"{image.subfolder}/{portable(image.path.stem)}", image.path.suffix))
        for image in images
    ]


def _place(image: _Image, path: Path) -> None:
    if not image.copy:
        _link(path, image.entry.source)
        return
    with replacing(path) as draft:
        draft.write_bytes(read_bytes(image.path))
        with suppress(OSError):  # A packed image has neither, and a memory card may keep neither.
            original = image.path.stat()
            draft.chmod(original.st_mode & 0o666 | 0o600)  # A private image stays private.
            os.utime(draft, (original.st_atime, original.st_mtime))


def _link(path: Path, source: str) -> None:
    try:
        path.parent.mkdir(exist_ok=True)
        path.symlink_to(source)
    except OSError as error:
        raise LiraError(
            f"Could not make a link in {path.parent}: {error.strerror}. Leave out --link, to get "
            "copies."
        ) from error
