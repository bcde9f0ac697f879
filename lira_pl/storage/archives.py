"""Paths that lead through an archive as through a folder, such as photos.zip/cat/1.png.

A Parquet file is an archive too, with a folder for each column of images. The functions here take
ordinary paths as well. No member's name is ever used to write a file.
"""

import os
import re
import tarfile
import tempfile
import threading
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import IO, Any

from lira_pl.errors import LiraError

PARQUET = ".parquet"
ARCHIVE = re.compile(r"\.(zip|tar|tgz|tar\.gz|tar\.bz2|tar\.xz)\Z", re.IGNORECASE)
# Nothing large may unpack to more than this many times its size. Images and features hardly
# shrink at all, and lists of paths shrink about 50 times.
MAX_COMPRESSION, _LARGE_BYTES = 200, 100_000_000

_MAY_BE_PACKED = re.compile(r"\.(zip|tar|tgz|gz|bz2|xz|parquet)(?=[/\\]|\Z)", re.IGNORECASE)
_MOST_OPEN, _DEEPEST = 256, 100
_ROW_BYTES = 200  # The least memory that a table's row takes, however well it was packed.
_IS_ENCRYPTED = 1  # A bit of a zip member's flags.
_ROWS_AT_ONCE, _BYTES_AT_ONCE = 64, 2**20
_ONE_AT_A_TIME = threading.RLock()  # The members of an archive share its file's position.

Member = Callable[[], bytes]
Members = Iterator[tuple[str, Member | None]]  # None is a folder.


def is_archive(path: Path) -> bool:
    return bool(ARCHIVE.search(path.name)) and os.path.isfile(path)  # noqa: PTH113


def is_folder(path: Path) -> bool:
    """So is an archive, and a folder inside one. A Parquet file is first of all a table."""
    return path.is_dir() or (path.suffix.lower() != PARQUET and isinstance(_find(path), dict))


def exists(path: Path) -> bool:
    return path.exists() or _find(path) is not None


def is_packed(path: Path) -> bool:
    """Whether this is a file inside an archive."""
    return callable(_find(path))


def is_file(path: Path) -> bool:
    return os.path.isfile(path) or is_packed(path)  # noqa: PTH113 - It allows too long a name.


def entries(folder: Path) -> dict[str, bool]:
    """The names in a folder or an archive, and whether each is a folder."""
    if isinstance(found := _find(folder), dict):
        return {name: isinstance(member, dict) for name, member in found.items()}
    with os.scandir(folder) as listing:
        # Unlike the entry's own method, `isdir` allows a link that leads round in a circle.
        return {e.name: os.path.isdir(e) if e.is_symlink() else e.is_dir() for e in listing}  # noqa: PTH112


def read_bytes(path: Path) -> bytes:
    if not callable(member := _find(path)):
        return path.read_bytes()
    try:
        with _ONE_AT_A_TIME:
            return member()
    except LiraError:
        raise
    except Exception as error:  # Damage shows as any of the decompressors' exceptions.
        raise OSError(None, f"it cannot be unpacked ({error})", str(path)) from error


def require_modest(what: object, size: int, packed_size: int) -> None:
    if size > max(_LARGE_BYTES, MAX_COMPRESSION * packed_size):
        raise LiraError(
            f"{what} unpacks to over {MAX_COMPRESSION} times its size. If that is right, store it "
            "without compression."
        )


@contextmanager
def unpacking(file: Path) -> Iterator[None]:
    """Any fault in the block becomes one message about this file."""
    try:
        yield
    except LiraError:
        raise
    except ImportError as error:  # pyarrow has no build for Windows on ARM.
        raise LiraError(f"Reading {file} needs the package {error.name}. Install it.") from error
    except Exception as error:
        raise LiraError(
            f"{file} cannot be read ({error}). Get it again, or unpack it and give the folder."
        ) from error


def _find(path: Path) -> Any:
    """A member, a dict of members, or None if the path leads into no archive."""
    if not _MAY_BE_PACKED.search(str(path)):
        return None
    for file in (path, *path.parents):
        if is_archive(file) or (file.suffix.lower() == PARQUET and os.path.isfile(file)):  # noqa: PTH113
            stat = file.stat()
            with _ONE_AT_A_TIME:
                found: Any = _tree(file.absolute(), stat.st_size, stat.st_mtime_ns, os.getpid())
            for name in path.relative_to(file).parts:
                found = found.get(name) if isinstance(found, dict) else None
            return found
    return None


