"""Writing a file whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lira_pl.errors import LiraError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` only if the block succeeds.

    A file that is replaced keeps its permissions, and a link keeps leading to the file.
    """
    target = Path(os.path.realpath(path))
    draft = target.with_name(f"._{uuid.uuid4().hex}.part")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        if replaces := target.exists():
            draft.touch(0o600)  # The draft of a private file is private too.
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        if replaces and target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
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
