"""The one rule for outputs, which every command checks before it starts work.

A command replaces only what lira-pl wrote, it never replaces one of its own inputs, and a folder
of outputs is never read as data. A table that a person has edited is kept aside.
"""

import logging
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

from lira_pl.errors import LiraError, listed, printable
from lira_pl.storage.atomic import remove_abandoned_drafts, replacing, unused_name
from lira_pl.storage.hashing import file_digest
from lira_pl.storage.ledger import LEDGER, Ledger, LedgerEntry, claimed

log = logging.getLogger(__name__)

# Of the outputs that are single files. These claim no name, so their folder is known by them.
OUTPUT_SUFFIXES = frozenset(
    (".safetensors", ".npz", ".onnx", ".csv", ".jsonl", ".ndjson", ".html", ".htm", ".yaml")
)

Inputs = Iterable[Path | None]
IsOurs = Callable[[Path], bool]  # Whether lira-pl wrote this file, judged by its content.


def check_output_file(path: Path, *suffixes: str, is_ours: IsOurs, inputs: Inputs = ()) -> None:
    """Refuse a bad name for one output file before the work, and not after it."""
    if suffixes and path.suffix.lower() not in suffixes:
        raise LiraError(f"{path} must be a file that ends in {' or '.join(suffixes)}.")
    _require_writable(path)
    if path.is_dir():
        raise LiraError(f"Cannot write {path}, which is a folder. Give the name of a file.")
    remove_abandoned_drafts(Path(os.path.realpath(path)).parent)
    given = [one for one in inputs if one and one.exists()]
    if not path.exists():
        if _is_empty_and_inside(path.parent, given):  # It would be taken for a class.
            claim_output_folder(path.parent, [path.name])
        return
    if any(map(path.samefile, given)):
        raise LiraError(f"{path} is one of the inputs. Choose another name for the output.")
    if not path.is_file() or (path.stat().st_size and not is_ours(path)):
        raise LiraError(
            f"{path} already exists, and lira-pl did not write it as this kind of output. "
            "Move it away, or choose another name."
        )
    _require_closed(path)


def claim_output_folder(
    folder: Path,
    names: Iterable[str],
    *,
    is_ours: IsOurs = lambda _: False,
    inputs: Inputs = (),
    lock: Callable[[Path], AbstractContextManager[object]] = nullcontext,
) -> None:
    """Check a folder in which a command writes the files and folders `names`, and make it.

    The ledger lists what lira-pl has claimed here. Anything else of those names must pass
    `is_ours`, which is how the folders of a release without ledgers are recognised. `lock` is for
    a ledger that another run may be writing.
    """
    _require_writable(folder / LEDGER)
    ours, targets = claimed(folder), [folder / name for name in names]
    given = [one for one in inputs if one and one.exists()]
    existing = [target for target in targets if os.path.lexists(target)]
    for target in filter(Path.exists, existing):
        if any(one.resolve().is_relative_to(target.resolve()) for one in given):
            raise LiraError(f"{target} is one of the inputs, or holds one. Choose another folder.")
    if foreign := [t for t in existing if t.name not in ours and not is_ours(t)]:
        raise LiraError(
            f"{listed(foreign)} would be replaced, although not written by lira-pl. "
            f"Move {'them' if len(foreign) > 1 else 'it'} away, or choose another folder."
        )
    for target in filter(Path.is_file, existing):
        _require_closed(target)
    if not ours.issuperset(target.name for target in targets):
        with lock(folder):
            ledger = Ledger.read(folder)
            ledger.names |= {target.name for target in targets}
            ledger.save()
    remove_abandoned_drafts(folder)
    for name in ours:
        for inner, _, _ in os.walk(folder / name):
            remove_abandoned_drafts(Path(inner))


@contextmanager
def keeping_edits(path: Path) -> Iterator[Path]:
    """Like `replacing`, but a file that is no longer as we wrote it is first copied aside."""
    real = Path(os.path.realpath(path))
    with replacing(path) as draft:
        yield draft
        digest = file_digest(draft)
        if real.is_file() and real.stat().st_size:
            written = recorded_digest(real)
            if file_digest(real) not in (written, digest):
                kept = shutil.copy2(real, unused_name(real, "edited"))
                state = "has been edited" if written else "may have been edited"
                log.warning("%s %s, so it is kept as %s.", printable(path), state, printable(kept))
    record_digest(real, digest)


def recorded_digest(path: Path) -> str:
    real = Path(os.path.realpath(path))
    return Ledger.read(real.parent).files.get(real.name, LedgerEntry()).digest


def record_digest(path: Path, digest: str) -> None:
    """Note that we wrote this content there."""
    real = Path(os.path.realpath(path))
    with suppress(LiraError):  # In a shared folder the ledger may be another user's.
        ledger = Ledger.read(real.parent)
        ledger.files[real.name] = LedgerEntry(digest)
        ledger.save()


def is_output(path: Path) -> bool:
    """Whether a command has claimed this file or folder, or all that this folder holds."""
    if path.name in claimed(path.parent):
        return True
    if not path.is_dir() or not os.access(path, os.R_OK | os.X_OK):
        return False
    ours, found = claimed(path), False
    for entry in path.iterdir():
        if entry.name.startswith("."):
            continue
        if entry.name not in ours and (entry.is_symlink() or not is_output(entry)):
            return False
        found = True
    return found or bool(ours)


def _is_empty_and_inside(folder: Path, inputs: Iterable[Path]) -> bool:
    is_inside = any(one.resolve() in folder.resolve().parents for one in inputs)
    return is_inside and folder.is_dir() and not any(folder.iterdir())


def _require_closed(file: Path) -> None:
    """Windows lets nobody write a file that Excel has open, although `os.access` says it would."""
    try:
        file.open("rb+").close()
    except OSError as error:
        if isinstance(error, PermissionError) and os.access(file, os.R_OK | os.W_OK):
            raise LiraError(
                f"{file} is open in another program. Close it, and run the command again."
            ) from error


def _require_writable(path: Path) -> None:
    real = Path(os.path.realpath(path))
    nearest = next(place for place in (real, *real.parents) if os.path.lexists(place))
    if nearest.is_symlink():  # Only a loop is left unresolved.
        raise LiraError(f"Cannot write {path}: {nearest} is a loop of links. Choose another place.")
    folder = real.parent if nearest == real else nearest
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise LiraError(f"Cannot write in {path.parent}. Choose another place.")
    if nearest == real and not os.access(real, os.W_OK):
        raise LiraError(f"Cannot write {path}, which is read-only. Choose another name.")
