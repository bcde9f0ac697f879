"""Writing files whole or not at all, and naming content by its hash."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from lira_pl.errors import LiraError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` only if the block succeeds."""
    draft = path.with_name(f"._{uuid.uuid4().hex}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(path)
    except OSError as error:
        raise LiraError(
            f"Could not write {path}: {error.strerror or error}. Earlier files are intact: "
            "free some space or choose another place, then run the command again."
        ) from error
    finally:
        if draft.exists():
            draft.unlink()


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="backslashreplace"))


def write_yaml(path: Path, content: object) -> None:
    options: dict[str, Any] = {"sort_keys": False, "default_flow_style": None, "width": 100}
    write_text(path, yaml.safe_dump(plain(content), allow_unicode=True, **options))


def require_writable(path: Path, *suffixes: str, inputs: Iterable[Path | None] = ()) -> None:
    """Refuse a bad --out before the work, not after it."""
    if suffixes and path.suffix.lower() not in suffixes:
        raise LiraError(f"{path} must be a file that ends in {' or '.join(suffixes)}.")
    if path.exists() and any(one and one.exists() and path.samefile(one) for one in inputs):
        raise LiraError(f"{path} is one of the inputs. Choose another name for the output.")
    nearest = next(folder for folder in path.absolute().parents if folder.exists())
    if path.is_dir() or not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise LiraError(f"Cannot write {path}. Choose another place for it.")


def plain(value: object) -> Any:
    """Tuples as lists and paths as text, as they would come back from a file."""
    return json.loads(json.dumps(value, default=str))


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(value: object) -> str:
    """A short, stable hash of plain data."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


def require_format(found: object, newest: int, path: Path) -> None:
    """Refuse a stored file whose format this release does not know."""
    if found not in range(1, newest + 1):
        raise LiraError(
            f"{path} has format version {found}, and this release reads up to {newest}. "
            "Upgrade lira-pl to open it."
        )
