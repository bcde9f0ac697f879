"""Writing a file whole or not at all."""

import errno
import os
import re
import secrets
import shutil
import socket
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from lira_pl.errors import LiraError

DRAFT_SUFFIX = ".part"
# A draft's name holds its writer's machine and process, and then a random part.
_DRAFT = re.compile(r"\._(?P<machine>[0-9a-f]{8})(?P<process>[0-9a-f]{8})[0-9a-f]{16}\.part")
_MACHINE = f"{zlib.crc32(os.fsencode(socket.gethostname())):08x}"
_DRAFT_LIFETIME = 3600  # Seconds without a write, after which an unknown writer counts as dead.


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` only if the block succeeds.

    A file that is replaced keeps its permissions, and a link keeps leading to the file.
    """
    target = Path(os.path.realpath(path))
    draft = draft_beside(target)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        if replaces := target.exists():
            draft.touch(0o600)  # The draft of a private file is private too.
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        if replaces and target.exists():
            shutil.copymode(target, draft)
        _publish(draft, target)
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        remedy = "free some space or choose another place" if is_full else "choose another place"
        raise LiraError(
            f"Could not write {path}: {error.strerror or error}. Earlier files are intact: "
            f"{remedy}, then run the command again."
        ) from error
    finally:
        if draft.exists():
            draft.unlink()


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="backslashreplace"))


def draft_beside(path: Path) -> Path:
    return path.with_name(f"._{_MACHINE}{os.getpid():08x}{secrets.token_hex(8)}{DRAFT_SUFFIX}")


def unused_name(path: Path, word: str) -> Path:
    """For a.csv and "new", the first of a-new-1.csv, a-new-2.csv and so on that does not exist."""
    names = (path.with_stem(f"{path.stem}-{word}-{number}") for number in count(1))
    return next(name for name in names if not os.path.lexists(name))


def remove_abandoned_drafts(folder: Path) -> None:
    """Only a killed run leaves any. Those that another run is still writing stay."""
    with suppress(OSError):
        for name in os.listdir(folder):  # noqa: PTH208
            if is_abandoned_draft(folder, name):
                (folder / name).unlink()


def is_abandoned_draft(folder: Path, name: str) -> bool:
    if not (writer := _DRAFT.fullmatch(name)):
        return False
    # On Windows `os.kill` has no signal that merely asks, so only the draft's age can tell.
    if writer["machine"] != _MACHINE or os.name != "posix":
        return (folder / name).stat().st_mtime < time.time() - _DRAFT_LIFETIME
    try:
        os.kill(int(writer["process"], 16), 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


def _publish(draft: Path, target: Path) -> None:
    try:
        draft.replace(target)
    except PermissionError as error:  # Windows replaces no file that is open, as in Excel.
        if not target.suffix:  # Our own bookkeeping, which nobody would look for.
            raise
        saved = draft.rename(unused_name(target, "new"))
        raise LiraError(
            f"Could not replace {target}, which another program may have open. The new file is "
            f"saved as {saved.name}. Close the old one, and run the command again to finish."
        ) from error