@lru_cache(_MOST_OPEN)
def _tree(file: Path, size: int, *_: int) -> dict[str, Any]:
    """A changed file, and a forked process, give other arguments and so open it again."""
    tree: dict[str, Any] = {}
    kind = {".zip": _zip_members, PARQUET: _parquet_members}.get(file.suffix.lower(), _tar_members)
    with unpacking(file):
        for name, member in kind(file, size):
            parts = [part for part in re.split(r"[/\\]", name) if part not in ("", ".", "..")]
            if len(parts) > _DEEPEST:
                raise ValueError(f"its folders are over {_DEEPEST} deep")
            folder = tree
            for part in parts[:-1] if member else parts:
                folder = folder.setdefault(part, {})
                if callable(folder):
                    raise ValueError(f"{part} is both a file and a folder")
            if member:
                if isinstance(folder.get(parts[-1]), dict):
                    raise ValueError(f"{name} is both a file and a folder")
                folder[parts[-1]] = member
    return tree


def _zip_members(file: Path, size: int) -> Members:
    try:
        archive = zipfile.ZipFile(file, metadata_encoding="utf-8")
    except UnicodeError as error:  # Only the program that made it knows their code page.
        raise ValueError("its names are not in UTF-8") from error
    require_modest(file, sum(entry.file_size for entry in archive.infolist()), size)

    def read(entry: zipfile.ZipInfo) -> bytes:
        with archive.open(entry) as member:
            return member.read(entry.file_size)  # No more is unpacked than it has declared.

    for entry in archive.infolist():
        # zipfile unpacks the rarer kinds of compression with no bound on their size.
        is_usual = entry.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
        if entry.flag_bits & _IS_ENCRYPTED or not is_usual:
            raise ValueError("it has a password, or an unusual compression")
        yield entry.filename, None if entry.filename.endswith(("/", "\\")) else partial(read, entry)


def _tar_members(file: Path, size: int) -> Members:
    archive: Any = tarfile.open(file)  # noqa: SIM115
    if file.suffix.lower() != ".tar":  # A compressed stream cannot be read from its middle.
        plain = tempfile.TemporaryFile()  # noqa: SIM115
        with archive:
            archive.fileobj.seek(0)
            while block := archive.fileobj.read(_BYTES_AT_ONCE):
                plain.write(block)
                require_modest(file, plain.tell(), size)
        plain.seek(0)
        archive = tarfile.open(fileobj=plain)  # noqa: SIM115
    require_modest(file, sum(entry.size for entry in archive), size)

    def read(entry: tarfile.TarInfo) -> bytes:
        return archive.extractfile(entry).read()

    for entry in filter(lambda entry: not entry.isdev(), archive):
        yield entry.name, None if entry.isdir() else partial(read, entry)


def _parquet_members(file: Path, size: int) -> Members:
    """Images are bytes, or Hugging Face's pairs of bytes and a path."""
    import pyarrow.parquet as pq

    shard = pq.ParquetFile(file)
    require_modest(file, _ROW_BYTES * shard.metadata.num_rows, size)
    leaves = {leaf.path for leaf in shard.schema}

    @cache
    def spooled(leaf: str) -> tuple[IO[bytes], list[int]]:
        """A copy from which one image can be read without the rest of its row group."""
        copy, ends = tempfile.TemporaryFile(), [0]  # noqa: SIM115
        with unpacking(file):
            for cell in _parquet_cells(file, leaf):
                ends.append(ends[-1] + copy.write(cell or b""))
        return copy, ends

    def read(leaf: str, row: int) -> bytes:
        copy, ends = spooled(leaf)
        copy.seek(ends[row])
        return copy.read(ends[row + 1] - ends[row])

    for column in shard.schema_arrow:
        if f"{column.name}.bytes" in leaves and f"{column.name}.path" in leaves:
            leaf, paths = f"{column.name}.bytes", _parquet_cells(file, f"{column.name}.path")
            if not any(_parquet_cells(file, leaf)):  # Its images are files.
                continue
        elif str(column.type).endswith("binary"):
            leaf, paths = column.name, iter([None] * shard.metadata.num_rows)
        else:
            continue
        for row, path in enumerate(paths):
            name = "-" + re.split(r"[/\\]", path)[-1] if path else ""
            yield f"{column.name}/{row:07}{name}", partial(read, leaf, row)


def parquet_parts(file: Path, columns: list[str]) -> Iterator[Any]:
    """These columns, as Arrow tables of a few rows."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    unpacked, size = 0, file.stat().st_size
    for batch in pq.ParquetFile(file).iter_batches(_ROWS_AT_ONCE, columns=columns):
        require_modest(file, unpacked := unpacked + batch.nbytes, size)
        yield pa.table(batch)


def _parquet_cells(file: Path, leaf: str) -> Iterator[Any]:
    for part in parquet_parts(file, [leaf]):
        yield from part.flatten().column(0).to_pylist()
