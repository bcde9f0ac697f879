"""The work folder's journal: one JSON event a line, each on disk before it is acknowledged."""

import json
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import filelock

from lira_pl.errors import LiraError
from lira_pl.storage.atomic import write_bytes
from lira_pl.storage.formats import require_format
from lira_pl.storage.ledger import LEDGER

JOURNAL, KIND, FORMAT_VERSION = "journal.jsonl", "lira-pl labelling", 2

Event = dict[str, Any]

_open_journals: WeakValueDictionary[Path, "Journal"] = WeakValueDictionary()


class Journal:
    """Only one process at a time has a folder's journal open.

    Within a process the newest `Journal` takes over, so that a notebook's cell can be run again.
    """

    def __init__(self, folder: Path):
        self.path = folder.resolve() / JOURNAL
        self.on_close = ExitStack()  # What must end with it, as a notebook's page must.
        self._closing = threading.RLock()
        if earlier := _open_journals.get(self.path):
            earlier.close()
        self._lock = filelock.FileLock(self.path.with_name(f"{LEDGER}.lock"), thread_local=False)
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            raise LiraError(
                f"Another process is labelling in {folder}. Stop it, or choose another --out."
            ) from None
        _open_journals[self.path] = self
        self._version = FORMAT_VERSION
        if not self.path.exists():
            write_bytes(self.path, _header())

    def replay(self, apply: Callable[[Event], None]) -> None:
        """A last line that a crash cut short was never acknowledged, so it is cut off."""
        content = self.path.read_bytes()
        header, *lines = content.splitlines(keepends=True) or [b""]
        with self._reading(1):
            self._version = json.loads(header)["format_version"]
        require_format(self._version, FORMAT_VERSION, self.path)
        if not content.endswith(b"\n"):
            if lines and not _is_whole(lines[-1]):
                os.truncate(self.path, len(content) - len(lines.pop()))
            else:  # An editor has dropped only the line's ending.
                with self.path.open("ab") as file:
                    file.write(b"\n")
        for number, line in enumerate(lines, 2):
            with self._reading(number):
                if line.strip():
                    apply(json.loads(line))

    @property
    def is_open(self) -> bool:
        return self._lock.is_locked

    def require_open(self) -> None:
        if not self.is_open:
            raise LiraError(
                f"This Labeller is closed, or a newer one has opened {self.path.parent}. "
                "Use the newer one, or make one."
            )

    @contextmanager
    def kept_open(self) -> Iterator[None]:
        """For writing in the folder. Another thread's `close` waits meanwhile."""
        with self._closing:
            self.require_open()
            yield

    def append(self, event: Event) -> None:
        self.require_open()
        if self._version < FORMAT_VERSION:  # Its events still hold, and only gain new kinds.
            events = self.path.read_bytes().splitlines(keepends=True)[1:]
            write_bytes(self.path, b"".join([_header(), *events]))
            self._version = FORMAT_VERSION
        size = self.path.stat().st_size
        try:
            with self.path.open("ab") as file:
                file.write(_line(event))
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            os.truncate(self.path, size)  # Half a line would spoil the next one.
            raise LiraError(
                f"Could not save to {self.path}: {error.strerror}. Earlier answers are intact: "
                "free some space, and answer again."
            ) from error

    def close(self) -> None:
        with self._closing:
            self._lock.release(force=True)
        self.on_close.close()

    @contextmanager
    def _reading(self, number: int) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise LiraError(
                f"{self.path}, line {number}, is damaged. Restore the file from a backup, or "
                "delete that line and the lines after it."
            ) from error


def is_journal(path: Path) -> bool:
    """Recognises a work folder that was copied without its hidden files."""
    if not (journal := path.with_name(JOURNAL)).is_file():
        return False
    with journal.open("rb") as file:
        return KIND.encode() in file.readline(200)


def _is_whole(line: bytes) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except ValueError:
        return False


def _header() -> bytes:
    return _line({"kind": KIND, "format_version": FORMAT_VERSION})


def _line(event: Event) -> bytes:
    return json.dumps(event, separators=(",", ":")).encode() + b"\n"
