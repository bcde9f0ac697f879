"""Getting a benchmark's images through torchvision, and its split file from a pinned address."""

import hashlib
import shutil
import tarfile
import urllib.request
from functools import partial
from http.client import HTTPException
from pathlib import Path

from filelock import FileLock

from lira_pl.errors import LiraError
from lira_pl.sources.benchmark_lists import LISTERS
from lira_pl.sources.description import Description, RemoteFile, TorchvisionSource
from lira_pl.storage.atomic import write_bytes

ARCHIVES = (".zip", ".gz", ".tgz")


def download(dataset: Description, folder: Path) -> None:
    """Get whatever is missing. Nothing that is already there is replaced."""
    remote = dataset.split_file if isinstance(dataset.split_file, RemoteFile) else None
    lists = () if remote else LISTERS[dataset.layout].needs  # These come with the images.
    files = [folder / remote.name] if remote else []
    unpacked = [folder / name for name in (dataset.images, *lists)] if dataset.torchvision else []
    if not any(map(_is_missing, files + unpacked)):
        return  # Without the lock, because the root may be read-only.
    if links := [path for path in unpacked if path.is_symlink() and _is_missing(path)]:
        raise LiraError(f"--download cannot fill the link {links[0]}. Link {folder} in its place.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.parent / f".{folder.name}.lock"):  # Every rank calls this.
        if remote and _is_missing(folder / remote.name):
            _get_file(remote, folder / remote.name)
        if dataset.torchvision and any(map(_is_missing, unpacked)):
            _get_images(dataset.torchvision, folder, dataset.images)


def _is_missing(path: Path) -> bool:
    return not any(path.iterdir()) if path.is_dir() else not path.exists()


def _get_file(remote: RemoteFile, path: Path) -> None:
    try:
        with urllib.request.urlopen(remote.url, timeout=60) as response:
            content = response.read()
    except (OSError, HTTPException) as error:
        raise LiraError(f"Could not download {remote.url}: {error}. Save it as {path}.") from error
    checksums = (
        f"sha256:{hashlib.sha256(content).hexdigest()}",
        f"git-blob:{hashlib.sha1(b'blob %d%c%b' % (len(content), 0, content)).hexdigest()}",
    )
    if remote.checksum not in checksums:
        raise LiraError(
            f"{remote.url} does not have the checksum {remote.checksum}, so it was not saved. "
            f"Try again, or put a trusted copy at {path}."
        )
    write_bytes(path, content)


def _get_images(source: TorchvisionSource, folder: Path, images: str) -> None:
    import torchvision.datasets

    # A half-unpacked archive must never pass for the dataset, so it is unpacked to one side.
    # That is inside the folder, which may be a link to another disk.
    staging = folder / ".download"
    staging.mkdir(parents=True, exist_ok=True)
    _remove_unpacked(staging)
    get = partial(getattr(torchvision.datasets, source.dataset), str(staging), download=True)
    try:
        try:
            get()
        except (EOFError, tarfile.ReadError):  # With no checksum, it trusts a cut archive.
            shutil.rmtree(staging)
            get()
    except Exception as error:  # Network, checksum and archive errors have no common base.
        raise LiraError(
            f"torchvision could not download {source.dataset}: {error}\n"
            f"Try again, or put its images in {folder / images} and delete {staging}."
        ) from error
    for entry in sorted((staging / source.folder).iterdir(), key=lambda e: e.name == images):
        target = folder / entry.name
        if _is_missing(target) and entry.suffix not in ARCHIVES:
            if target.is_dir():
                target.rmdir()
            entry.rename(target)
    shutil.rmtree(staging)


def _remove_unpacked(folder: Path) -> None:
    """torchvision reuses an earlier run's archives, but takes any unpacked folder for complete."""
    for child in filter(Path.is_dir, list(folder.iterdir())):
        if any(entry.suffix in ARCHIVES for entry in child.iterdir()):
            _remove_unpacked(child)
        else:
            shutil.rmtree(child)
