"""Getting a benchmark's images through torchvision, and its split file from a pinned address."""

import hashlib
import shutil
import urllib.request
from http.client import HTTPException
from pathlib import Path

from filelock import FileLock

from lira_pl.datamodules.description import Description, RemoteFile, TorchvisionSource
from lira_pl.errors import LiraError
from lira_pl.files import write_bytes


def download(dataset: Description, folder: Path) -> None:
    """Get whatever is missing. Nothing that is already there is replaced."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.parent / f".{folder.name}.lock"):  # Every rank calls this.
        split_file = dataset.split_file
        if isinstance(split_file, RemoteFile) and not (folder / split_file.name).exists():
            _get_file(split_file, folder / split_file.name)
        if dataset.torchvision and not (folder / dataset.images).exists():
            _get_images(dataset.torchvision, folder, dataset.images)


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
    staging = folder.parent / f".{folder.name}.download"
    shutil.rmtree(staging, ignore_errors=True)
    try:
        getattr(torchvision.datasets, source.dataset)(str(staging), download=True)
    except Exception as error:  # Network, checksum and archive errors have no common base.
        raise LiraError(
            f"torchvision could not download {source.dataset}: {error}\n"
            f"Try again, or put its images in {folder / images}."
        ) from error
    folder.mkdir(exist_ok=True)
    for entry in sorted((staging / source.folder).iterdir(), key=lambda e: e.name == images):
        if not (folder / entry.name).exists() and entry.suffix not in (".zip", ".gz", ".tgz"):
            entry.rename(folder / entry.name)
    shutil.rmtree(staging)
